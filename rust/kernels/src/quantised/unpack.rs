//! Where each format keeps its levels, scales and offsets. shaders/quantised.wgsl says the same for a GPU.

use super::Format;
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u32x8};
use half::f16;
use std::sync::LazyLock;

/// The most weights that are unpacked at once: whole blocks of any format.
pub(crate) const PIECE: usize = 1024;

/// The levels of IQ4_NL and IQ4_XS, which lie closer where weights are many.
pub(super) const UNEVEN_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Every float16 as an f32. A load is cheaper than a conversion, and a matrix's scales are few enough to stay in cache.
pub(super) struct Halves([f32; 1 << 16]);

impl Halves {
    pub fn get() -> &'static Self {
        static HALVES: LazyLock<Box<Halves>> =
            LazyLock::new(|| Box::new(Halves(std::array::from_fn(|bits| f16::from_bits(bits as u16).to_f32()))));
        &HALVES
    }

    #[inline(always)]
    pub fn at(&self, block: &[u8], at: usize) -> f32 {
        self.0[usize::from(u16::from_le_bytes(field(block, at)))]
    }
}

#[inline(always)]
pub(super) fn field<const N: usize>(block: &[u8], at: usize) -> [u8; N] {
    *block[at..].first_chunk().expect("a field lies in its block")
}

/// Some blocks, unpacked: a level for each weight, and a scale and an offset for each group.
#[repr(C, align(64))]
pub(crate) struct Piece {
    pub levels: [i8; PIECE],
    pub scales: [f32; PIECE / 16],
    pub offsets: [f32; PIECE / 16],
}

impl Piece {
    /// Adding a negative zero keeps the sign of a weight of zero.
    pub const EMPTY: Self = Self { levels: [0; PIECE], scales: [0.0; PIECE / 16], offsets: [-0.0; PIECE / 16] };

    /// Takes whole blocks, always of the same format.
    #[inline(never)]
    pub fn unpack(&mut self, format: Format, blocks: &[u8]) {
        // Each arm is compiled with its format's sizes as constants.
        macro_rules! arms {
            ($($format:ident)*) => {
                match format { $(Format::$format => dispatch_bytes!(simd => self.fill(simd, Format::$format, blocks))),* }
            };
        }
        arms!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS);
    }

    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, format: Format, blocks: &[u8]) {
        let ([weights, bytes, group], halves) = (format.sizes(), Halves::get());
        let levels = bytemuck::cast_slice_mut::<i8, u8>(&mut self.levels).chunks_exact_mut(weights);
        let groups = self.scales.chunks_exact_mut(weights / group).zip(self.offsets.chunks_exact_mut(weights / group));
        for ((block, levels), (scales, offsets)) in blocks.chunks_exact(bytes).zip(levels).zip(groups) {
            factors(format, block, halves, scales, offsets);
            macro_rules! unrolled {
                ($($run:literal)*) => {$(
                    if 32 * $run < weights {
                        Fields { simd, block }.levels(format, $run).store_slice(&mut levels[32 * $run..][..32]);
                    }
                )*};
            }
            unrolled!(0 1 2 3 4 5 6 7);
        }
    }
}

#[inline(always)]
fn scaled(to: &mut [f32], unit: f32, factor: impl Fn(usize) -> u8) {
    for (group, to) in to.iter_mut().enumerate() {
        *to = unit * f32::from(factor(group) as i8);
    }
}

/// Q4_K's and Q5_K's eight scales and eight offsets, of six bits each.
#[inline(always)]
pub(super) fn six_bit_factors(block: &[u8]) -> [u64; 2] {
    let word = |at: usize| u32::from_le_bytes(field(block, at));
    let eight = |first: u32, low: u32| {
        u64::from(first & 0x3f3f_3f3f) | u64::from(low & 0x0f0f_0f0f | first >> 2 & 0x3030_3030) << 32
    };
    [eight(word(4), word(12)), eight(word(8), word(12) >> 4)]
}

/// Writes those of each of a block's groups. A format with no offsets leaves them.
#[inline(always)]
fn factors(format: Format, block: &[u8], halves: &Halves, scales: &mut [f32], offsets: &mut [f32]) {
    let half = |at: usize| halves.at(block, at);
    match format {
        Format::Q4_0 | Format::Q5_0 | Format::Q8_0 | Format::IQ4_NL => scales[0] = half(0),
        Format::Q4_1 | Format::Q5_1 => (scales[0], offsets[0]) = (half(0), half(2)),
        Format::Q2_K => {
            let both: [u8; 16] = field(block, 0);
            scaled(scales, half(80), |g| both[g] & 15);
            scaled(offsets, -half(82), |g| both[g] >> 4);
        }
        Format::Q3_K => {
            let low = |g: usize| block[96 + g % 8] >> (g / 8 * 4) & 15;
            let high = |g: usize| block[104 + g % 4] >> (g / 4 * 2) & 3;
            scaled(scales, half(108), |g| (low(g) | high(g) << 4).wrapping_sub(32));
        }
        Format::Q4_K | Format::Q5_K => {
            let [of_scales, of_offsets] = six_bit_factors(block);
            scaled(scales, half(0), |g| of_scales.to_le_bytes()[g]);
            scaled(offsets, -half(2), |g| of_offsets.to_le_bytes()[g]);
        }
        Format::Q6_K => {
            let factors: [u8; 16] = field(block, 192);
            scaled(scales, half(208), |g| factors[g]);
        }
        Format::IQ4_XS => {
            let low = |g: usize| block[4 + g / 2] >> (g % 2 * 4) & 15;
            let high = |g: usize| block[2 + g / 4] >> (g % 4 * 2) & 3;
            scaled(scales, half(0), |g| (low(g) | high(g) << 4).wrapping_sub(32));
        }
    }
}

