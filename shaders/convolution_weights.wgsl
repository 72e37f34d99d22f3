// The gradient of a convolution's weight, as a product of the result's gradient, `a`, with the unfolded input. Rows
// are the result's channels, columns the taps of each input channel, and the depth the windows of all images.

fn depth_of(group: u32) -> u32 { return p.depth; }

alias APlace = u32;
struct BPlace { tap: Tap, group: u32 }

fn a_place(group: u32, row: u32) -> u32 { return (group * p.rows + min(row, p.rows - 1u)) * area_of(p.places); }

fn a_fetch(start: u32, k: u32, end: u32) -> AFetched {
    let place = places_from(k);
    let within = place.y * pair(p.places).x + place.x;
    return a_taken(start + place.at * (p.groups * p.rows * area_of(p.places)) + within, before(k, end));
}

fn b_place(group: u32, column: u32) -> BPlace {
    return BPlace(tap_at(min(column, p.columns - 1u), pair(p.kernel)), group);
}

fn b_fetch(place: BPlace, k: u32, end: u32) -> BFetched {
    let windows = windows_at(places_from(k), place.group, phase_at(vec2(0u)).origin);
    return unfolded(windows, place.tap, before(k, end));
}

fn finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
    if row >= p.rows || column >= p.columns { return; }
    set_out4((matrix * p.rows + row) * p.columns + column, p.columns - column, sums);
}
