// A strided left operand: see matmul_operands.wgsl.

alias APlace = Reach;
alias AFetched = Fetched_a;

fn a_place(batch: u32, outer: u32) -> APlace {
    let start = locate(batch, BATCH_RANK, p.batch_shape, p.a_batch_strides);
    return outer_reach(A_DEPTH_CONTIGUOUS, p.a_stride, start, outer, p.rows);
}

fn a_reach(place: APlace, k: u32, end: u32) -> Reach {
    return quad_reach(A_DEPTH_CONTIGUOUS, p.a_stride, place, k, end);
}

fn a_fetch(place: APlace, k: u32, end: u32) -> AFetched {
    let quad = a_reach(place, k, end);
    return a_fetch4(quad.at, quad.len);
}

fn a_values(fetched: AFetched, place: APlace, k: u32, end: u32) -> vec4<f32> {
    return select(vec4(0.0), a_decode4(fetched, a_reach(place, k, end).at), within_depth(A_DEPTH_CONTIGUOUS, k, end));
}

// Likewise, as the bits of float16.
fn a_halves(fetched: AFetched, place: APlace, k: u32, end: u32) -> vec4<u32> {
    return select(vec4(0u), a_halves4(fetched, a_reach(place, k, end).at), within_depth(A_DEPTH_CONTIGUOUS, k, end));
}