/// Reads a block's fields for 32 weights at a time. The last argument of each is where the field starts.
#[derive(Clone, Copy)]
struct Fields<'a, S> {
    simd: S,
    block: &'a [u8],
}

impl<S: Simd> Fields<'_, S> {
    /// `count` bits of each of 32 bytes, moved from bit `from` to bit `to`.
    #[inline(always)]
    fn bits(self, count: usize, [from, to]: [usize; 2], at: usize) -> u8x32<S> {
        let words: u32x8<S> = u8x32::from_slice(self.simd, &self.block[at..][..32]).bitcast();
        let moved = if from > to { words >> (from - to) as u32 } else { words << (to - from) as u32 };
        moved.bitcast::<u8x32<S>>() & (((1_u32 << count) - 1) << to) as u8
    }

    /// The low halves of 16 bytes, and then the high ones.
    #[inline(always)]
    fn nibbles(self, at: usize) -> u8x32<S> {
        let twice: u32x8<S> = u8x32::block_splat(u8x16::from_slice(self.simd, &self.block[at..][..16])).bitcast();
        (twice >> u32x8::from_slice(self.simd, &[0, 0, 0, 0, 4, 4, 4, 4])).bitcast::<u8x32<S>>() & 15
    }

    /// For each of 32 bits, a byte of `set` or of `clear`.
    #[inline(always)]
    fn flags(self, [set, clear]: [u8; 2], at: usize) -> u8x32<S> {
        const PLACES: [u64; 4] = [0, 0x0101_0101_0101_0101, 0x0202_0202_0202_0202, 0x0303_0303_0303_0303];
        let (simd, word) = (self.simd, u32::from_le_bytes(field(self.block, at)));
        let places = u8x32::from_slice(simd, bytemuck::cast_slice(&PLACES));
        let own_bits = u8x32::from_slice(simd, [[1, 2, 4, 8, 16, 32, 64, 128]; 4].as_flattened());
        let bytes = u32x8::splat(simd, word).bitcast::<u8x32<S>>().swizzle_dyn_within_blocks(places);
        (bytes & own_bits).simd_eq(own_bits).select(u8x32::splat(simd, set), u8x32::splat(simd, clear))
    }

    #[inline(always)]
    fn uneven(self, at: usize) -> u8x32<S> {
        let levels = u8x32::block_splat(u8x16::from_slice(self.simd, bytemuck::cast_slice(&UNEVEN_LEVELS)));
        levels.swizzle_dyn_within_blocks(self.nibbles(at))
    }

    /// Of a small block, or of one of a large block's eight runs.
    #[inline(always)]
    fn levels(self, format: Format, run: usize) -> u8x32<S> {
        // Four runs share 32 bytes of two-bit fields, and two runs 32 bytes of four-bit ones.
        let (twos, two_shift, fours, four_shift) = (run / 4 * 32, run % 4 * 2, run / 2 * 32, run % 2 * 4);
        match format {
            Format::Q4_0 => self.nibbles(2) - 8,
            Format::Q4_1 => self.nibbles(4),
            Format::Q5_0 => self.nibbles(6) | self.flags([0, -16_i8 as u8], 2),
            Format::Q5_1 => self.nibbles(8) | self.flags([16, 0], 4),
            Format::Q8_0 => self.bits(8, [0, 0], 2),
            Format::Q2_K => self.bits(2, [two_shift, 0], 16 + twos),
            Format::Q3_K => (self.bits(2, [two_shift, 0], 32 + twos) | self.bits(1, [run, 2], 0)) - 4,
            Format::Q4_K => self.bits(4, [four_shift, 0], 16 + fours),
            Format::Q5_K => self.bits(4, [four_shift, 0], 48 + fours) | self.bits(1, [run, 4], 16),
            Format::Q6_K => {
                let low = self.bits(4, [run % 4 / 2 * 4, 0], 2 * twos + run % 2 * 32);
                (low | self.bits(2, [two_shift, 4], 128 + twos)) - 32
            }
            Format::IQ4_NL => self.uneven(2),
            Format::IQ4_XS => self.uneven(8 + 16 * run),
        }
    }
}
