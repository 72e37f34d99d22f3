// 0, 1, 2 and so on, made on the device so that a step uploads nothing but its batch.

@compute @workgroup_size(256)
fn count_up(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let index = group * 256u + thread;
    if group < p.end_group && index < p.len { set_out(index, i32(index)); }
}
