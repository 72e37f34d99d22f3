//! The general product, a cache block at a time.
//!
//! A block of B is packed to sit in the second-level cache, and strips of A run across it. A is
//! read where it lies when its rows are contiguous f32, so the usual activations are never copied.
//! Otherwise a thread packs its band of A once, for all the blocks of B.

use super::pairs;
use super::schedule::{CHUNK_ROWS, Chunk, Costs, Schedule, Sizes, depth_step, ranges};
use super::tile::{ByColumns, ByRows, Panels, Product};
use super::{Addend, Matmul, Quantised};
use crate::matrix::{Matrix, with_stored};
use crate::pack::{copy, pack};
use crate::scratch::with_scratch;
use crate::simd::Arch;
use crate::threads::{self, Divided};
use crate::{DType, Strided};
use std::ops::Range;

/// How an operand reaches the tile.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    InPlace,
    /// Copied with its rows still contiguous.
    Rows,
    Panels,
}

/// The forms that B may have.
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Strided(Strided<'a>),
    /// From [`pack_all`].
    Packed(&'a [f32]),
    Quantised(Quantised<'a>),
}

pub(super) struct Blocked<'a> {
    product: Matmul<'a, Right<'a>>,
    sizes: Sizes,
    a_route: Route,
    b_route: Route,
    /// Whether packed rows of A are kept for the band's other cells.
    keeps_a: bool,
    out: Divided<'a, f32>,
}

/// What a thread keeps from chunk to chunk.
struct Workspace<'a> {
    a: &'a mut [f32],
    /// For each [`CHUNK_ROWS`] of the band, whether `a` holds them.
    has_a: Vec<bool>,
    b: &'a mut [f32],
}

impl<'a> Blocked<'a> {
    pub fn run<A: Arch>(product: Matmul<'a, Right<'a>>, sizes: Sizes, out: &'a mut [f32]) {
        let a = Matrix::<f32>::of(&product.a, 0);
        let is_plain = |view: &Strided| view.dtype == DType::F32 && !A::PAIRS;
        // Lines so close together are nearly as good as panels.
        let is_compact = |stride: usize| stride <= 2 * A::TILE_COLUMNS;
        let a_route = match () {
            _ if a.column_stride == 1 && is_plain(&product.a) => Route::InPlace,
            _ if a.column_stride == 1 => Route::Rows,
            _ if a.row_stride == 1 && is_plain(&product.a) && is_compact(a.column_stride) => Route::InPlace,
            _ => Route::Panels,
        };
        // A few strips cannot repay packing a small B. A large one is slow to read a column at a time.
        let is_brief = |b: Matrix| match is_compact(b.row_stride) {
            true => sizes.rows <= 256,
            false => sizes.rows <= 32 && sizes.depth * sizes.columns <= 1 << 15,
        };
        let leaves = |b: Matrix| b.column_stride == 1 && sizes.columns.is_multiple_of(A::LANES) && is_brief(b);
        let b_route = match product.b {
            Right::Strided(b) if is_plain(&b) && leaves(Matrix::of(&b, 0)) => Route::InPlace,
            Right::Packed(_) => Route::InPlace,
            _ => Route::Panels,
        };
        let packing = |route: Route| if route == Route::InPlace { 0 } else { A::LANES };
        let costs = Costs { packing_a: packing(a_route), reading_a: A::LANES / 2, b: A::LANES / 2 + packing(b_route) };
        let schedule = Schedule::new::<A>(sizes, costs);
        let keeps_a = a_route != Route::InPlace && schedule.blocks > 1;
        let a_rows = if keeps_a { schedule.height.next_multiple_of(CHUNK_ROWS) } else { CHUNK_ROWS };
        let len = |route: Route, len: usize| if route == Route::InPlace { 0 } else { len * schedule.step };
        let blocked = Self { product, sizes, a_route, b_route, keeps_a, out: Divided::new(out) };
        schedule.run::<A>(|chunks| {
            with_scratch([len(a_route, a_rows), len(b_route, schedule.width)], |[a, b]| {
                let mut workspace = Workspace { a, has_a: Vec::new(), b };
                // SAFETY: each chunk lies inside the checked sizes, and has its part of the result to itself.
                chunks.for_each(|chunk| unsafe { blocked.chunk::<A>(&chunk, &mut workspace) });
            });
        });
    }

