// Scatters of one dispatch, for few turns.

// A thread takes a lane's turns one after the other.
@compute @workgroup_size(256)
fn scatter_in_turn(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let lane = group * 256u + thread;
    if group >= p.end_group || lane >= p.len || is_stopped() { return; }
    for (var turn = 0u; turn < p.depth; turn++) {
        let index = checked(index_at(lane, turn));
        if index == NOWHERE { return; }
        let at = place_of(lane, index);
        set_table(at, combined(table(at), slice_at(lane, turn)));
    }
}

var<workgroup> matches: array<u32, 64>;

// A workgroup finds, among a row's turns, of which there are up to 2,048, those with the same index as its own.
// If its own is the first, it brings in all of them in order, for 256 of the columns.
@compute @workgroup_size(64)
fn scatter_matching(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let own = group % p.depth;
    let first_lane = group / p.depth % p.rows * p.columns;
    let index = checked(index_at(first_lane, own));
    var bits = 0u;
    for (var turn = thread * 32u; turn < min(p.depth, thread * 32u + 32u); turn++) {
        bits |= u32(wrapped(index_at(first_lane, turn)) == index) << (turn % 32u);
    }
    matches[thread] = bits;
    workgroupBarrier();

    if index == NOWHERE || is_stopped() || (matches[own / 32u] & ((1u << (own % 32u)) - 1u)) != 0u { return; }
    for (var word = 0u; word < own / 32u; word++) {
        if matches[word] != 0u { return; }
    }
    let band = group / p.depth / p.rows * 256u;
    for (var column = band + thread; column < min(band + 256u, p.columns); column += 64u) {
        let at = place_of(first_lane + column, index);
        var total = table(at);
        for (var word = own / 32u; word * 32u < p.depth; word++) {
            for (var rest = matches[word]; rest != 0u; rest &= rest - 1u) {
                total = combined(total, slice_at(first_lane + column, word * 32u + firstTrailingBit(rest)));
            }
        }
        set_table(at, total);
    }
}
