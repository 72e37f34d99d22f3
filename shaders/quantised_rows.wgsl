// Decodes the rows that `ids` names, or all of them. A thread takes four weights.

@compute @workgroup_size(256)
fn quantised_rows(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let quad = group * 256u + thread;
    if group >= p.end_group || quad >= p.len { return; }
    var row = 4u * quad / p.width;
    // A bad id has been reported already.
    if HAS_ids { row = min(u32(ids(row)), p.rows - 1u); }
    let weight = row * p.width + 4u * quad % p.width;
    set_out4(4u * quad, 4u, decoded(words_of(weight), weight));
}
