//! Adam, SGD and the global norm, over lists of arrays, in f32.

mod gpu;

use super::pointwise::{Input, apply};
use crate::array::{Array, hold};
use crate::{DType, Device, Result};
use smallvec::SmallVec;
use tapegrad_kernels::optim::{self as kernel, Update};
use tapegrad_kernels::pointwise::Op;

pub(crate) use gpu::words_of;

/// A parameter's step. The arrays have one shape and device.
pub(crate) struct Slot {
    pub update: Update,
    /// The gradient, then what is written: the weights and as many moments as the optimizer has.
    pub arrays: SmallVec<[Array; 4]>,
}

impl Slot {
    fn is_flat(&self) -> bool {
        let layout = self.arrays[0].layout();
        layout.is_dense()
            && self.arrays.iter().all(|array| array.dtype() == DType::F32 && array.layout().same_order(layout))
    }
}

pub(crate) fn any_overlap<'a>(arrays: impl Iterator<Item = &'a Array>) -> bool {
    let mut extents: Vec<_> = arrays.map(Array::extent).collect();
    extents.retain(|(_, bytes)| !bytes.is_empty());
    extents.sort_unstable_by_key(|(space, bytes)| (*space, bytes.start));
    extents.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1.start < pair[0].1.end)
}

pub(crate) fn step(slots: Vec<Slot>) -> Result<()> {
    slots.iter().flat_map(|slot| &slot.arrays[1..]).for_each(Array::mark_written);
    let _held = hold(slots.iter().map(|slot| &slot.arrays[0]), slots.iter().flat_map(|slot| &slot.arrays[1..]));
    let separate = !any_overlap(slots.iter().flat_map(|slot| &slot.arrays));
    let (flat, awkward): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| separate && slot.is_flat());
    step_flat(&flat)?;
    // Narrow, strided or overlapping arrays go through f32 copies, a parameter at a time.
    for Slot { update, arrays } in awkward {
        let copy = |array: &Array| array.copy_as(arrays[1].layout().dense_like(), DType::F32);
        let copies = [Slot { update, arrays: arrays.iter().map(copy).collect::<Result<_>>()? }];
        step_flat(&copies)?;
        arrays.iter().zip(&copies[0].arrays).skip(1).try_for_each(|(array, copy)| array.assign(copy))?;
    }
    Ok(())
}

/// Every slot is flat, and no two arrays overlap.
fn step_flat(slots: &[Slot]) -> Result<()> {
    let flat = slots.iter().map(|slot| Slot { arrays: slot.arrays.iter().map(Array::flat).collect(), ..*slot });
    let (rows, on_gpus): (Vec<_>, Vec<_>) = flat.partition(|slot| slot.arrays[0].device() == Device::Cpu);
    gpu::step(on_gpus)?;
    let mut on_cpu = Vec::new();
    for Slot { update, arrays } in &rows {
        // SAFETY: no two of the arrays overlap.
        let [weights, mean, square] =
            [1, 2, 3].map(|i| arrays.get(i).map(|array| unsafe { array.shared_values_mut() }).unwrap_or_default());
        on_cpu.push(kernel::Slot { update: *update, weights, grad: arrays[0].values(), mean, square });
    }
    kernel::step(on_cpu);
    Ok(())
}

/// Multiplies arrays of one GPU by `factor`, one element there, or without it fills them with zeros.
pub(crate) fn scale(arrays: Vec<Array>, factor: Option<&Array>) -> Result<()> {
    arrays.iter().for_each(Array::mark_written);
    let separate = !any_overlap(arrays.iter().chain(factor));
    let (dense, awkward): (Vec<_>, Vec<_>) = arrays.into_iter().partition(|each| separate && each.layout().is_dense());
    gpu::scale(dense.iter().map(Array::flat), factor)?;
    awkward.into_iter().try_for_each(|array| match factor {
        Some(factor) => apply(Op::Mul, &[&array, factor].map(Input::Array), DType::F32, &array),
        None => array.fill(0.into()),
    })
}

/// The Euclidean norm of all the arrays together, as a zero-dimensional f32 array on their device.
pub(crate) fn global_norm(arrays: &[Array], device: Device) -> Result<Array> {
    if device == Device::Meta {
        return Array::empty(&[], DType::F32, device);
    }
    let _held = hold(arrays, []);
    let row = |array: &Array| {
        Ok(if array.layout().is_dense() { array.cast(DType::F32)? } else { array.packed(DType::F32)? }.flat())
    };
    let mut rows = arrays.iter().map(row).collect::<Result<Vec<_>>>()?;
    if device == Device::Cpu {
        let slices: Vec<_> = rows.iter().map(Array::values).collect();
        return Array::from_slice(&[kernel::global_norm(&slices) as f32], &[]);
    }
    loop {
        let norms = gpu::piece_norms(rows, device)?;
        match norms.numel() {
            0 => return Array::full(&[], 0.0, DType::F32, device),
            1 => return norms.reshape(&[]),
            _ => rows = vec![norms],
        }
    }
}
