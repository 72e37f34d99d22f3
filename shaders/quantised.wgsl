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

// A number for each field that four weights need. `low` and `high` are four bytes each, of the levels' bits.
// `scale` and `offset` are the block's halves, and the others are bytes of the factors of its groups.
struct Fields { low: u32, high: u32, scale: u32, offset: u32, group_scale: u32, group_offset: u32, group_rest: u32 }

// Where the fields of a block's `i`th weight are, in bytes. One that the format lacks is never used, nor loaded.
fn layout_of(i: u32) -> Fields {
    let group = i / 16u;
    let run = i / 32u;
    let ones = i % 32u;
    let twos = run / 4u * 32u + ones;
    let fours = run / 2u * 32u + ones;
    // Of 32 weights, the first 16 are the low halves of the bytes.
    let nibbles = i % 16u;
    let sixes = run % 4u;
    switch FORMAT {
        case Q4_0, IQ4_NL: { return Fields(2u + nibbles, 0u, 0u, 0u, 0u, 0u, 0u); }
        case Q4_1: { return Fields(4u + nibbles, 0u, 0u, 2u, 0u, 0u, 0u); }
        case Q5_0: { return Fields(6u + nibbles, 2u + i / 8u, 0u, 0u, 0u, 0u, 0u); }
        case Q5_1: { return Fields(8u + nibbles, 4u + i / 8u, 0u, 2u, 0u, 0u, 0u); }
        case Q8_0: { return Fields(2u + ones, 0u, 0u, 0u, 0u, 0u, 0u); }
        case Q2_K: { return Fields(16u + twos, 0u, 80u, 82u, group, 0u, 0u); }
        case Q3_K: { return Fields(32u + twos, ones, 108u, 0u, 96u + group % 8u, 0u, 104u + group % 4u); }
        case Q4_K: { return Fields(16u + fours, 0u, 0u, 2u, 4u + sixes, 8u + sixes, 12u + sixes); }
        case Q5_K: { return Fields(48u + fours, 16u + ones, 0u, 2u, 4u + sixes, 8u + sixes, 12u + sixes); }
        case Q6_K: { return Fields(run / 4u * 64u + i % 64u, 128u + twos, 208u, 0u, 192u + group, 0u, 0u); }
        default: { return Fields(8u + 16u * run + nibbles, 0u, 0u, 0u, 4u + run / 2u, 0u, 2u + run / 4u); }
    }
}

// A matrix's weights are counted row after row.
fn places_of(weight: u32) -> Fields {
    let block = weight / BLOCK_WEIGHTS * BLOCK_BYTES;
    let at = layout_of(weight % BLOCK_WEIGHTS);
    return Fields(
        block + at.low, block + at.high, block + at.scale, block + at.offset,
        block + at.group_scale, block + at.group_offset, block + at.group_rest);
}

// The words that hold the fields. Four bytes start at an even place, so they may run on into the next word.
struct Words { first: Fields, low_end: u32, high_end: u32 }

fn word(at: u32) -> u32 { return bitcast<u32>(b(at / 4u)); }

// It only loads, so that a product can multiply meanwhile.
fn words_of(weight: u32) -> Words {
    let at = places_of(weight);
    let first = Fields(
        word(at.low), word(at.high), word(at.scale), word(at.offset),
        word(at.group_scale), word(at.group_offset), word(at.group_rest));
    return Words(first, word(at.low + 2u), word(at.high + 2u));
}

fn from_place(word: u32, at: u32) -> u32 { return word >> (at % 4u * 8u); }
fn byte_in(word: u32, at: u32) -> u32 { return from_place(word, at) & 0xffu; }
fn half_in(word: u32, at: u32) -> f32 { return widen_float16(from_place(word, at) & 0xffffu); }

fn four_bytes(first: u32, last: u32, at: u32) -> u32 {
    if BLOCK_BYTES % 4u == 0u { return first; }
    return (from_place(first, at) & 0xffffu) | (from_place(last, at + 2u) << 16u);
}

// `count` bits of each of four bytes, from bit `shift` on.
fn bits_in(bytes: u32, shift: u32, count: u32) -> vec4<i32> {
    return vec4<i32>((vec4(bytes >> shift) >> vec4(0u, 8u, 16u, 24u)) & vec4((1u << count) - 1u));
}

fn signed_byte(byte: i32) -> i32 { return (byte ^ 128) - 128; }

