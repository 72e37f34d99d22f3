// One level of a scatter whose rows of indices are sorted, as `keys`, with the turn of each in `order`.
//
// The first level has an entry at every rank. The thread at the first of equal keys brings them into the table, in
// order, until it comes to a cut: a multiple of `p.next_step` with that many equal keys just before it. From each cut
// on, another thread makes a total. Those `partials` are the next level's slices, with an entry at each cut.

fn reaches_back(start: u32, rank: u32, distance: u32) -> bool {
    return rank >= distance && keys(start + rank - min(rank, distance)) == keys(start + rank);
}

fn is_cut(start: u32, rank: u32) -> bool {
    if rank % p.next_step != 0u { return false; }
    return reaches_back(start, rank, p.next_step);
}

fn entry_at(start: u32, rank: u32, lane: u32) -> T {
    var turn = rank / p.step;
    if p.step == 1u { turn = u32(order(start + rank)); }
    return slice_at(lane, turn);
}

@compute @workgroup_size(256)
fn scatter_sorted(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let element = group * 256u + thread;
    if group >= p.end_group || element >= p.len || is_stopped() { return; }
    let column = element % p.columns;
    let rank = element / p.columns % p.entries * p.step;
    let row = element / p.columns / p.entries;
    let lane = row * p.columns + column;
    let start = row * p.depth;

    let key = keys(start + rank);
    let lead = select(p.step, 0u, p.step == 1u);
    let is_first = reaches_back(start, rank, lead) && !reaches_back(start, rank, lead + p.step);
    if u32(key) == NOWHERE || !(is_first || is_cut(start, rank)) { return; }
    let at = place_of(lane, u32(key));
    var total = entry_at(start, rank, lane);
    if is_first { total = combined(table(at), total); }
    for (var next = rank + p.step; next < p.depth; next += p.step) {
        if keys(start + next) != key || is_cut(start, next) { break; }
        total = combined(total, entry_at(start, next, lane));
    }
    if is_first {
        set_table(at, total);
    } else {
        set_partials((rank / p.next_step * p.rows + row) * p.columns + column, total);
    }
}
