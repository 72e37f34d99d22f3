//! The register tile, and products of blocks that already lie in cache.

use crate::simd::{Arch, MAX_LANES, Vector};

/// A matrix of `T` at any strides, counted in elements.
pub(crate) struct Matrix<T = f32> {
    pub start: *mut T,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<T> Clone for Matrix<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Matrix<T> {}

impl<T> Matrix<T> {
    #[inline(always)]
    pub fn rows(start: *mut T, row_stride: usize) -> Self {
        Self { start, row_stride, column_stride: 1 }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    /// The part from this row and column on.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }
}

/// `out = a · b + addend`, for `a` of `rows` by `depth` and `b` of `depth` by `columns`.
/// Only `a` may have a column stride other than 1.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub a: Matrix,
    pub b: Matrix,
    /// The distance from one tile's width of `b` to the next.
    pub b_panel_stride: usize,
    /// `out` itself accumulates, and a row stride of 0 adds a bias.
    pub addend: Option<Matrix>,
    pub out: Matrix,
}

impl Product {
    /// # Safety
    /// All four matrices must be valid at their sizes, and `b`'s rows readable up to the next
    /// whole vector.
    pub unsafe fn run<A: Arch>(&self) {
        let mut row = 0;
        while row < self.rows {
            let left = self.rows - row;
            // Two middling tiles beat a full one and a sliver, which would wait on its own latency.
            let rows =
                if left > A::TILE_ROWS && left < 2 * A::TILE_ROWS { left.div_ceil(2) } else { left.min(A::TILE_ROWS) };
            // SAFETY: the caller's promise, and these rows exist.
            unsafe {
                match rows {
                    1 => self.strip::<A, 1>(row),
                    2 => self.strip::<A, 2>(row),
                    3 => self.strip::<A, 3>(row),
                    4 => self.strip::<A, 4>(row),
                    5 if const { A::TILE_ROWS >= 5 } => self.strip::<A, 5>(row),
                    6 if const { A::TILE_ROWS >= 6 } => self.strip::<A, 6>(row),
                    7 if const { A::TILE_ROWS >= 7 } => self.strip::<A, 7>(row),
                    8 if const { A::TILE_ROWS >= 8 } => self.strip::<A, 8>(row),
                    _ => unreachable!(),
                }
            }
            row += rows;
        }
    }

    /// # Safety
    /// As [`Self::run`], and rows `row..row + ROWS` must exist.
    #[inline(never)]
    unsafe fn strip<A: Arch, const ROWS: usize>(&self, row: usize) {
        vectorized!(A, {
            let mut b = self.b;
            for column in (0..self.columns).step_by(A::TILE_COLUMNS) {
                let width = A::TILE_COLUMNS.min(self.columns - column);
                // SAFETY: the caller's promise, and these columns exist.
                unsafe {
                    match width.div_ceil(A::LANES) {
                        1 => self.tile::<A, ROWS, 1>(row, column, width, b),
                        3 if const { A::TILE_VECTORS == 3 } => self.tile::<A, ROWS, 3>(row, column, width, b),
                        _ => self.tile::<A, ROWS, 2>(row, column, width, b),
                    }
                }
                b.start = b.start.wrapping_add(self.b_panel_stride);
            }
        });
    }

    /// # Safety
    /// As [`Self::strip`], and `width` columns from `column` must exist and start at `b`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<A: Arch, const ROWS: usize, const VECTORS: usize>(
        &self,
        row: usize,
        column: usize,
        width: usize,
        b: Matrix,
    ) {
        let (mut a, mut b) = (self.a.from(row, 0), b);
        let mut sums = [[Vector::<A>::zero(); VECTORS]; ROWS];
        for _ in 0..self.depth {
            let mut b_row = [Vector::<A>::zero(); VECTORS];
            for v in 0..VECTORS {
                // SAFETY: the caller's promise about `b`.
                b_row[v] = unsafe { Vector::read(b.start.add(v * A::LANES)) };
            }
            for r in 0..ROWS {
                // SAFETY: the caller's promise about `a`.
                let value = Vector::splat(unsafe { a.at(r, 0).read() });
                for v in 0..VECTORS {
                    sums[r][v] = value.mul_add(b_row[v], sums[r][v]);
                }
            }
            (a, b) = (a.from(0, 1), b.from(1, 0));
        }

        let (out, addend) = (self.out.from(row, column), self.addend.map(|addend| addend.from(row, column)));
        if width == VECTORS * A::LANES {
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    // SAFETY: the caller's promise, and the tile is whole.
                    unsafe {
                        if let Some(addend) = addend {
                            sums[r][v] += Vector::read(addend.at(r, 0).add(v * A::LANES));
                        }
                        sums[r][v].write(out.at(r, 0).add(v * A::LANES));
                    }
                }
            }
            return;
        }
        let mut spilled = [[0.0; 3 * MAX_LANES]; ROWS];
        for r in 0..ROWS {
            for v in 0..VECTORS {
                sums[r][v].store(&mut spilled[r][v * A::LANES..]);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { store_ragged(&spilled, width, addend, out) }
    }
}

/// # Safety
/// `out` and `addend` must be valid for as many rows as `sums` has, and `width` columns.
#[inline(never)]
unsafe fn store_ragged(sums: &[[f32; 3 * MAX_LANES]], width: usize, addend: Option<Matrix>, out: Matrix) {
    for (row, sums) in sums.iter().enumerate() {
        for (column, &sum) in sums[..width].iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { out.at(row, column).write(addend.map_or(sum, |addend| sum + addend.at(row, column).read())) }
        }
    }
}
