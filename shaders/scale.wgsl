// Multiplies a list of gradients by `factor`, which clips them. Without one it fills them with zeros.

@compute @workgroup_size(PIECE / 4u)
fn scale(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let piece = piece_of(group);
    let i = piece.start + 4u * thread;
    if group >= p.end_group || i >= piece.end || is_stopped() { return; }
    // Most steps clip nothing, and then touch no memory.
    if bitcast<u32>(factor(0u)) == 0x3f800000u { return; }
    var scaled = vec4(0.0);
    if HAS_factor { scaled = values4(piece.item, i, piece.end - i) * factor(0u); }
    set_values4(piece.item, i, piece.end - i, scaled);
}
