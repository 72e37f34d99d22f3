//! The strided, batched matrix product.
//!
//! A block of B is packed to sit in the second-level cache, and strips of A run across it from
//! the first. A is read where it lies when its rows are contiguous f32, so the usual activations
//! are never copied, and no transposed operand is ever materialised.

pub(crate) mod pack;
mod plain;
pub(crate) mod tile;

use crate::pointwise::{Op, apply_in_place};
use crate::scratch::with_scratch;
use crate::simd::Arch;
use crate::threads::{self, Divided};
use crate::{DType, Strided};
use std::ops::Range;
use tile::{Matrix, Product};

pub use plain::plain_matmul;

/// What the product is added to.
#[derive(Clone, Copy, Default)]
pub enum Addend<T> {
    #[default]
    Nothing,
    /// One value for each column.
    Bias(T),
    /// What the output already holds.
    Output,
}

/// `out = activation(a · b + addend)`. Operands are `[batch..., rows, depth]` and
/// `[batch..., depth, columns]`, each in f32, bf16 or f16; the output is contiguous.
#[derive(Clone, Copy)]
pub struct Matmul<'a> {
    pub a: Strided<'a>,
    pub b: Strided<'a>,
    pub addend: Addend<&'a [f32]>,
    pub activation: Option<Op>,
}

/// The most of the inner dimension that is summed in one go. It alone decides the rounding.
const MAX_DEPTH: usize = 384;
/// The size of B's packed block, in elements: half of a small second-level cache.
const B_BLOCK: usize = 48 * 1024;
/// How many rows of A are packed at a time: a multiple of every tile's height.
const A_ROWS: usize = 48;
/// Multiply-adds that are worth waking another thread for.
const WORK_PER_THREAD: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Sizes {
    batches: usize,
    rows: usize,
    depth: usize,
    columns: usize,
}

impl Sizes {
    fn of(a: &Strided, b: &Strided, out_len: usize) -> Self {
        let dims = a.shape.len() - 2;
        assert!(a.shape[..dims] == b.shape[..b.shape.len() - 2] && a.shape[dims + 1] == b.shape[dims]);
        let batches = a.shape[..dims].iter().product();
        let sizes = Self { batches, rows: a.shape[dims], depth: b.shape[dims], columns: b.shape[dims + 1] };
        assert!(sizes.depth > 0 && out_len > 0 && out_len == batches * sizes.rows * sizes.columns);
        sizes
    }
}

fn matrix<T>(view: &Strided, batch: usize) -> Matrix<T> {
    let dims = view.shape.len() - 2;
    let start = view.start.cast::<T>().wrapping_add(view.batch_offset(dims, batch));
    Matrix { start, row_stride: view.strides[dims], column_stride: view.strides[dims + 1] }
}

/// The `index`th of `parts` near-equal ranges of `0..len`, cut at multiples of `unit`.
fn part(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| (len.div_ceil(unit) * index / parts * unit).min(len);
    edge(index)..edge(index + 1)
}

