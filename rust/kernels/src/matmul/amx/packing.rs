//! Operands as the tiles take them.
//!
//! A strip is 32 rows of A or 32 columns of B. Along the depth it is cut into squares, and each square into its terms.
//! A term is two tiles of 16 x 16 words, and a word is two neighbours along the depth. A's tiles have the depth along
//! their rows, and B's down their columns.

use super::super::blocked::Right;
use super::super::schedule::ranges;
use super::tiles::Ahead;
use crate::matrix::Matrix;
use crate::quantised::Blocks;
use crate::scratch::with_scratch;
use crate::simd::{Avx512, Vector};
use crate::{DType, Strided};
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::Range;

pub(super) const SQUARE: usize = 32;
pub(super) const SQUARE_WORDS: usize = SQUARE * SQUARE / 2;

/// A matrix whose rows are contiguous.
#[derive(Clone, Copy)]
enum Lines<'a> {
    F32(Matrix),
    Bf16(Matrix<u16>),
    Blocks(Blocks<'a>),
}

pub(super) struct Operand<'a> {
    lines: Lines<'a>,
    run_along_depth: bool,
    is_left: bool,
    pub terms: usize,
}

// SAFETY: it only reads plain numbers.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    fn of(view: &Strided, batch: usize, is_left: bool, terms: usize) -> Option<Self> {
        fn by_rows<T>(matrix: Matrix<T>) -> Option<Matrix<T>> {
            [matrix, matrix.transposed()].into_iter().find(|matrix| matrix.column_stride == 1)
        }
        let lines = match view.dtype {
            DType::F32 => Lines::F32(by_rows(Matrix::of(view, batch))?),
            DType::BF16 => Lines::Bf16(by_rows(Matrix::of(view, batch))?),
            _ => return None,
        };
        Some(Self { lines, run_along_depth: (view.strides.last() == Some(&1)) == is_left, is_left, terms })
    }

    pub fn left(a: &Strided, batch: usize, terms: usize) -> Option<Self> {
        Self::of(a, batch, true, terms)
    }

    pub fn right(b: &Right<'a>, batch: usize, terms: usize) -> Option<Self> {
        match b {
            Right::Strided(b) => Self::of(b, batch, false, terms),
            Right::Quantised(b) => {
                Some(Self { lines: Lines::Blocks(b.blocks), run_along_depth: b.is_linear, is_left: false, terms })
            }
            Right::Packed(_) => None,
        }
    }

    pub fn strip_words(&self, depth: usize) -> usize {
        depth.div_ceil(SQUARE) * self.terms * SQUARE_WORDS
    }

    /// Which lines, and which part of each. It is its own inverse.
    fn stored<T>(&self, outer: T, depth: T) -> (T, T) {
        if self.run_along_depth { (outer, depth) } else { (depth, outer) }
    }

    /// What [`Self::pack`] will read.
    pub fn ahead(&self, outer: &Range<usize>, span: &Range<usize>) -> Ahead {
        let (lines, along) = self.stored(outer, span);
        let (start, len, stride) = match self.lines {
            Lines::F32(from) => {
                (from.at(lines.start, along.start).cast_const().cast(), 4 * along.len(), 4 * from.row_stride)
            }
            Lines::Bf16(from) => {
                (from.at(lines.start, along.start).cast_const().cast(), 2 * along.len(), 2 * from.row_stride)
            }
            Lines::Blocks(from) => {
                let first = from.covering(lines.start, along);
                (first.as_ptr(), first.len(), from.format.bytes(from.shape[1]))
            }
        };
        Ahead::new(start, len, stride, lines.len())
    }

    /// Packs the strips of some rows of A or columns of B, with zeros beyond both ranges.
    ///
    /// # Safety
    /// The CPU must have AMX, and the ranges must exist.
    pub unsafe fn pack(&self, outer: &Range<usize>, span: &Range<usize>, to: &mut [f32]) {
        let ((lines, along), strip) = (self.stored(outer, span), self.strip_words(span.len()));
        with_scratch([if matches!(self.lines, Lines::Blocks(_)) { SQUARE * along.len() } else { 0 }], |[decoded]| {
            for (down, lines) in ranges(lines, SQUARE).enumerate() {
                if let Lines::Blocks(blocks) = self.lines {
                    blocks.decode::<Avx512>(lines.clone(), along, decoded);
                }
                for (across, part) in ranges(along, SQUARE).enumerate() {
                    let (number, step) = self.stored(down, across);
                    let to = &mut to[number * strip + step * self.terms * SQUARE_WORDS..][..self.terms * SQUARE_WORDS];
                    let from = match self.lines {
                        Lines::F32(from) => Lines::F32(from.from(lines.start, part.start)),
                        Lines::Bf16(from) => Lines::Bf16(from.from(lines.start, part.start)),
                        Lines::Blocks(_) => {
                            Lines::F32(Matrix::rows(decoded[across * SQUARE..].as_mut_ptr(), along.len()))
                        }
                    };
                    let size = [lines.len(), part.len()];
                    // SAFETY: the caller's promise.
                    unsafe {
                        match self.terms {
                            1 => self.square::<1>(from, size, to),
                            2 => self.square::<2>(from, size, to),
                            _ => self.square::<3>(from, size, to),
                        }
                    }
                }
            }
        });
    }

    /// # Safety
    /// The CPU must have AMX, and `from` be valid at that size.
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
    unsafe fn square<const TERMS: usize>(&self, from: Lines, [lines, len]: [usize; 2], to: &mut [f32]) {
        // SAFETY: both are plain bits.
        let ([], to, []) = (unsafe { to.align_to_mut::<[__m512i; SQUARE]>() }) else {
            unreachable!("scratch is aligned")
        };
        let line = |line: usize| -> [__m512i; TERMS] {
            let mask = if line < lines { u32::MAX >> (SQUARE - len) } else { 0 };
            // SAFETY: the mask reads only what the caller promised.
            unsafe {
                match from {
                    Lines::F32(from) => split([
                        _mm512_maskz_loadu_ps(mask as u16, from.at(line, 0)),
                        _mm512_maskz_loadu_ps((mask >> 16) as u16, from.at(line, 16)),
                    ]),
                    Lines::Bf16(from) => [_mm512_maskz_loadu_epi16(mask, from.at(line, 0).cast()); TERMS],
                    Lines::Blocks(_) => unreachable!("blocks are decoded first"),
                }
            }
        };
        for pair in 0..SQUARE / 2 {
            let (even, odd) = (line(2 * pair), line(2 * pair + 1));
            for (term, to) in to[..TERMS].iter_mut().enumerate() {
                if self.run_along_depth {
                    (to[2 * pair], to[2 * pair + 1]) = (even[term], odd[term]);
                } else {
                    to[pair] = _mm512_permutex2var_epi16(even[term], const { interleaving(0, 32) }, odd[term]);
                    to[pair + 16] = _mm512_permutex2var_epi16(even[term], const { interleaving(16, 48) }, odd[term]);
                }
            }
        }
        if self.run_along_depth != self.is_left {
            for tile in to.as_flattened_mut().as_chunks_mut::<16>().0 {
                // SAFETY: both are sixteen registers of plain bits.
                Vector::transpose(unsafe { transmute::<&mut [__m512i; 16], &mut [Vector<Avx512>; 16]>(tile) });
            }
        }
    }
}

/// Indices that take sixteen halves from each of two places, in turn.
const fn interleaving(even: u16, odd: u16) -> __m512i {
    let (mut indices, mut at) = ([0; 32], 0);
    while at < 32 {
        indices[at] = if at % 2 == 0 { even } else { odd } + at as u16 / 2;
        at += 1;
    }
    // SAFETY: both are 512 plain bits.
    unsafe { transmute::<[u16; 32], __m512i>(indices) }
}

/// 32 values as sums of bfloat16 terms, the largest first.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
fn split<const TERMS: usize>(mut rest: [__m512; 2]) -> [__m512i; TERMS] {
    let mut terms = [_mm512_setzero_si512(); TERMS];
    for term in &mut terms {
        // SAFETY: both are 512 plain bits.
        *term = unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(rest[1], rest[0])) };
        for (rest, places) in rest.iter_mut().zip([const { interleaving(0, 0) }, const { interleaving(16, 16) }]) {
            let taken = _mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(0xaaaa_aaaa, places, *term));
            // An infinity leaves nothing, where a subtraction would leave NaN.
            *rest = _mm512_maskz_sub_ps(_mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(*rest, taken), *rest, taken);
        }
    }
    terms
}
