//! Products on Intel's AMX, whose tiles multiply bfloat16 into f32 at sixteen times the vectors' rate.
//!
//! An f32 is exactly the sum of three bfloat16 terms. So against weights that are stored in bfloat16, three products
//! give f32's result. Against quantised weights each side is cut to two terms, or 16 bits, which is again three
//! products once the smallest is left out.

mod packing;
mod tiles;

use super::blocked::Right;
use super::schedule::{Sizes, ranges};
use super::{Addend, Matmul, rounds_to_bfloat16};
use crate::matrix::Matrix;
use crate::scratch::with_scratch;
use crate::threads::{self, Divided};
use crate::{DType, Isa};
use packing::{Operand, SQUARE, SQUARE_WORDS};
use std::ops::Range;
use tiles::{Ahead, Block, Tiles};

/// The most rows, and the most of the depth, for which A is packed at once.
const BAND: usize = 1024;
const SPAN: usize = 768;
/// The most columns of a task.
const WIDTH: usize = 256;

impl Matmul<'_, Right<'_>> {
    /// Into how many terms to cut A and B, if tiles suit them.
    fn terms(&self) -> Option<[usize; 2]> {
        let of_b = match self.b {
            Right::Strided(b) => Some(b.dtype),
            Right::Quantised(_) => None,
            Right::Packed(_) => return None,
        };
        match (self.a.dtype, of_b) {
            _ if rounds_to_bfloat16() => Some([1, 1]),
            (DType::BF16, Some(DType::BF16)) => Some([1, 1]),
            (DType::F32, Some(DType::BF16)) => Some([3, 1]),
            (DType::F32, None) => Some([2, 2]),
            _ => None,
        }
    }

    /// Runs the product if tiles suit it, and says whether they did.
    pub(super) fn run_on_tiles(&self, sizes: Sizes, out: &mut [f32]) -> bool {
        let is_large = sizes.rows > 4 && sizes.depth >= SQUARE && sizes.columns >= SQUARE;
        let Some(terms) = self.terms().filter(|_| Isa::active() == Isa::Amx && is_large) else { return false };
        let sides = |batch| Some([Operand::left(&self.a, batch, terms[0])?, Operand::right(&self.b, batch, terms[1])?]);
        if sides(0).is_none() || !tiles::are_permitted() {
            return false;
        }
        let len = sizes.rows * sizes.columns;
        let multiply = |batch: usize, out: &mut [f32]| {
            let [a, b] = sides(batch).expect("batches have the same strides");
            Tiled { product: self, a, b, sizes, out: Divided::new(out) }.run();
        };
        match sizes.batches >= threads::available() && sizes.batches > 1 {
            true => threads::for_parts([(out, len)], |batch, [out]| multiply(batch, out)),
            false => out.chunks_mut(len).enumerate().for_each(|(batch, out)| multiply(batch, out)),
        }
        true
    }
}

/// One matrix of a batch.
struct Tiled<'a> {
    product: &'a Matmul<'a, Right<'a>>,
    a: Operand<'a>,
    b: Operand<'a>,
    sizes: Sizes,
    out: Divided<'a, f32>,
}

/// The longest of the fewest equal parts of `len` that are at most `most`, in whole squares.
fn even_step(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most)).next_multiple_of(SQUARE)
}

impl Tiled<'_> {
    /// The sums go along the depth in one order however the work is cut.
    fn run(&self) {
        let Sizes { rows, depth, columns, .. } = self.sizes;
        let tasks = columns.div_ceil(WIDTH).next_multiple_of(threads::available());
        let blocks: Vec<_> = ranges(&(0..columns), columns.div_ceil(tasks).next_multiple_of(SQUARE)).collect();
        for band in ranges(&(0..rows), even_step(rows, BAND)) {
            for span in ranges(&(0..depth), even_step(depth, SPAN)) {
                let strip = self.a.strip_words(span.len());
                with_scratch([band.len().div_ceil(SQUARE) * strip], |[a]| {
                    threads::for_parts([(&mut *a, strip)], |number, [to]| {
                        let first = band.start + number * SQUARE;
                        // SAFETY: the CPU has AMX, and these rows exist.
                        unsafe { self.a.pack(&(first..band.end.min(first + SQUARE)), &span, to) };
                    });
                    threads::share_out(blocks.len(), threads::available(), &|tasks| {
                        with_scratch([blocks[0].len().div_ceil(SQUARE) * self.b.strip_words(span.len())], |[b]| {
                            // SAFETY: AMX is permitted, and each task has its own columns of the result.
                            unsafe {
                                let tiles = Tiles::new();
                                for task in tasks {
                                    let ahead = match blocks.get(task + 1) {
                                        Some(next) => self.b.ahead(next, &span),
                                        None => Ahead::NOTHING,
                                    };
                                    self.b.pack(&blocks[task], &span, b);
                                    self.multiply(&tiles, [a, b], [&band, &span, &blocks[task]], ahead);
                                }
                            }
                        });
                    });
                });
            }
        }
    }

    /// # Safety
    /// The operands must be packed for these ranges, whose part of the result must be the caller's alone.
    unsafe fn multiply(&self, tiles: &Tiles, [a, b]: [&[f32]; 2], within: [&Range<usize>; 3], mut ahead: Ahead) {
        let ([band, span, block], terms) = (within, [self.a.terms, self.b.terms]);
        let (steps, out) = (span.len().div_ceil(SQUARE), Matrix::rows(self.out.address(0), self.sizes.columns));
        ahead.spread_over(band.len().div_ceil(SQUARE) * block.len().div_ceil(SQUARE) * steps);
        for (rows, a) in ranges(band, SQUARE).zip(a.chunks_exact(steps * terms[0] * SQUARE_WORDS)) {
            for (columns, b) in ranges(block, SQUARE).zip(b.chunks_exact(steps * terms[1] * SQUARE_WORDS)) {
                let out = out.from(rows.start, columns.start);
                let addend = match self.product.addend {
                    Addend::Nothing if span.start == 0 => None,
                    Addend::Bias(bias) if span.start == 0 => {
                        Some(Matrix::rows(bias[columns.start..].as_ptr().cast_mut(), 0))
                    }
                    _ => Some(out),
                };
                let block = Block { a, b, terms, rows: rows.len(), columns: columns.len(), addend, out };
                // SAFETY: the caller's promise.
                unsafe { tiles.multiply(block, &mut ahead) };
            }
            if span.end == self.sizes.depth {
                // SAFETY: the caller's promise.
                unsafe { self.product.activate(out.from(rows.start, block.start), rows.len(), block.len()) };
            }
        }
    }
}
