// Fills contiguous `slices` from a `table`, an element a thread.

@compute @workgroup_size(256)
fn gather(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let index = checked(indices(locate(at, RANK, p.shape, p.index_strides)));
    var value = T(0);
    if index != NOWHERE { value = table(locate(at, RANK, p.shape, p.table_strides) + index * p.stride); }
    set_slices(at, value);
}
