// For operands whose loads are kept apart from their use. Beside `x4(i, n)`, such a one has:
// - `x_fetch4(i, n)`, which loads a `Fetched_x` and computes nothing from it;
// - `x_decode4(fetched, i)`, the values in that. Lanes from n on hold anything;
// - `x_halves4(fetched, i)`, the same as the bits of float16.
//
// `x_gather(i)`, `x_gathered(found)` and `x_gathered_halves(found)` are the like for any four positions. Of an operand
// that is declared to have aligned quads, they must be one of those.

// The words that hold four elements, and a bit for each whose position is odd.
struct Gathered { words: vec4<u32>, odd: u32 }

fn odd_lanes(at: vec4<u32>) -> u32 { return pack_bytes(at & vec4(1u)); }
fn gathered_halves(found: Gathered) -> vec4<u32> { return (found.words >> (unpack_bytes(found.odd) * 16u)) & vec4(0xffffu); }

// The 16-bit elements from `first` on, each from the word that holds it.
fn own_halves(words: vec4<u32>, first: u32) -> vec4<u32> {
    return (words >> ((first + vec4(0u, 1u, 2u, 3u)) % 2u * 16u)) & vec4(0xffffu);
}

fn widen4_float32(bits: vec4<u32>) -> vec4<f32> { return bitcast<vec4<f32>>(bits); }
fn widen4_bfloat16(halves: vec4<u32>) -> vec4<f32> { return bitcast<vec4<f32>>(halves << vec4(16u)); }

// These two give what common.wgsl's do, with no branch.
fn widen4_float16(halves: vec4<u32>) -> vec4<f32> {
    let rest = halves & vec4(0x7fffu);
    let normal = (rest << vec4(13u)) + select(vec4(0x38000000u), vec4(0x70000000u), rest >= vec4(0x7c00u));
    let magnitude = select(normal, bitcast<vec4<u32>>(vec4<f32>(rest) * 0x1p-24f), rest < vec4(0x400u));
    return bitcast<vec4<f32>>(magnitude | ((halves & vec4(0x8000u)) << vec4(16u)));
}

fn narrow4_float16(x: vec4<f32>) -> vec4<u32> {
    let bits = bitcast<vec4<u32>>(x);
    let rest = bits & vec4(0x7fffffffu);
    let normal = min((rest - 0x37fff001u + ((rest >> vec4(13u)) & vec4(1u))) >> vec4(13u), vec4(0x7c00u));
    // A sum with a half rounds to multiples of 2^-24, as float16's subnormals are.
    let subnormal = bitcast<vec4<u32>>(abs(x) + 0.5) - 0x3f000000u;
    let magnitude = select(select(normal, subnormal, rest < vec4(0x38800000u)), vec4(0x7e00u), rest > vec4(0x7f800000u));
    return magnitude | ((bits >> vec4(16u)) & vec4(0x8000u));
}
