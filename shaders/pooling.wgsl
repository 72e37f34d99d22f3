// The maximum of each window of [planes, height, width] with LARGEST, and else its mean. Each pair is (across, down),
// and rust/core/backend/pooling/axis.rs says where the windows lie. `winners` has each maximum's position in its plane.

const NOWHERE: u32 = 0xffffffffu;

struct Partial { value: f32, position: u32 }

// The first NaN wins, and else the first maximum.
fn merged(a: Partial, b: Partial) -> Partial {
    if !LARGEST { return Partial(a.value + b.value, 0u); }
    var second = b.position < a.position;
    if a.position != NOWHERE && b.position != NOWHERE {
        if is_nan(a.value) != is_nan(b.value) {
            second = is_nan(b.value);
        } else if !is_nan(a.value) && a.value != b.value {
            second = b.value > a.value;
        }
    }
    return Partial(select(a.value, b.value, second), select(a.position, b.position, second));
}

fn pair(dims: Dims) -> vec2<u32> { return dims[0].xy; }
fn rounded_up(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return (a + b - 1u) / b; }

// These two count from the start of the padding.
fn window_start(window: vec2<u32>) -> vec2<u32> { return window * pair(p.step) / pair(p.per); }
fn window_end(window: vec2<u32>) -> vec2<u32> { return rounded_up(window * pair(p.step) + pair(p.reach), pair(p.per)); }

fn divisor(window: vec2<u32>) -> f32 {
    let margin = pair(p.padding) * p.counts_padding;
    let end = min(window_end(window), pair(p.padding) + pair(p.size) + margin);
    let counts = end - max(window_start(window), pair(p.padding) - margin);
    return select(p.divisor, f32(counts.x) * f32(counts.y), p.divisor == 0.0);
}

// A team a window.
@compute @workgroup_size(256)
fn pool(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let at = job_of(group, thread);
    let size = pair(p.size);
    let windows = pair(p.windows);
    let padding = pair(p.padding);
    let dilation = pair(p.dilation);
    let window = vec2(at % windows.x, at / windows.x % windows.y);
    let plane = at / (windows.x * windows.y) * size.x * size.y;

    let start = window_start(window);
    let first = start + rounded_up(max(start, padding) - start, dilation) * dilation - padding;
    let counts = rounded_up(min(window_end(window) - padding, size) - first, dilation);
    var own = Partial(0.0, NOWHERE);
    for (var tap = lane_of(thread); tap < select(0u, counts.x * counts.y, at < p.len); tap += p.lanes) {
        let pixel = first + vec2(tap % counts.x, tap / counts.x) * dilation;
        let position = pixel.y * size.x + pixel.x;
        own = merged(own, Partial(input(plane + position), position));
    }
    let found = team_fold(thread, own);
    if at < p.len && lane_of(thread) == 0u {
        set_out(at, select(found.value / divisor(window), found.value, LARGEST));
        set_winners(at, i32(found.position));
    }
}

// `input` is the windows' gradient. Each pixel gathers from the windows that reach it, in their order.
@compute @workgroup_size(256)
fn pool_backward(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let size = pair(p.size);
    let windows = pair(p.windows);
    let position = at % (size.x * size.y);
    let plane = at / (size.x * size.y) * windows.x * windows.y;
    let scaled = (vec2(position % size.x, position / size.x) + pair(p.padding)) * pair(p.per);
    let first = (max(scaled + pair(p.step), pair(p.reach)) - pair(p.reach)) / pair(p.step);
    let end = min(rounded_up(scaled + pair(p.per), pair(p.step)), windows);
    var total = 0.0;
    for (var row = first.y; row < end.y; row++) {
        for (var column = first.x; column < end.x; column++) {
            let window = plane + row * windows.x + column;
            if LARGEST {
                total += select(0.0, input(window), u32(winners(window)) == position);
            } else {
                total += input(window) / divisor(vec2(column, row));
            }
        }
    }
    set_out(at, total);
}
