// The unfolded source as an operand of a product, though it is never made: an element's position is the sum of its
// window's and its tap's. A batch of the product is a group, whose source has `p.channels`.
// With WHOLE_A, and with WHOLE_B, every quad of that operand is four neighbours in memory.

const LANE = vec4(0u, 1u, 2u, 3u);

// Four windows, with their columns and rows.
struct Windows { at: vec4<u32>, x: vec4<u32>, y: vec4<u32> }
// How far a tap lies from a window's corner.
struct Tap { at: u32, x: u32, y: u32 }

struct AFetched { gathered: Gathered, inside: vec4<bool> }
alias BFetched = AFetched;

fn before(first: u32, end: u32) -> vec4<bool> { return first + LANE < vec4(end); }

// A position in an array of planes, as (column, row, plane).
fn taken_apart(position: u32, size: vec2<u32>) -> vec3<u32> {
    let line = position / size.x;
    let plane = line / size.y;
    return vec3(position - line * size.x, line - plane * size.y, plane);
}

// GPUs have no instruction that divides integers, so neighbours are found by counting.
fn following(place: vec3<u32>, size: vec2<u32>) -> vec3<u32> {
    let ends_row = place.x + 1u == size.x;
    let ends_plane = ends_row & (place.y + 1u == size.y);
    let next = place + vec3(1u, u32(ends_row), u32(ends_plane));
    return select(next, vec3(0u), vec3(ends_row, ends_plane, false));
}

// These count the windows of every image in turn, and `at` is the image. Past the last, that one repeats.
fn places_from(first: u32) -> Windows {
    let one = taken_apart(first, pair(p.places));
    let two = following(one, pair(p.places));
    let three = following(two, pair(p.places));
    let four = following(three, pair(p.places));
    let images = min(vec4(one.z, two.z, three.z, four.z), vec4(p.images - 1u));
    return Windows(images, vec4(one.x, two.x, three.x, four.x), vec4(one.y, two.y, three.y, four.y));
}

// Their corners in the source.
fn windows_at(places: Windows, group: u32, origin: vec2<u32>) -> Windows {
    let x = places.x * pair(p.pitch).x + origin.x;
    let y = places.y * pair(p.pitch).y + origin.y;
    let of_group = p.channels * area_of(p.source);
    return Windows(places.at * (p.groups * of_group) + group * of_group + y * pair(p.source).x + x, x, y);
}

// This counts the taps of every channel in turn.
fn tap_at(number: u32, kernel: vec2<u32>) -> Tap {
    if WHOLE_B { return Tap(number * area_of(p.source), 0u, 0u); }
    let tap = taken_apart(number, kernel);
    let offset = tap.xy * pair(p.tap_pitch);
    return Tap(tap.z * area_of(p.source) + offset.y * pair(p.source).x + offset.x, offset.x, offset.y);
}

fn a_taken(at: vec4<u32>, inside: vec4<bool>) -> AFetched {
    let gathered = a_gather(at);
    return AFetched(gathered, inside);
}

fn unfolded(windows: Windows, tap: Tap, wanted: vec4<bool>) -> BFetched {
    let size = pair(p.source);
    var inside = wanted & (windows.x + tap.x < vec4(size.x)) & (windows.y + tap.y < vec4(size.y));
    var at = select(vec4(0u), windows.at + tap.at, inside);
    if WHOLE_B {
        inside = wanted;
        at = select(0u, windows.at.x + tap.at, wanted.x) + LANE;
    }
    let gathered = b_gather(at);
    return BFetched(gathered, inside);
}

fn a_values(found: AFetched, place: APlace, k: u32, end: u32) -> vec4<f32> {
    return select(vec4(0.0), a_gathered(found.gathered), found.inside);
}

fn b_values(found: BFetched, place: BPlace, k: u32, end: u32) -> vec4<f32> {
    return select(vec4(0.0), b_gathered(found.gathered), found.inside);
}

fn a_halves(found: AFetched, place: APlace, k: u32, end: u32) -> vec4<u32> {
    return select(vec4(0u), a_gathered_halves(found.gathered), found.inside);
}

fn b_halves(found: BFetched, place: BPlace, k: u32, end: u32) -> vec4<u32> {
    return select(vec4(0u), b_gathered_halves(found.gathered), found.inside);
}
