// One stage of a Euclidean norm: each workgroup writes the norm of its piece of a list.

// Infinity's exponent, and one more.
const INFINITE: u32 = 255u;
const NOT_A_NUMBER: u32 = 256u;

@compute @workgroup_size(THREADS)
fn piece_norms(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let piece = piece_of(group);
    // There is no f64, so squares are kept in range by a power of two near the largest value.
    var exponents = vec4(27u);
    for (var i = piece.start + 4u * thread; i < piece.end; i += 4u * THREADS) {
        let bits = bitcast<vec4<u32>>(input4(piece.item, i, piece.end - i));
        let sizes = bits & vec4(0x7fffffffu);
        exponents = max(exponents, select(sizes >> vec4(23u), vec4(NOT_A_NUMBER), sizes > vec4(0x7f800000u)));
    }
    let top = u32(workgroup_max(thread, lane_max(vec4<f32>(exponents))));
    let largest = min(top, 227u);
    let shrink = from_bits((254u - largest) << 23u);
    var squares = vec4(0.0);
    for (var i = piece.start + 4u * thread; i < piece.end; i += 4u * THREADS) {
        let values = input4(piece.item, i, piece.end - i) * shrink;
        squares += values * values;
    }
    let total = workgroup_sum(thread, lane_sum(squares));
    // A bad step is skipped by its norm, so that must not rest on what fast math makes of NaN and infinity.
    let beyond = select(infinity(), not_a_number(), top == NOT_A_NUMBER);
    if thread == 0u { set_out(group, select(sqrt(total) * from_bits(largest << 23u), beyond, top >= INFINITE)); }
}
