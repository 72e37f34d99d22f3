// Copies indices, so that each is in range.

@compute @workgroup_size(256)
fn check_indices(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let index = checked(indices(at));
    set_out(at, select(i32(index), 0, index == NOWHERE));
}