    /// # Safety
    /// The chunk must exist, and its part of the result must be this task's alone.
    unsafe fn chunk<A: Arch>(&self, chunk: &Chunk, workspace: &mut Workspace) {
        let Chunk { batch, span, columns, .. } = chunk;
        let depth = if A::PAIRS { span.len().div_ceil(2) } else { span.len() };
        // SAFETY: the caller's promise.
        let b = unsafe { self.prepare_b::<A>(chunk, depth, workspace) };
        if self.keeps_a && !chunk.same_band {
            workspace.has_a = vec![false; chunk.band.len().div_ceil(CHUNK_ROWS)];
        }
        let out = self.out.address(batch * self.sizes.rows * self.sizes.columns + columns.start);
        for rows in ranges(&chunk.rows, CHUNK_ROWS) {
            let out = Matrix::rows(out, self.sizes.columns).from(rows.start, 0);
            let addend = match self.product.addend {
                Addend::Nothing if span.start == 0 => None,
                Addend::Bias(bias) if span.start == 0 => {
                    Some(Matrix::rows(bias[columns.start..].as_ptr().cast_mut(), 0))
                }
                _ => Some(out),
            };
            // SAFETY: the caller's promise; packing padded B to whole tiles.
            unsafe {
                let a = self.prepare_a::<A>(chunk, &rows, workspace);
                let block = Product { rows: rows.len(), depth, columns: columns.len(), a, b, addend, out };
                self.multiply::<A>(block);
                if span.end == self.sizes.depth {
                    self.product.activate(out, rows.len(), columns.len());
                }
            }
        }
    }

    /// # Safety
    /// The chunk must exist.
    unsafe fn prepare_b<A: Arch>(&self, chunk: &Chunk, depth: usize, workspace: &mut Workspace) -> Panels {
        let Chunk { batch, span, columns, .. } = chunk;
        match &self.product.b {
            Right::Packed(packed) => {
                let start = span.start * self.sizes.columns.next_multiple_of(A::TILE_COLUMNS) + columns.start * depth;
                return Panels::packed::<A>(packed[start..].as_ptr(), depth);
            }
            Right::Strided(b) if self.b_route == Route::InPlace => {
                return Panels::in_place::<A>(Matrix::of(b, *batch).from(span.start, columns.start));
            }
            _ if chunk.same_b => {}
            // SAFETY: the caller's promise.
            Right::Strided(b) => unsafe { pack_panels::<A, false>(b, *batch, span, columns, workspace.b) },
            Right::Quantised(b) => b.pack::<A>(span, columns, workspace.b),
        }
        Panels::packed::<A>(workspace.b.as_ptr(), depth)
    }

    /// Up to [`CHUNK_ROWS`] rows for the tile.
    ///
    /// # Safety
    /// The chunk must exist, and have the rows.
    unsafe fn prepare_a<A: Arch>(&self, chunk: &Chunk, rows: &Range<usize>, workspace: &mut Workspace) -> Matrix {
        let (Chunk { batch, span, .. }, a) = (chunk, &self.product.a);
        if self.a_route == Route::InPlace {
            return Matrix::of(a, *batch).from(rows.start, span.start);
        }
        let place = if self.keeps_a { (rows.start - chunk.band.start) / CHUNK_ROWS } else { 0 };
        let to = &mut workspace.a[place * CHUNK_ROWS * span.len()..];
        if !self.keeps_a || !std::mem::replace(&mut workspace.has_a[place], true) {
            // SAFETY: the caller's promise, and the buffer has room for the rows.
            unsafe {
                match self.a_route {
                    Route::Panels => pack_panels::<A, true>(a, *batch, span, rows, to),
                    _ => pack_rows::<A>(a, *batch, span, rows, to),
                }
            }
        }
        match self.a_route {
            Route::Panels => Matrix::rows(to.as_mut_ptr(), A::TILE_ROWS).transposed(),
            _ => Matrix::rows(to.as_mut_ptr(), if A::PAIRS { span.len().div_ceil(2) } else { span.len() }),
        }
    }

