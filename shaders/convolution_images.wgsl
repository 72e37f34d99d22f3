// A convolution, or with TRANSPOSED its input's gradient, as a product of the weight, `a`, with the unfolded source.
// Rows are the channels of `out`, columns the windows of all images, and the depth the taps of each source channel.
// A batch is one of a group's `p.phases`.

fn group_of(batch: u32) -> u32 { return batch / area_of(p.phases); }
fn corner_of(batch: u32) -> vec2<u32> { return vec2(batch, batch / pair(p.phases).x) % pair(p.phases); }

fn depth_of(batch: u32) -> u32 {
    let taps = phase_at(corner_of(batch)).taps;
    return p.channels * taps.x * taps.y;
}

struct APlace { starts: vec4<u32>, phase: Phase }
struct BPlace { windows: Windows, phase: Phase }

fn a_place(batch: u32, row: u32) -> APlace {
    let phase = phase_at(corner_of(batch));
    let start = group_of(batch) * p.rows * p.channels;
    if TRANSPOSED { return APlace((start + min(row + LANE, vec4(p.rows - 1u))) * area_of(p.kernel), phase); }
    return APlace(vec4((start + min(row, p.rows - 1u) * p.channels) * area_of(p.kernel)), phase);
}

// Four steps of the depth, or with TRANSPOSED four rows.
fn a_fetch(place: APlace, k: u32, end: u32) -> AFetched {
    if TRANSPOSED {
        let tap = taken_apart(k, max(place.phase.taps, vec2(1u)));
        let at = tap.z * p.rows * area_of(p.kernel) + kernel_position(place.phase, tap.xy);
        return a_taken(place.starts + select(0u, at, k < end), vec4(k < end));
    }
    let steps = select(min(k + LANE, vec4(p.depth - 1u)), min(k, p.depth - 4u) + LANE, WHOLE_A);
    return a_taken(place.starts + steps, before(k, end));
}

fn b_place(batch: u32, column: u32) -> BPlace {
    let phase = phase_at(corner_of(batch));
    return BPlace(windows_at(places_from(column), group_of(batch), phase.origin), phase);
}

fn b_fetch(place: BPlace, k: u32, end: u32) -> BFetched {
    let tap = tap_at(k, max(place.phase.taps, vec2(1u)));
    return unfolded(place.windows, tap, vec4(k < end));
}

// Each part of the depth has `p.out_len` elements of `out`, and the first has the bias.
fn finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
    let part = matrix / p.batches;
    let batch = matrix % p.batches;
    let place = places_from(column);
    let size = pair(p.out_size);
    let x = place.x * pair(p.spread).x + corner_of(batch).x;
    let y = place.y * pair(p.spread).y + corner_of(batch).y;
    let in_first_channel = part * p.out_len + place.at * (p.groups * p.rows * area_of(p.out_size)) + y * size.x + x;
    // All of that comes before any branch, so that a compiler does it once for all of a thread's rows.
    if row >= p.rows || column >= p.columns { return; }
    let channel = group_of(batch) * p.rows + row;
    let values = sums + select(0.0, bias(channel), part == 0u);
    let at = in_first_channel + channel * area_of(p.out_size);
    if WHOLE_OUT {
        set_out4(at.x, 4u, values);
        return;
    }
    let inside = before(column, p.columns) & (x < vec4(size.x)) & (y < vec4(size.y));
    if inside.x { set_out4(at.x, 1u, values.xxxx); }
    if inside.y { set_out4(at.y, 1u, values.yyyy); }
    if inside.z { set_out4(at.z, 1u, values.zzzz); }
    if inside.w { set_out4(at.w, 1u, values.wwww); }
}
