// The first pass of a stable sort of each row by `key_of(row, i)`: every `p.run` elements, a power of two, are
// sorted in workgroup memory by a bitonic network. Short rows share a workgroup.

const TILE: u32 = 1024u;

// Keys, and their positions in the row, which break ties.
var<workgroup> pairs: array<vec2<u32>, TILE>;

// The row, and the position in it.
fn place_of_slot(group: u32, slot: u32) -> vec2<u32> {
    let run = group * (TILE / p.run) + slot / p.run;
    return vec2(run / p.runs, run % p.runs * p.run + slot % p.run);
}

fn is_there(place: vec2<u32>) -> bool { return place.x < p.rows && place.y < p.width; }

@compute @workgroup_size(256)
fn sort_runs(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    for (var slot = thread; slot < TILE; slot += 256u) {
        let place = place_of_slot(group, slot);
        var key = 0xffffffffu;
        if is_there(place) { key = key_of(place.x, place.y); }
        pairs[slot] = vec2(key, place.y);
    }
    for (var size = 2u; size <= p.run; size *= 2u) {
        for (var reach = size / 2u; reach > 0u; reach /= 2u) {
            workgroupBarrier();
            for (var pair = thread; pair < TILE / 2u; pair += 256u) {
                let low = 2u * pair - (pair & (reach - 1u));
                let high = low ^ select(reach, size - 1u, 2u * reach == size);
                let a = pairs[low];
                let b = pairs[high];
                if b.x < a.x || (b.x == a.x && b.y < a.y) {
                    pairs[low] = b;
                    pairs[high] = a;
                }
            }
        }
    }
    workgroupBarrier();
    for (var slot = thread; slot < TILE; slot += 256u) {
        let place = place_of_slot(group, slot);
        if is_there(place) {
            set_keys(place.x * p.width + place.y, bitcast<i32>(pairs[slot].x));
            set_order(place.x * p.width + place.y, i32(pairs[slot].y));
        }
    }
}
