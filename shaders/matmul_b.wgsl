// A strided right operand: see matmul_operands.wgsl.

alias BPlace = Reach;
alias BFetched = Fetched_b;

fn b_place(batch: u32, outer: u32) -> BPlace {
    let start = locate(batch, BATCH_RANK, p.batch_shape, p.b_batch_strides);
    return outer_reach(B_DEPTH_CONTIGUOUS, p.b_stride, start, outer, p.columns);
}

fn b_reach(place: BPlace, k: u32, end: u32) -> Reach {
    return quad_reach(B_DEPTH_CONTIGUOUS, p.b_stride, place, k, end);
}

fn b_fetch(place: BPlace, k: u32, end: u32) -> BFetched {
    let quad = b_reach(place, k, end);
    return b_fetch4(quad.at, quad.len);
}

fn b_values(fetched: BFetched, place: BPlace, k: u32, end: u32) -> vec4<f32> {
    return select(vec4(0.0), b_decode4(fetched, b_reach(place, k, end).at), within_depth(B_DEPTH_CONTIGUOUS, k, end));
}

// Likewise, as the bits of float16.
fn b_halves(fetched: BFetched, place: BPlace, k: u32, end: u32) -> vec4<u32> {
    return select(vec4(0u), b_halves4(fetched, b_reach(place, k, end).at), within_depth(B_DEPTH_CONTIGUOUS, k, end));
}
