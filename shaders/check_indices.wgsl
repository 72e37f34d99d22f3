// Copies indices, each checked against `p.positions`. With WRAP, negative ones count from the end.

@compute @workgroup_size(256)
fn check_indices(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    var index = indices(at);
    if WRAP && index < 0 { index += i32(p.positions); }
    if u32(index) >= p.positions {
        fail(BAD_INDEX, indices(at), p.positions);
        index = 0;
    }
    set_out(at, index);
}
