// Convolution with one input channel a group, which is too little for a product. A thread takes four neighbouring
// windows of a row. `a` and `b` are as in convolution_images.wgsl and convolution_weights.wgsl, and a group has
// `p.channels` in `b` and `p.rows` in the other image.

// Four windows in one row of the source: where the row starts, and the columns of their corners.
struct Row { start: u32, is_inside: bool, x: vec4<u32> }

fn row_of(plane: u32, place: vec2<u32>, origin: vec2<u32>, tap: u32) -> Row {
    let y = place.y * pair(p.pitch).y + origin.y + tap * pair(p.tap_pitch).y;
    let x = (place.x + vec4(0u, 1u, 2u, 3u)) * pair(p.pitch).x + origin.x;
    return Row((plane * pair(p.source).y + y) * pair(p.source).x, y < pair(p.source).y, x);
}

fn pixel(row: Row, x: u32) -> f32 {
    let is_inside = row.is_inside && x < pair(p.source).x;
    return select(0.0, b(select(0u, row.start + x, is_inside)), is_inside);
}

fn pixels(row: Row, tap: u32) -> vec4<f32> {
    let x = row.x + tap * pair(p.tap_pitch).x;
    return vec4(pixel(row, x.x), pixel(row, x.y), pixel(row, x.z), pixel(row, x.w));
}

// The same, given those of the tap before. Where taps are as far apart as windows, three are known already.
fn next_pixels(row: Row, tap: u32, earlier: vec4<f32>) -> vec4<f32> {
    if pair(p.pitch).x != pair(p.tap_pitch).x { return pixels(row, tap); }
    return vec4(earlier.yzw, pixel(row, row.x.w + tap * pair(p.tap_pitch).x));
}

@compute @workgroup_size(256)
fn depthwise(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let job = group * 256u + thread;
    if group >= p.end_group || job >= p.jobs { return; }
    let size = pair(p.out_size);
    let spread = pair(p.spread);
    let in_row = (pair(p.places).x + 3u) / 4u * pair(p.phases).x;
    let y = job / in_row % size.y;
    let plane = job / in_row / size.y;
    let corner = vec2(job % pair(p.phases).x, y % spread.y);
    let place = vec2(job % in_row / pair(p.phases).x * 4u, y / spread.y);
    let phase = phase_at(corner);
    let channel = plane % (p.groups * p.rows);

    var sums = vec4(bias(channel));
    for (var source = 0u; source < p.channels; source++) {
        let weights = (channel * p.channels + source) * area_of(p.kernel);
        for (var down = 0u; down < phase.taps.y; down++) {
            let row = row_of(plane / p.rows * p.channels + source, place, phase.origin, down);
            var values = vec4(0.0);
            for (var across = 0u; across < phase.taps.x; across++) {
                if across == 0u { values = pixels(row, 0u); } else { values = next_pixels(row, across, values); }
                sums += a(weights + kernel_position(phase, vec2(across, down))) * values;
            }
        }
    }
    let x = corner.x + (place.x + vec4(0u, 1u, 2u, 3u)) * spread.x;
    let at = (plane * size.y + y) * size.x + x;
    if WHOLE_OUT {
        set_out4(at.x, 4u, sums);
        return;
    }
    if x.x < size.x { set_out4(at.x, 1u, sums.xxxx); }
    if x.y < size.x { set_out4(at.y, 1u, sums.yyyy); }
    if x.z < size.x { set_out4(at.z, 1u, sums.zzzz); }
    if x.w < size.x { set_out4(at.w, 1u, sums.wwww); }
}

// The gradients of four neighbouring taps.
alias Partial = vec4<f32>;

fn merged(one: Partial, other: Partial) -> Partial { return one + other; }

// A team takes four taps of a row of the kernel, over `p.span` of the `p.quads` that the windows of all images make.
// Each part has `p.out_len` elements of `out`.
@compute @workgroup_size(256)
fn depthwise_weights(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    if group >= p.end_group { return; }
    let job = job_of(group, thread);
    let kernel = pair(p.kernel);
    let places = pair(p.places);
    let in_kernel_row = (kernel.x + 3u) / 4u;
    let tap = vec2(job % in_kernel_row * 4u, job / in_kernel_row % kernel.y);
    let channel = job / in_kernel_row / kernel.y % (p.groups * p.rows);
    let part = job / in_kernel_row / kernel.y / (p.groups * p.rows);
    let in_row = (places.x + 3u) / 4u;

    var own = vec4(0.0);
    let end = select(0u, min(p.quads, (part + 1u) * p.span), job < p.jobs);
    for (var quad = part * p.span + lane_of(thread); quad < end; quad += p.lanes) {
        let place = vec2(quad % in_row * 4u, quad / in_row % places.y);
        let plane = quad / in_row / places.y * p.groups * p.rows + channel;
        let n = places.x - place.x;
        let grads = a4((plane * places.y + place.y) * places.x + place.x, n);
        let row = row_of(plane / p.rows, place, phase_at(vec2(0u)).origin, tap.y);
        let first = pixels(row, tap.x);
        let second = next_pixels(row, tap.x + 1u, first);
        let third = next_pixels(row, tap.x + 2u, second);
        let fourth = next_pixels(row, tap.x + 3u, third);
        own += vec4(along(grads, first, n), along(grads, second, n), along(grads, third, n), along(grads, fourth, n));
    }
    let found = team_fold(thread, own);
    if job < p.jobs && lane_of(thread) == 0u {
        set_out4(part * p.out_len + (channel * kernel.y + tap.y) * kernel.x + tap.x, kernel.x - tap.x, found);
    }
}

fn along(grads: vec4<f32>, values: vec4<f32>, n: u32) -> f32 {
    return dot(grads, select(vec4(0.0), values, first_lanes(n)));
}