    /// # Safety
    /// As [`Product::run`], for an `a` from [`Self::prepare_a`].
    unsafe fn multiply<A: Arch>(&self, block: Product<Matrix>) {
        let Product { depth, columns, a, b, .. } = block;
        let height = if self.a_route == Route::Panels { A::TILE_ROWS } else { block.rows };
        for rows in ranges(&(0..block.rows), height) {
            let a = Matrix { start: a.start.wrapping_add(rows.start * depth), ..a };
            let (addend, out) = (block.addend.map(|addend| addend.from(rows.start, 0)), block.out.from(rows.start, 0));
            let rows = rows.len();
            // SAFETY: the caller's promise.
            unsafe {
                match a.column_stride {
                    1 => Product { rows, depth, columns, a: ByRows(a), b, addend, out }.run::<A>(),
                    _ => Product { rows, depth, columns, a: ByColumns(a), b, addend, out }.run::<A>(),
                }
            }
        }
    }
}

/// Packs all of a matrix B, step after step.
pub(super) fn pack_all<A: Arch>(b: &Strided, to: &mut [f32]) {
    let &[depth, columns] = b.shape else { panic!("only one matrix can be packed") };
    let (width, to) = (columns.next_multiple_of(A::TILE_COLUMNS), Divided::new(to));
    let step = depth_step(depth, columns);
    threads::for_ranges(columns, 4 * A::TILE_COLUMNS, |columns| {
        for span in ranges(&(0..depth), step) {
            let len = columns.len().next_multiple_of(A::TILE_COLUMNS) * span.len();
            // SAFETY: the ranges exist, and these panels are this task's alone.
            unsafe {
                let panels = to.part(span.start * width + columns.start * span.len(), len);
                pack_panels::<A, false>(b, 0, &span, &columns, panels);
            }
        }
    });
}

/// Widens a span of some rows of A, whose rows are contiguous.
///
/// # Safety
/// The batch and both ranges must exist in `a`.
unsafe fn pack_rows<A: Arch>(a: &Strided, batch: usize, span: &Range<usize>, rows: &Range<usize>, to: &mut [f32]) {
    let to = &mut to[..rows.len() * span.len()];
    // SAFETY: the caller's promise, and the slice taken above.
    with_stored!(a.dtype, T => vectorized!(A, unsafe {
        let from = Matrix::<T>::of(a, batch).from(rows.start, span.start);
        match A::PAIRS {
            true => pairs::from_rows(from, rows.len(), span.len(), to),
            false => copy::<A, T>(from, rows.len(), span.len(), Matrix::rows(to.as_mut_ptr(), span.len())),
        }
    }));
}

/// Packs a span of the inner dimension, for some rows of A or some columns of B.
///
/// # Safety
/// The batch and both ranges must exist in `view`.
#[inline(never)]
unsafe fn pack_panels<A: Arch, const IS_A: bool>(
    view: &Strided,
    batch: usize,
    span: &Range<usize>,
    outer: &Range<usize>,
    to: &mut [f32],
) {
    with_stored!(view.dtype, T => vectorized!(A, {
        let (from, width) = (Matrix::<T>::of(view, batch), if IS_A { A::TILE_ROWS } else { A::TILE_COLUMNS });
        let from = if IS_A { from.transposed() } else { from }.from(span.start, outer.start);
        // SAFETY: the caller's promise.
        unsafe { pack::<A, T>(from, span.len(), outer.len(), width, to) };
        if A::PAIRS {
            pairs::merge_rows(to, outer.len().div_ceil(width), span.len(), width);
        }
    }));
}
