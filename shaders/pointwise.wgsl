// out = apply(a, b, c, d) on any strides, which is also copy, cast and fill.
// The header gives `apply`, and `estimate`: the same op in floats.

fn result_at(index: u32) -> T {
    let x = a(locate(index, RANK, p.shape, p.a_strides));
    let y = b(locate(index, RANK, p.shape, p.b_strides));
    let z = c(locate(index, RANK, p.shape, p.c_strides));
    let w = d(locate(index, RANK, p.shape, p.d_strides));
    let result = apply(x, y, z, w);
    if CHECK_RANGE {
        // An int64 has 32 bits here. A result that lost any is far from its estimate.
        let exact = estimate(f32(x), f32(y), f32(z), f32(w));
        if abs(exact - f32(i32(result))) > 1e9 || (IS_FLOAT && abs(exact) >= 2147483648.0) {
            fail(OVERFLOW, 0, 0u);
        }
    }
    return result;
}

// A thread takes EACH elements: one, or four of a contiguous output.
@compute @workgroup_size(256)
fn pointwise(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let index = EACH * (group * 256u + thread);
    if group >= p.end_group || index >= p.len || is_stopped() { return; }
    var results = vec4(result_at(index));
    if EACH == 4u {
        let last = p.len - 1u;
        results.y = result_at(min(index + 1u, last));
        results.z = result_at(min(index + 2u, last));
        results.w = result_at(min(index + 3u, last));
    }
    set_out4(locate(index, RANK, p.shape, p.out_strides), select(1u, p.len - index, EACH == 4u), results);
}
