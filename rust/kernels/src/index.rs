//! Gathering slices by index, and adding them back. Arrays are contiguous, seen as
//! `[outer, positions, inner]`; the indices are already known to be in range.

use crate::threads::{Divided, GRAIN, for_parts, rows_per_task, run};

/// `out[o, i, :] = table[o, indices[i], :]`.
pub fn gather<T: Copy + Send + Sync>(table: &[T], positions: usize, inner: usize, indices: &[usize], out: &mut [T]) {
    let rows = rows_per_task(inner);
    for_parts([(out, rows * inner)], |task, [out]| {
        let (mut outer, mut i) = (task * rows / indices.len(), task * rows % indices.len());
        for slice in out.chunks_exact_mut(inner) {
            slice.copy_from_slice(&table[(outer * positions + indices[i]) * inner..][..inner]);
            i += 1;
            if i == indices.len() {
                (outer, i) = (outer + 1, 0);
            }
        }
    });
}

/// `table[o, indices[i], :] += source[o, i, :]`, or without `add` a plain `=`. Repeated indices apply
/// in order, because tasks divide the columns and not the indices.
pub fn scatter<T>(add: bool, table: &mut [T], positions: usize, inner: usize, indices: &[usize], source: &[T])
where
    T: Copy + Send + Sync + std::ops::AddAssign,
{
    if source.is_empty() {
        return;
    }
    assert!(indices.iter().all(|&index| index < positions));
    let width = (GRAIN / indices.len()).max(64).next_multiple_of(16);
    let (bands, outers) = (inner.div_ceil(width), source.len() / (indices.len() * inner));
    let table = Divided::new(table);
    run(outers * bands, &|task| {
        let (outer, first) = (task / bands, task % bands * width);
        let len = width.min(inner - first);
        for (i, index) in indices.iter().enumerate() {
            // SAFETY: only this task has these columns of this outer position.
            let row = unsafe { table.part((outer * positions + index) * inner + first, len) };
            let addend = &source[(outer * indices.len() + i) * inner + first..][..len];
            match add {
                true => row.iter_mut().zip(addend).for_each(|(total, &value)| *total += value),
                false => row.copy_from_slice(addend),
            }
        }
    });
}
