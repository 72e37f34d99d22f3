//! The product as three plain loops, for the types that have no tuned kernel.

use super::{Sizes, matrix};
use crate::threads::{for_parts, rows_per_task};
use crate::{Element, Strided};

/// Adds `a · b` to the contiguous `out`, with `mul_add(a, b, sum)` as the arithmetic.
pub fn plain_matmul<T: Element>(a: Strided, b: Strided, out: &mut [T], mul_add: impl Fn(T, T, T) -> T + Sync) {
    assert!(a.dtype == T::DTYPE && b.dtype == T::DTYPE);
    let Sizes { rows, depth, columns, .. } = Sizes::of(&a, &b, out.len());
    let step = rows_per_task(depth * columns);
    let operands = [a, b];
    for_parts([(out, step * columns)], |task, [out]| {
        for (row, sums) in (task * step..).zip(out.chunks_exact_mut(columns)) {
            let [a, b] = operands.each_ref().map(|operand| matrix::<T>(operand, row / rows));
            for k in 0..depth {
                for (column, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the positions lie inside the checked sizes.
                    *sum = unsafe { mul_add(a.at(row % rows, k).read(), b.at(k, column).read(), *sum) };
                }
            }
        }
    });
}