impl Matmul<'_> {
    /// No size may be 0.
    pub fn run(self, out: &mut [f32]) {
        assert!(self.a.dtype.compute() == DType::F32 && self.b.dtype.compute() == DType::F32);
        let sizes = Sizes::of(&self.a, &self.b, out.len());
        assert!(!matches!(self.addend, Addend::Bias(bias) if bias.len() != sizes.columns));
        dispatch!(A => self.run_on::<A>(sizes, out));
    }

    fn run_on<A: Arch>(self, sizes: Sizes, out: &mut [f32]) {
        let (row_parts, column_parts, threads) = split::<A>(sizes, self.packs_a());
        let out = Divided::new(out);
        let task = |task: usize| {
            let (batch, cell) = (task / (row_parts * column_parts), task % (row_parts * column_parts));
            let rows = part(sizes.rows, A::TILE_ROWS, row_parts, cell / column_parts);
            let columns = part(sizes.columns, A::TILE_COLUMNS, column_parts, cell % column_parts);
            let out = Matrix::rows(out.address(batch * sizes.rows * sizes.columns), sizes.columns);
            // SAFETY: the ranges lie inside the checked sizes, and no other task has this cell.
            unsafe { self.cell::<A>(batch, rows, sizes.depth, columns, out) }
        };
        let tasks = sizes.batches * row_parts * column_parts;
        if threads > 1 { threads::run(tasks, &task) } else { (0..tasks).for_each(task) }
    }

    fn packs_a(&self) -> bool {
        self.a.dtype != DType::F32 || self.a.strides.last() != Some(&1)
    }

    /// # Safety
    /// The batch, rows and columns must exist, and that part of `out` must be this task's alone.
    unsafe fn cell<A: Arch>(&self, batch: usize, rows: Range<usize>, depth: usize, columns: Range<usize>, out: Matrix) {
        let step = depth_step(depth);
        let a_len = if self.packs_a() { A_ROWS * step } else { 0 };
        with_scratch([columns.len().next_multiple_of(A::TILE_COLUMNS) * step, a_len], |[packed_b, packed_a]| {
            for first in (0..depth).step_by(step) {
                let span = first..depth.min(first + step);
                // SAFETY: the caller's promise.
                unsafe { pack_operand::<A, false>(&self.b, batch, span.clone(), columns.clone(), packed_b) };
                // Packed rows go a tile at a time; others a block at a time, for the activation.
                let stride = if self.packs_a() { A::TILE_ROWS } else { A_ROWS };
                for row in rows.clone().step_by(stride) {
                    let in_block = (row - rows.start) % A_ROWS;
                    let a = if self.packs_a() {
                        if in_block == 0 {
                            let block = row..rows.end.min(row + A_ROWS);
                            // SAFETY: the caller's promise.
                            unsafe { pack_operand::<A, true>(&self.a, batch, span.clone(), block, packed_a) };
                        }
                        Matrix::rows(packed_a[in_block * span.len()..].as_mut_ptr(), A::TILE_ROWS).transposed()
                    } else {
                        matrix(&self.a, batch).from(row, first)
                    };
                    let out = out.from(row, columns.start);
                    let addend = match self.addend {
                        Addend::Nothing if first == 0 => None,
                        Addend::Bias(bias) if first == 0 => {
                            Some(Matrix::rows(bias[columns.start..].as_ptr().cast_mut(), 0))
                        }
                        _ => Some(out),
                    };
                    let product = Product {
                        rows: stride.min(rows.end - row),
                        depth: span.len(),
                        columns: columns.len(),
                        a,
                        b: Matrix::rows(packed_b.as_mut_ptr(), A::TILE_COLUMNS),
                        b_panel_stride: span.len() * A::TILE_COLUMNS,
                        addend,
                        out,
                    };
                    // SAFETY: the caller's promise; packing padded B to whole tiles.
                    unsafe { product.run::<A>() };
                    if let Some(op) = self.activation.filter(|_| span.end == depth) {
                        for row in 0..product.rows {
                            // SAFETY: the product has just written this row.
                            apply_in_place(op, unsafe {
                                std::slice::from_raw_parts_mut(out.at(row, 0), columns.len())
                            });
                        }
                    }
                }
            }
        });
    }
}

fn depth_step(depth: usize) -> usize {
    depth.div_ceil(depth.div_ceil(MAX_DEPTH)).next_multiple_of(16).min(depth)
}

/// Packs a span of the inner dimension, for some rows of A or some columns of B.
///
/// # Safety
/// The batch and both ranges must exist in `view`.
#[inline(never)]
unsafe fn pack_operand<A: Arch, const IS_A: bool>(
    view: &Strided,
    batch: usize,
    span: Range<usize>,
    outer: Range<usize>,
    to: &mut [f32],
) {
    macro_rules! pack_as {
        ($T:ty) => {{
            let from = matrix::<$T>(view, batch);
            let from = if IS_A { from.transposed() } else { from }.from(span.start, outer.start);
            // SAFETY: the caller's promise.
            vectorized!(A, unsafe {
                pack::pack::<A, $T>(
                    from,
                    span.len(),
                    outer.len(),
                    if IS_A { A::TILE_ROWS } else { A::TILE_COLUMNS },
                    to,
                )
            })
        }};
    }
    match view.dtype {
        DType::BF16 => pack_as!(half::bf16),
        DType::F16 => pack_as!(half::f16),
        _ => pack_as!(f32),
    }
}

/// Cuts one product into (row parts, column parts) so that B's block fits in cache and the last
/// thread finishes soonest, counting the packing that each cut repeats. Also the threads to use.
fn split<A: Arch>(sizes: Sizes, packs_a: bool) -> (usize, usize, usize) {
    let Sizes { batches, rows, depth, columns } = sizes;
    let (strips, panels) = (rows.div_ceil(A::TILE_ROWS), columns.div_ceil(A::TILE_COLUMNS));
    let fewest = panels.div_ceil((B_BLOCK / (depth_step(depth) * A::TILE_COLUMNS)).max(1));
    let work = (batches * rows * columns).saturating_mul(depth);
    let threads = threads::count().min(work / WORK_PER_THREAD).max(1);
    if threads == 1 {
        return (1, fewest, 1);
    }
    // In multiply-adds, for each step of the inner dimension.
    let (pack_b, read_a) = (A::LANES, if packs_a { A::LANES } else { A::LANES / 2 });
    let finish = |&(row_parts, column_parts): &(usize, usize)| {
        let height = strips.div_ceil(row_parts) * A::TILE_ROWS;
        let width = panels.div_ceil(column_parts) * A::TILE_COLUMNS;
        (batches * row_parts * column_parts).div_ceil(threads) * (height * width + width * pack_b + height * read_a)
    };
    let cuts = (1..=threads.min(strips)).flat_map(|row_parts| {
        (fewest..=panels.min(fewest + threads.div_ceil(row_parts))).map(move |column_parts| (row_parts, column_parts))
    });
    let (row_parts, column_parts) = cuts.min_by_key(finish).unwrap_or((1, fewest));
    (row_parts, column_parts, threads)
}
