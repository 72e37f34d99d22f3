// Where a convolution's taps fall. Each pair is (across, down), and coordinates wrap around below 0, so one comparison
// with the size tells what lies outside an image.
//
// A result is a sum over windows of a source image, `b`, with `p.places` of them `p.pitch` apart. With TRANSPOSED the
// source is a result's gradient. Under a stride, a pixel of the input's gradient then meets only every `p.period`th
// tap, so the pixels fall into phases, `p.spread` apart, and each phase is a convolution with fewer taps and no stride.

fn pair(dims: Dims) -> vec2<u32> { return dims[0].xy; }
fn area_of(dims: Dims) -> u32 { return dims[0].x * dims[0].y; }

// How many taps a window has, where the first window's first tap lies in the source, and where in the kernel.
struct Phase { taps: vec2<u32>, origin: vec2<u32>, first_tap: vec2<u32> }

// That of the pixels from `corner` on.
fn phase_at(corner: vec2<u32>) -> Phase {
    if !TRANSPOSED { return Phase(pair(p.kernel), vec2(0u) - pair(p.padding), vec2(0u)); }
    let stride = pair(p.spread);
    let period = pair(p.period);
    let factor = stride / period;
    let padded = corner + pair(p.padding);
    // The least tap for which tap · dilation and `padded` leave the same remainder by the stride, if there is one.
    let least = padded % stride / factor * pair(p.inverse) % period;
    let taps = select(vec2(0u), (pair(p.kernel) + period - 1u - least) / period, padded % factor == vec2(0u));
    // The last tap reads the earliest pixel.
    let last = least + (max(taps, vec2(1u)) - 1u) * period;
    return Phase(taps, padded / stride - last * pair(p.tap_pitch) / period, last);
}

// Where a phase's tap lies in a plane of the kernel.
fn kernel_position(phase: Phase, tap: vec2<u32>) -> u32 {
    let at = select(tap, phase.first_tap - tap * pair(p.period), TRANSPOSED);
    return at.y * pair(p.kernel).x + at.x;
}
