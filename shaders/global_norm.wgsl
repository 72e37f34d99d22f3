// One stage of a Euclidean norm: each workgroup writes the norm of its PIECE of the input.

@compute @workgroup_size(THREADS)
fn piece_norms(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let end = min(p.len, (group + 1u) * PIECE);
    // There is no f64, so squares are kept in range by a power of two near the largest value.
    var exponent = 27u;
    for (var i = group * PIECE + thread; i < end; i += THREADS) {
        exponent = max(exponent, (bitcast<u32>(input(i)) >> 23u) & 0xffu);
    }
    let largest = min(u32(workgroup_max(thread, f32(exponent))), 227u);
    let shrink = from_bits((254u - largest) << 23u);
    var squares = 0.0;
    for (var i = group * PIECE + thread; i < end; i += THREADS) {
        let value = input(i) * shrink;
        squares += value * value;
    }
    let total = workgroup_sum(thread, squares);
    if thread == 0u { set_out(group, sqrt(total) * from_bits(largest << 23u)); }
}