fn uneven_level(index: i32) -> i32 {
    let eight = select(vec2(0xbfad9881u, 0xf6eaddcfu), vec2(0x26190d01u, 0x71594535u), index >= 8);
    return signed_byte(i32((select(eight.x, eight.y, (index & 4) != 0) >> (u32(index & 3) * 8u)) & 0xffu));
}

// Those of the four weights from this one on.
fn levels(words: Words, weight: u32) -> vec4<i32> {
    let at = places_of(weight);
    let i = weight % BLOCK_WEIGHTS;
    let run = i / 32u;
    let low = four_bytes(words.first.low, words.low_end, at.low);
    let high = four_bytes(words.first.high, words.high_end, at.high);
    let nibbles = bits_in(low, i % 32u / 16u * 4u, 4u);
    switch FORMAT {
        case Q4_0: { return nibbles - 8; }
        case Q4_1: { return nibbles; }
        case Q5_0, Q5_1: {
            let fifth = (vec4(byte_in(words.first.high, at.high) >> (i % 8u)) >> vec4(0u, 1u, 2u, 3u)) & vec4(1u);
            return nibbles + 16 * vec4<i32>(fifth) - select(0, 16, FORMAT == Q5_0);
        }
        case Q8_0: { return (bits_in(low, 0u, 8u) ^ vec4(128)) - 128; }
        case Q2_K: { return bits_in(low, run % 4u * 2u, 2u); }
        case Q3_K: { return bits_in(low, run % 4u * 2u, 2u) + 4 * bits_in(high, run, 1u) - 4; }
        case Q4_K: { return bits_in(low, run % 2u * 4u, 4u); }
        case Q5_K: { return bits_in(low, run % 2u * 4u, 4u) + 16 * bits_in(high, run, 1u); }
        case Q6_K: { return bits_in(low, run % 4u / 2u * 4u, 4u) + 16 * bits_in(high, run % 4u * 2u, 2u) - 32; }
        default: {
            return vec4(uneven_level(nibbles.x), uneven_level(nibbles.y), uneven_level(nibbles.z), uneven_level(nibbles.w));
        }
    }
}

// Q4_K's and Q5_K's scale or offset of a run.
fn six_bits(first: u32, rest: u32, run: u32) -> f32 {
    return f32(select(first & 63u, (rest & 15u) | ((first >> 6u) << 4u), run >= 4u));
}

// The scale and the offset of a weight, which at least its sixteen share.
fn factors(words: Words, weight: u32) -> vec2<f32> {
    let at = places_of(weight);
    let group = weight % BLOCK_WEIGHTS / 16u;
    let run = group / 2u;
    let scale = half_in(words.first.scale, at.scale);
    let offset = half_in(words.first.offset, at.offset);
    let own = byte_in(words.first.group_scale, at.group_scale);
    let rest = byte_in(words.first.group_rest, at.group_rest);
    switch FORMAT {
        case Q4_1, Q5_1: { return vec2(scale, offset); }
        case Q2_K: { return vec2(scale * f32(own & 15u), -offset * f32(own >> 4u)); }
        case Q3_K: {
            let six = ((own >> (group / 8u * 4u)) & 15u) + 16u * ((rest >> (group / 4u * 2u)) & 3u);
            return vec2(scale * (f32(six) - 32.0), 0.0);
        }
        case Q4_K, Q5_K: {
            let own_offset = byte_in(words.first.group_offset, at.group_offset);
            return vec2(scale * six_bits(own, rest, run), -offset * six_bits(own_offset, rest >> 4u, run));
        }
        case Q6_K: { return vec2(scale * f32(signed_byte(i32(own))), 0.0); }
        case IQ4_XS: {
            let six = ((own >> (run % 2u * 4u)) & 15u) + 16u * ((rest >> (run % 4u * 2u)) & 3u);
            return vec2(scale * (f32(six) - 32.0), 0.0);
        }
        default: { return vec2(scale, 0.0); }
    }
}

fn scaled(words: Words, weight: u32, by: vec2<f32>) -> vec4<f32> {
    return fma(vec4<f32>(levels(words, weight)), by.xxxx, by.yyyy);
}

// The four weights from this one on, which is a multiple of four.
fn decoded(words: Words, weight: u32) -> vec4<f32> { return scaled(words, weight, factors(words, weight)); }
