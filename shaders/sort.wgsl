// One pass of a stable merge sort of each row's positions: sorted runs of `p.run` become runs twice
// as long. Every element finds its own place, by a binary search of the other run.

// With no `order` yet, the positions are in their own order. Another thread that changes the values between
// passes can leave any number there.
fn position(start: u32, i: u32) -> u32 { return select(i, min(u32(order(start + i)), p.width - 1u), HAS_order); }

// NaN counts as largest.
fn precedes(first: T, second: T) -> bool {
    let a = select(first, second, DESCENDING);
    let b = select(second, first, DESCENDING);
    if IS_FLOAT && (is_nan(f32(a)) || is_nan(f32(b))) { return !is_nan(f32(a)); }
    return a < b;
}

@compute @workgroup_size(256)
fn merge(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let i = at % p.width;
    let start = at - i;
    let own = position(start, i);
    let value = values(start + own);
    let run = i / p.run;
    let other_start = min((run ^ 1u) * p.run, p.width);
    var low = other_start;
    var high = min(other_start + p.run, p.width);
    while low < high {
        let middle = (low + high) / 2u;
        let other = values(start + position(start, middle));
        // At a tie, the earlier run goes first.
        if select(precedes(other, value), !precedes(value, other), run % 2u == 1u) { low = middle + 1u; } else { high = middle; }
    }
    set_out(start + (run & ~1u) * p.run + i % p.run + low - other_start, i32(own));
}
