//! One vector against the commonest formats, straight from the blocks.
//!
//! An AVX-512 register holds all sixteen values that a group's four bits can have, so one look-up decodes sixteen
//! weights. That is twice as fast as unpacking them first.

use super::unpack::{Halves, UNEVEN_LEVELS, field, six_bit_factors};
use super::{AHEAD, Format};
use crate::simd::prefetch_far;
use std::arch::x86_64::*;

/// Rows that are read side by side.
pub(super) const ROWS: usize = 4;

/// The products of [`ROWS`] rows of blocks with a vector, if the format is one of these.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2")]
pub(super) fn dots(format: Format, blocks: &[u8], vector: &[f32]) -> Option<[f32; ROWS]> {
    let counting = _mm512_setr_ps(0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.);
    let bytes = |block: &[u8], at: usize| bytemuck::cast::<[u8; 16], __m128i>(field(block, at));
    let signed = |bytes: __m128i| _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes));
    let from = |first: f32| _mm512_add_ps(counting, _mm512_set1_ps(first));
    // A look-up reads only the low four bits of its index.
    let nibbles = |bytes: __m128i, [low, high]: [__m512; 2]| {
        let indices = _mm512_cvtepu8_epi32(bytes);
        [_mm512_permutexvar_ps(indices, low), _mm512_permutexvar_ps(_mm512_srli_epi32::<4>(indices), high)]
    };
    // SAFETY: the slice has sixteen.
    let load = |values: &[f32]| unsafe { _mm512_loadu_ps(values[..16].as_ptr()) };
    let (halves, mut sums) = (Halves::get(), [_mm512_setzero_ps(); ROWS]);
    let mut ahead = blocks.as_ptr().wrapping_add(AHEAD.max(blocks.len()));
    macro_rules! for_blocks {
        ($format:ident, |$block:ident, $values:ident, $sum:ident| $body:expr) => {{
            const SIZES: [usize; 3] = Format::$format.sizes();
            let (runs, blocks) = (vector.as_chunks::<{ SIZES[0] }>().0, blocks.as_chunks::<{ SIZES[1] }>().0);
            assert!(blocks.len() == ROWS * runs.len());
            for (number, $values) in runs.iter().enumerate() {
                (0..ROWS * SIZES[1]).step_by(64).for_each(|at| prefetch_far(ahead.wrapping_add(at)));
                ahead = ahead.wrapping_add(ROWS * SIZES[1]);
                for (row, $sum) in sums.iter_mut().enumerate() {
                    // SAFETY: their number was asserted.
                    let $block = unsafe { blocks.get_unchecked(row * runs.len() + number) };
                    $body
                }
            }
        }};
    }
    // A small block has one scale, for the sum of its levels' products.
    macro_rules! small {
        ($format:ident, |$block:ident| $levels:expr) => {
            for_blocks!($format, |$block, values, sum| {
                let [first, second] = $levels;
                let own = _mm512_fmadd_ps(first, load(values), _mm512_mul_ps(second, load(&values[16..])));
                *sum = _mm512_fmadd_ps(own, _mm512_set1_ps(halves.at($block, 0)), *sum);
            })
        };
    }
    match format {
        Format::Q8_0 => small!(Q8_0, |block| [signed(bytes(block, 2)), signed(bytes(block, 18))]),
        Format::Q4_0 => small!(Q4_0, |block| nibbles(bytes(block, 2), [from(-8.0); 2])),
        Format::IQ4_NL => small!(IQ4_NL, |block| nibbles(bytes(block, 2), [signed(bytemuck::cast(UNEVEN_LEVELS)); 2])),
        Format::Q5_0 => small!(Q5_0, |block| {
            let [first, second] = nibbles(bytes(block, 6), [from(-16.0); 2]);
            let fifth_bits = |at: usize| u16::from_le_bytes(field(block, at));
            let raised = |levels, at| _mm512_mask_add_ps(levels, fifth_bits(at), levels, _mm512_set1_ps(16.0));
            [raised(first, 2), raised(second, 4)]
        }),
        Format::Q4_K => for_blocks!(Q4_K, |block, values, sum| {
            let units = [_mm512_set1_ps(halves.at(block, 0)), _mm512_set1_ps(halves.at(block, 2))];
            let levels = signed(bytemuck::cast(six_bit_factors(block)));
            let mut factors = [0.0; 16];
            // SAFETY: the array has sixteen.
            unsafe {
                let units = _mm512_mask_mov_ps(units[0], 0xff00, units[1]);
                _mm512_storeu_ps(factors.as_mut_ptr(), _mm512_mul_ps(units, levels));
            }
            // From memory they are spread over a register for nothing; from a register, by the port that looks up.
            let (factors, mut own) = (std::hint::black_box(&factors), [_mm512_setzero_ps(); 2]);
            let table = |g| _mm512_fmsub_ps(counting, _mm512_set1_ps(factors[g]), _mm512_set1_ps(factors[8 + g]));
            for pair in 0..4 {
                let tables = [table(2 * pair), table(2 * pair + 1)];
                for half in 0..2 {
                    let [low, high] = nibbles(bytes(block, 16 + 32 * pair + 16 * half), tables);
                    let values = &values[64 * pair + 16 * half..];
                    own = [
                        _mm512_fmadd_ps(low, load(values), own[0]),
                        _mm512_fmadd_ps(high, load(&values[32..]), own[1]),
                    ];
                }
            }
            *sum = _mm512_add_ps(*sum, _mm512_add_ps(own[0], own[1]));
        }),
        _ => return None,
    }
    Some(sums.map(|sum| _mm512_reduce_add_ps(sum)))
}
