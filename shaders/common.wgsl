// Part of every shader.
//
// A header generated for each launch (rust/core/backend/launch/header.rs) declares the uniforms
// `p`, the upper-case constants, and for each operand `x` the functions `x(i)` and `set_x(i, v)`.
// Those hide the operand's offset, its stored type, any buffer that it shares with another
// operand, and any windows over a buffer too large for one binding.
//
// An operand that is taken in quads has `x4(i, n)` and `set_x4(i, n, v)` in place of `set_x`. They reach
// the first n elements from i on, and four at most; n is never 0, and the other lanes read as 0.
//
// Nothing checks a position, so a shader must not even load from outside its operands: `select`
// evaluates both sides.

// Sizes or strides of up to eight dimensions, innermost first.
alias Dims = array<vec4<u32>, 2>;

const LOWEST: f32 = -3.4028234e38;

// What `fail` reports: rust/core/device/gpu/status.rs reads these.
const BAD_INDEX: u32 = 1u;
const BAD_TARGET: u32 = 2u;
const OVERFLOW: u32 = 3u;
const UNMET: u32 = 4u;
const STRAY: u32 = 5u;

// Grids are folded into two dimensions, so this may be `p.end_group` or more.
fn group_number(id: vec3<u32>) -> u32 {
    return p.first_group + id.y * p.grid_width + id.x;
}

// The offset of the `index`th element of a strided array.
fn locate(index: u32, rank: u32, shape: Dims, strides: Dims) -> u32 {
    var rest = index;
    var offset = 0u;
    for (var dim = 0u; dim + 1u < rank; dim++) {
        let size = shape[dim / 4u][dim % 4u];
        offset += (rest % size) * strides[dim / 4u][dim % 4u];
        rest /= size;
    }
    return offset + rest * strides[(rank - 1u) / 4u][(rank - 1u) % 4u];
}

fn first_lanes(n: u32) -> vec4<bool> { return vec4(0u, 1u, 2u, 3u) < vec4(n); }
fn lane_sum(v: vec4<f32>) -> f32 { return (v.x + v.y) + (v.z + v.w); }
fn lane_max(v: vec4<f32>) -> f32 { return max(max(v.x, v.y), max(v.z, v.w)); }

fn unpack_bytes(word: u32) -> vec4<u32> { return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu); }
fn pack_bytes(bytes: vec4<u32>) -> u32 { return bytes.x | (bytes.y << 8u) | (bytes.z << 16u) | (bytes.w << 24u); }
fn unpack_halves(words: vec2<u32>) -> vec4<u32> { return (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu); }
fn pack_halves(halves: vec4<u32>) -> vec2<u32> { return halves.xz | (halves.yw << vec2(16u)); }

// Fast-math compilers assume that NaN and infinity never occur, so both go by their bits.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
// One would also drop a branch that it knows to give either, and cannot know that this uniform's top bit is 0.
fn infinity() -> f32 { return from_bits(0x7f800000u | (p.first_group >> 31u)); }
fn not_a_number() -> f32 { return from_bits(0x7fc00000u | (p.first_group >> 31u)); }
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }
fn is_zero(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0u; }

// e^x for x up to 88, minus infinity included.
fn safe_exp(x: f32) -> f32 {
    return select(select(exp(x), 0.0, x < -87.0), x, is_nan(x));
}

fn safe_exp4(x: vec4<f32>) -> vec4<f32> { return vec4(safe_exp(x.x), safe_exp(x.y), safe_exp(x.z), safe_exp(x.w)); }

// Halves go to the even side. The built-in should do that, and on some drivers does not.
fn nearest_whole(x: f32) -> f32 {
    let below = floor(abs(x));
    let rest = abs(x) - below;
    let is_odd = floor(below * 0.5) * 2.0 != below;
    let magnitude = below + f32(rest > 0.5 || (rest == 0.5 && is_odd));
    return select(x, from_bits(bitcast<u32>(magnitude) | (bitcast<u32>(x) & 0x80000000u)), is_finite(x));
}

// The built-in half-float packing leaves rounding and overflow to the driver; these do not.
fn widen_float16(half: u32) -> f32 {
    let sign = (half & 0x8000u) << 16u;
    let rest = half & 0x7fffu;
    if rest < 0x400u {
        return from_bits(sign | bitcast<u32>(f32(rest) / 16777216.0));
    }
    return from_bits(sign | ((rest << 13u) + select(0x38000000u, 0x70000000u, rest >= 0x7c00u)));
}

fn narrow_float16(x: f32) -> u32 {
    let sign = (bitcast<u32>(x) >> 16u) & 0x8000u;
    let rest = bitcast<u32>(x) & 0x7fffffffu;
    if rest >= 0x477ff000u {
        return sign | select(0x7c00u, 0x7e00u, is_nan(x));
    }
    if rest < 0x38800000u {
        return sign | u32(nearest_whole(abs(x) * 16777216.0));
    }
    return sign | ((rest - 0x38000000u + 0xfffu + ((rest >> 13u) & 1u)) >> 13u);
}

fn widen_bfloat16(half: u32) -> f32 { return from_bits(half << 16u); }

fn narrow_bfloat16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

// a · b + c, as (low, high).
fn wide_mul_add(a: u32, b: u32, c: u32) -> vec2<u32> {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let carry = ((middle & 0xffffu) + (a & 0xffffu) * (b >> 16u)) >> 16u;
    let low = a * b + c;
    return vec2(low, (a >> 16u) * (b >> 16u) + (middle >> 16u) + carry + u32(low < c));
}
