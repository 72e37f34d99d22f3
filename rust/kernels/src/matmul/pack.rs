//! Copying blocks into the order in which the tile reads them, widening narrow floats on the way.

use super::tile::Matrix;
use crate::Element;
use crate::simd::{Arch, MAX_LANES, Vector};

/// Copies `rows` by `columns` of `from` into panels of `width` columns, each row-major and
/// contiguous, with zeros after the last column.
///
/// # Safety
/// `from` must be valid at that size.
#[inline(always)]
pub(crate) unsafe fn pack<A: Arch, T: Element>(
    from: Matrix<T>,
    rows: usize,
    columns: usize,
    width: usize,
    to: &mut [f32],
) {
    let to = to[..rows * columns.next_multiple_of(width)].as_mut_ptr();
    let panel = |index: usize| Matrix::rows(to.wrapping_add(index * rows * width), width);
    let (whole, rest) = (columns / width, columns % width);
    // SAFETY: reads stay inside `rows` by `columns`, and writes inside the slice taken above.
    unsafe {
        if from.column_stride == 1 {
            // Whole source rows at a time, which is the order that the prefetcher likes.
            for row in 0..rows {
                for index in 0..whole {
                    let source = std::slice::from_raw_parts(from.at(row, index * width), width);
                    let target = std::slice::from_raw_parts_mut(panel(index).at(row, 0), width);
                    for (target, source) in target.iter_mut().zip(source) {
                        *target = source.cast();
                    }
                }
            }
        } else {
            for index in 0..whole {
                copy::<A, T>(from.from(0, index * width), rows, width, panel(index));
            }
        }
        if rest > 0 {
            panel(whole).start.write_bytes(0, rows * width);
            copy::<A, T>(from.from(0, whole * width), rows, rest, panel(whole));
        }
    }
}

/// Copies `rows` by `columns` of `from` into `to`, whose column stride is 1.
///
/// # Safety
/// Both must be valid at that size, and must not overlap.
#[inline(always)]
pub(crate) unsafe fn copy<A: Arch, T: Element>(from: Matrix<T>, rows: usize, columns: usize, to: Matrix) {
    let (mut square_rows, mut square_columns) = (0, 0);
    if from.row_stride == 1 && from.column_stride != 1 {
        (square_rows, square_columns) = (rows - rows % A::LANES, columns - columns % A::LANES);
    }
    for column in (0..square_columns).step_by(A::LANES) {
        for row in (0..square_rows).step_by(A::LANES) {
            // SAFETY: the square lies inside both matrices.
            unsafe { transpose_square::<A, T>(from.from(row, column), to.from(row, column)) }
        }
    }
    for row in if square_columns == columns { square_rows } else { 0 }..rows {
        let first = if row < square_rows { square_columns } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            let (source, target) = (from.at(row, 0), to.at(row, 0));
            match from.column_stride {
                1 => (first..columns).for_each(|i| target.add(i).write(source.add(i).read().cast())),
                stride => (first..columns).for_each(|i| target.add(i).write(source.add(i * stride).read().cast())),
            }
        }
    }
}

/// # Safety
/// Both must be valid for `LANES` rows and columns, and `from`'s row stride must be 1.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn transpose_square<A: Arch, T: Element>(from: Matrix<T>, to: Matrix) {
    let mut lines = [Vector::<A>::zero(); MAX_LANES];
    for i in 0..A::LANES {
        let mut widened = [0.0; MAX_LANES];
        for lane in 0..A::LANES {
            // SAFETY: the caller's promise.
            widened[lane] = unsafe { from.at(0, i).add(lane).read() }.cast();
        }
        lines[i] = Vector::load(&widened);
    }
    // A perfect shuffle, repeated once for each bit of the lane number, is a transpose.
    for _ in 0..A::LANES.ilog2() {
        let before = lines;
        for i in 0..A::LANES / 2 {
            (lines[2 * i], lines[2 * i + 1]) = before[i].interleave(before[i + A::LANES / 2]);
        }
    }
    for i in 0..A::LANES {
        // SAFETY: the caller's promise.
        unsafe { lines[i].write(to.at(i, 0)) }
    }
}
