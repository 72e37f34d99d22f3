// Reading a matrix in ggml's block formats from the words of `b`. rust/kernels/src/quantised/ says the same for a CPU.
// FORMAT is its place among the formats there, and a block has BLOCK_WEIGHTS in BLOCK_BYTES.

const Q4_0 = 0u;
const Q4_1 = 1u;
const Q5_0 = 2u;
const Q5_1 = 3u;
const Q8_0 = 4u;
const Q2_K = 5u;
const Q3_K = 6u;
const Q4_K = 7u;
const Q5_K = 8u;
const Q6_K = 9u;
const IQ4_NL = 10u;
const IQ4_XS = 11u;

// Places are in bytes. Every field of several bytes starts at an even one.
fn word_from(at: u32) -> u32 { return bitcast<u32>(b(at / 4u)) >> (at % 4u * 8u); }
fn byte_at(at: u32) -> u32 { return word_from(at) & 0xffu; }
fn half_at(at: u32) -> f32 { return widen_float16(word_from(at) & 0xffffu); }

fn word_at(at: u32) -> u32 {
    if BLOCK_BYTES % 4u == 0u { return word_from(at); }
    return (word_from(at) & 0xffffu) | (word_from(at + 2u) << 16u);
}

// `count` bits of each of four bytes, from bit `shift` on.
fn fields(at: u32, shift: u32, count: u32) -> vec4<i32> {
    return vec4<i32>((vec4(word_at(at) >> shift) >> vec4(0u, 8u, 16u, 24u)) & vec4((1u << count) - 1u));
}

// Of 32 weights, the first 16 are the low halves of the bytes.
fn nibbles(at: u32, i: u32) -> vec4<i32> { return fields(at + i % 16u, i % 32u / 16u * 4u, 4u); }

fn five_bits(at: u32, i: u32) -> vec4<i32> {
    let high = (vec4(byte_at(at + i / 8u) >> (i % 8u)) >> vec4(0u, 1u, 2u, 3u)) & vec4(1u);
    return nibbles(at + 4u, i) + 16 * vec4<i32>(high);
}

fn signed_byte(byte: i32) -> i32 { return (byte ^ 128) - 128; }

fn uneven_level(index: i32) -> i32 {
    let eight = select(vec2(0xbfad9881u, 0xf6eaddcfu), vec2(0x26190d01u, 0x71594535u), index >= 8);
    return signed_byte(i32((select(eight.x, eight.y, (index & 4) != 0) >> (u32(index & 3) * 8u)) & 0xffu));
}

fn uneven(at: u32, i: u32) -> vec4<i32> {
    let index = nibbles(at, i);
    return vec4(uneven_level(index.x), uneven_level(index.y), uneven_level(index.z), uneven_level(index.w));
}

// Those of the four weights from the block's `i`th on.
fn levels(block: u32, i: u32) -> vec4<i32> {
    let run = i / 32u;
    let twos = block + run / 4u * 32u + i % 32u;
    let fours = block + run / 2u * 32u + i % 32u;
    let ones = block + i % 32u;
    switch FORMAT {
        case Q4_0: { return nibbles(block + 2u, i) - 8; }
        case Q4_1: { return nibbles(block + 4u, i); }
        case Q5_0: { return five_bits(block + 2u, i) - 16; }
        case Q5_1: { return five_bits(block + 4u, i); }
        case Q8_0: { return (fields(ones + 2u, 0u, 8u) ^ vec4(128)) - 128; }
        case Q2_K: { return fields(twos + 16u, run % 4u * 2u, 2u); }
        case Q3_K: { return fields(twos + 32u, run % 4u * 2u, 2u) + 4 * fields(ones, run, 1u) - 4; }
        case Q4_K: { return fields(fours + 16u, run % 2u * 4u, 4u); }
        case Q5_K: { return fields(fours + 48u, run % 2u * 4u, 4u) + 16 * fields(ones + 16u, run, 1u); }
        case Q6_K: {
            let low = fields(block + run / 4u * 64u + i % 64u, run % 4u / 2u * 4u, 4u);
            return low + 16 * fields(twos + 128u, run % 4u * 2u, 2u) - 32;
        }
        case IQ4_NL: { return uneven(block + 2u, i); }
        default: { return uneven(block + 8u + 16u * run, i); }
    }
}

// Q4_K's and Q5_K's scale of a run, or with `at` four bytes on and a `shift` of 4, its offset.
fn six_bits(block: u32, at: u32, shift: u32, run: u32) -> f32 {
    let first = byte_at(block + at + run % 4u);
    let later = ((byte_at(block + 12u + run % 4u) >> shift) & 15u) | ((first >> 6u) << 4u);
    return f32(select(first & 63u, later, run >= 4u));
}

// The scale and the offset of the block's `i`th weight, which at least its sixteen share.
fn factors(block: u32, i: u32) -> vec2<f32> {
    let group = i / 16u;
    let run = i / 32u;
    switch FORMAT {
        case Q4_1, Q5_1: { return vec2(half_at(block), half_at(block + 2u)); }
        case Q2_K: {
            let both = byte_at(block + group);
            return vec2(half_at(block + 80u) * f32(both & 15u), -half_at(block + 82u) * f32(both >> 4u));
        }
        case Q3_K: {
            let low = (byte_at(block + 96u + group % 8u) >> (group / 8u * 4u)) & 15u;
            let high = (byte_at(block + 104u + group % 4u) >> (group / 4u * 2u)) & 3u;
            return vec2(half_at(block + 108u) * (f32(low + 16u * high) - 32.0), 0.0);
        }
        case Q4_K, Q5_K: {
            return vec2(half_at(block) * six_bits(block, 4u, 0u, run), -half_at(block + 2u) * six_bits(block, 8u, 4u, run));
        }
        case Q6_K: { return vec2(half_at(block + 208u) * f32(signed_byte(i32(byte_at(block + 192u + group)))), 0.0); }
        case IQ4_XS: {
            let low = (byte_at(block + 4u + run / 2u) >> (run % 2u * 4u)) & 15u;
            let high = (word_from(block + 2u) >> (run * 2u)) & 3u;
            return vec2(half_at(block) * (f32(low + 16u * high) - 32.0), 0.0);
        }
        default: { return vec2(half_at(block), 0.0); }
    }
}

// A matrix's weights are counted row after row.
fn block_of(weight: u32) -> u32 { return weight / BLOCK_WEIGHTS * BLOCK_BYTES; }

fn scaled(weight: u32, by: vec2<f32>) -> vec4<f32> {
    return vec4<f32>(levels(block_of(weight), weight % BLOCK_WEIGHTS)) * by.x + by.y;
}

// The four weights from this one on, which is a multiple of four.
fn decoded(weight: u32) -> vec4<f32> { return scaled(weight, factors(block_of(weight), weight % BLOCK_WEIGHTS)); }
