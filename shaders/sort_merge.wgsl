// A later pass of a stable sort of each row: every WAYS of its `p.runs` sorted runs become one. Each element finds
// its own place, by a binary search of the others.

@compute @workgroup_size(256)
fn sort_merge(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let i = at % p.width;
    let start = at - i;
    let key = bitcast<u32>(keys(at));
    let own = i / p.run;
    let first = own - own % WAYS;
    var place = start + first * p.run + i % p.run;
    for (var other = first; other < min(first + WAYS, p.runs); other++) {
        if other == own { continue; }
        let begin = start + other * p.run;
        var low = 0u;
        var high = min(p.run, p.width - other * p.run);
        while low < high {
            let middle = (low + high) / 2u;
            let found = bitcast<u32>(keys(begin + middle));
            // At a tie, the earlier run goes first.
            if found < key || (found == key && other < own) { low = middle + 1u; } else { high = middle; }
        }
        place += low;
    }
    set_merged_keys(place, bitcast<i32>(key));
    set_merged_order(place, order(at));
}
