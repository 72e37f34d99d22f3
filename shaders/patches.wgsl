// Between images, [planes, height, width], and their sliding patches, [planes, taps, places].
// Each pair of sizes is (across, down).

fn pair(dims: Dims) -> vec2<u32> { return dims[0].xy; }

@compute @workgroup_size(256)
fn unfold(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let size = pair(p.size);
    let kernel = pair(p.kernel);
    let places = pair(p.places);
    let row = at / (places.x * places.y);
    let place = vec2(at % places.x, at / places.x % places.y);
    let tap = vec2(row % kernel.x, row / kernel.x % kernel.y);
    // In the padding before the image this wraps around, and so is out of range too.
    let pixel = place * pair(p.stride) + tap * pair(p.dilation) - pair(p.padding);
    var value = T(0);
    if all(pixel < size) { value = input((row / (kernel.x * kernel.y) * size.y + pixel.y) * size.x + pixel.x); }
    set_out(at, value);
}

// Each pixel gathers the patches that cover it, so nothing is added twice at once.
@compute @workgroup_size(256)
fn fold(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id);
    let at = group * 256u + thread;
    if group >= p.end_group || at >= p.len { return; }
    let size = pair(p.size);
    let kernel = pair(p.kernel);
    let places = pair(p.places);
    let padded = vec2(at % size.x, at / size.x % size.y) + pair(p.padding);
    let first_row = at / (size.x * size.y) * kernel.x * kernel.y;
    var total = T(0);
    if p.first_tap > 0u { total = out(at); }
    for (var tap = p.first_tap; tap < p.end_tap; tap++) {
        let reach = vec2(tap % kernel.x, tap / kernel.x) * pair(p.dilation);
        let place = (padded - reach) / pair(p.stride);
        if all(reach <= padded) && all(place < places) && all(place * pair(p.stride) + reach == padded) {
            total += input(((first_row + tap) * places.y + place.y) * places.x + place.x);
        }
    }
    set_out(at, total);
}
