//! Running sums and sorting, along contiguous rows.

use crate::threads::{for_parts, rows_per_task};
use std::cmp::Ordering;

/// Replaces each value with the total up to it, or with `reverse` from it on.
pub fn running_total<T: Copy + Send>(values: &mut [T], width: usize, reverse: bool, add: impl Fn(T, T) -> T + Sync) {
    for_parts([(values, rows_per_task(width) * width)], |_, [rows]| {
        for row in rows.chunks_exact_mut(width) {
            match reverse {
                true => (1..width).rev().for_each(|i| row[i - 1] = add(row[i], row[i - 1])),
                false => (1..width).for_each(|i| row[i] = add(row[i - 1], row[i])),
            }
        }
    });
}

/// Writes the positions that sort each row. Equal values keep their order, and NaN counts as largest.
pub fn argsort<T: Copy + PartialOrd + Sync>(values: &[T], width: usize, descending: bool, out: &mut [i64]) {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let ascending = |a: T, b: T| -> Ordering { a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))) };
    let step = rows_per_task(width) * width;
    for_parts([(out, step)], |task, [out]| {
        let mut pairs = Vec::with_capacity(width);
        for (positions, row) in out.chunks_exact_mut(width).zip(values[task * step..].chunks_exact(width)) {
            pairs.extend(row.iter().copied().zip(0_i64..));
            pairs.sort_by(|a, b| if descending { ascending(b.0, a.0) } else { ascending(a.0, b.0) });
            positions.iter_mut().zip(pairs.drain(..)).for_each(|(position, pair)| *position = pair.1);
        }
    });
}
