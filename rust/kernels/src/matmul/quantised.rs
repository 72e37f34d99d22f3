//! Products with a matrix in blocks. A few vectors read each block once; for more, panels are decoded as they are packed.

use super::blocked::{Blocked, Right};
use super::schedule::{Sizes, ranges};
use super::{Addend, Matmul};
use crate::matrix::Matrix;
use crate::pack::pack;
use crate::quantised::{Blocks, MAX_VECTORS};
use crate::scratch::with_scratch;
use crate::simd::Arch;
use crate::threads::{self, Divided};
use crate::{DType, Strided};
use std::ops::Range;

/// A product's B, in blocks.
#[derive(Clone, Copy)]
pub struct Quantised<'a> {
    pub blocks: Blocks<'a>,
    /// Whether B is the blocks' transpose, as in a linear layer. That layer's gradient takes them as they are.
    pub is_linear: bool,
}

impl Quantised<'_> {
    /// The rows and the columns of the blocks that make this part of B.
    pub(super) fn stored<T>(&self, depth: T, columns: T) -> (T, T) {
        if self.is_linear { (columns, depth) } else { (depth, columns) }
    }

    /// As [`pack`] does for a matrix of floats.
    pub(super) fn pack<A: Arch>(&self, span: &Range<usize>, columns: &Range<usize>, to: &mut [f32]) {
        // A linear layer's panel comes from its own few rows, which stay in the first-level cache.
        let width = if self.is_linear { A::TILE_COLUMNS } else { columns.len() };
        with_scratch([width * span.len()], |[decoded]| {
            for part in ranges(columns, width) {
                let (rows, along) = self.stored(span, &part);
                self.blocks.decode::<A>(rows.clone(), along, decoded);
                let from = Matrix::rows(decoded.as_mut_ptr(), along.len());
                let from = if self.is_linear { from.transposed() } else { from };
                let to = &mut to[(part.start - columns.start) * span.len()..];
                // SAFETY: that much was just decoded.
                vectorized!(A, unsafe { pack::<A, f32>(from, span.len(), part.len(), A::TILE_COLUMNS, to) });
            }
        });
    }
}

impl<'a> Matmul<'a, Quantised<'a>> {
    /// A is a matrix of f32 with contiguous rows. No size may be 0.
    pub fn run(self, out: &mut [f32]) {
        let (depth, columns) = self.b.stored(self.b.blocks.shape[0], self.b.blocks.shape[1]);
        let Strided { dtype: DType::F32, shape: &[rows, width], strides: &[_, 1], .. } = self.a else {
            panic!("only rows of f32 multiply blocks")
        };
        assert!(width == depth && depth > 0 && !out.is_empty() && out.len() == rows * columns);
        assert!(self.activation.is_none() && !matches!(self.addend, Addend::Bias(bias) if bias.len() != columns));
        if self.b.is_linear && rows <= MAX_VECTORS {
            return dispatch!(A => self.dots::<A>(rows, out));
        }
        let (sizes, product) = (Sizes { batches: 1, rows, depth, columns }, self.with_b(Right::Quantised(self.b)));
        if !product.run_on_tiles(sizes, out) {
            dispatch!(A => Blocked::run::<A>(product, sizes, out));
        }
    }

    fn dots<A: Arch>(&self, vectors: usize, out: &mut [f32]) {
        let (blocks, out) = (self.b.blocks, Divided::new(out));
        let [lines, depth] = blocks.shape;
        let a = Matrix::<f32>::of(&self.a, 0);
        // SAFETY: A has these rows.
        let row = |row: usize| unsafe { std::slice::from_raw_parts(a.at(row.min(vectors - 1), 0), depth) };
        let rows: [&[f32]; MAX_VECTORS] = std::array::from_fn(row);
        threads::for_ranges(lines, (16 * threads::GRAIN).div_ceil(depth).next_multiple_of(16), |own| {
            blocks.dots::<A>(own, &rows[..vectors], |line, totals| {
                for (vector, total) in totals.iter().enumerate() {
                    // SAFETY: this line of the result is this task's alone.
                    let slot = unsafe { &mut out.part(vector * lines + line, 1)[0] };
                    *slot = match self.addend {
                        Addend::Nothing => *total,
                        Addend::Bias(bias) => total + bias[line],
                        Addend::Output => total + *slot,
                    };
                }
            });
        });
    }
}
