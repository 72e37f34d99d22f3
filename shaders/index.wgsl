// Gather and scatter, between a `table` and `slices`. Either one may be the output.
// An entry of the slices has an index, and a row of columns that share it.

const NOWHERE: u32 = 0xffffffffu;

fn index_of(entry: u32) -> i32 { return indices(locate(entry, ENTRY_RANK, p.entry_shape, p.entry_indices)); }
fn slice_of(entry: u32) -> u32 { return locate(entry, ENTRY_RANK, p.entry_shape, p.entry_slices); }

// Where an entry lies in the table.
fn place_of(entry: u32) -> u32 {
    var index = index_of(entry);
    if WRAP && index < 0 { index += i32(p.positions); }
    if u32(index) >= p.positions { return NOWHERE; }
    return locate(entry, ENTRY_RANK, p.entry_shape, p.entry_table) + u32(index) * p.stride;
}

// Every element is an entry.
@compute @workgroup_size(256)
fn gather(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let entry = group * 256u + thread;
    if group >= p.end_group || entry >= p.len { return; }
    let place = place_of(entry);
    var value = T(0);
    if place == NOWHERE { fail(BAD_INDEX, index_of(entry), p.positions); } else { value = table(place); }
    set_slices(entry, value);
}

fn combined(held: T, value: T) -> T {
    let total = combine(value, held);
    if CHECK_RANGE && abs(estimate(f32(value), f32(held)) - f32(total)) > 1e9 { fail(OVERFLOW, 0, 0u); }
    return total;
}

var<workgroup> matches: array<u32, 64>;

// There are no portable float atomics, and they would not give the same bits twice. Instead a
// workgroup finds, among up to 2,048 entries, those with the same place as its own. If its own is
// the first, it brings in all of them in order, for 256 of the `p.len` columns.
@compute @workgroup_size(64)
fn scatter(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let own = group % p.taken;
    let place = place_of(p.first + own);
    var bits = 0u;
    for (var i = thread * 32u; i < min(p.taken, thread * 32u + 32u); i++) {
        bits |= u32(place_of(p.first + i) == place) << (i % 32u);
    }
    matches[thread] = bits;
    workgroupBarrier();

    if (matches[own / 32u] & ((1u << (own % 32u)) - 1u)) != 0u { return; }
    for (var word = 0u; word < own / 32u; word++) {
        if matches[word] != 0u { return; }
    }
    if place == NOWHERE {
        fail(BAD_INDEX, index_of(p.first + own), p.positions);
        return;
    }
    let band = group / p.taken * 256u;
    for (var column = band + thread; column < min(band + 256u, p.len); column += 64u) {
        let at = place + locate(column, COLUMN_RANK, p.column_shape, p.column_table);
        let across = locate(column, COLUMN_RANK, p.column_shape, p.column_slices);
        var total = table(at);
        for (var word = own / 32u; word * 32u < p.taken; word++) {
            for (var rest = matches[word]; rest != 0u; rest &= rest - 1u) {
                total = combined(total, slices(slice_of(p.first + word * 32u + firstTrailingBit(rest)) + across));
            }
        }
        set_table(at, total);
    }
}
