//! Adam, SGD and the global norm, over lists of arrays, in f32.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, shader};
use crate::array::Array;
use crate::{DType, Device, Result};
use smallvec::SmallVec;
use tapegrad_kernels::optim::{self as kernel, Update};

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

fn any_overlap(slots: &[Slot]) -> bool {
    let mut extents: Vec<_> = slots.iter().flat_map(|slot| slot.arrays.iter().map(Array::extent)).collect();
    extents.retain(|(_, bytes)| !bytes.is_empty());
    extents.sort_unstable_by_key(|(space, bytes)| (*space, bytes.start));
    extents.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1.start < pair[0].1.end)
}

pub(crate) fn step(slots: Vec<Slot>) -> Result<()> {
    slots.iter().flat_map(|slot| &slot.arrays[1..]).for_each(Array::mark_written);
    let separate = !any_overlap(&slots);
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
    let rows: Vec<_> =
        slots.iter().map(|slot| Slot { arrays: slot.arrays.iter().map(Array::flat).collect(), ..*slot }).collect();
    let mut on_cpu = Vec::new();
    for Slot { update, arrays } in &rows {
        if arrays[0].device() != Device::Cpu {
            step_on_gpu(update, arrays)?;
            continue;
        }
        // SAFETY: no two of the arrays overlap.
        let [weights, mean, square] =
            [1, 2, 3].map(|i| arrays.get(i).map(|array| unsafe { array.shared_values_mut() }).unwrap_or_default());
        on_cpu.push(kernel::Slot { update: *update, weights, grad: arrays[0].values(), mean, square });
    }
    kernel::step(on_cpu);
    Ok(())
}

fn step_on_gpu(update: &Update, arrays: &[Array]) -> Result<()> {
    static SHADER: Shader = shader!("optim");
    // Small enough for each array to take one binding on any adapter.
    const PIECE: usize = 1 << 24;
    let len = arrays[0].numel();
    for first in (0..len).step_by(PIECE) {
        let pieces: SmallVec<[_; 4]> =
            arrays.iter().map(|array| array.narrow(0, first..len.min(first + PIECE))).collect();
        let mut launch = Launch::new(&SHADER, "update");
        launch
            .status(true)
            .flag("NESTEROV", update.nesterov)
            .f32("grad_sign", update.grad_sign)
            .f32("penalty", update.penalty);
        launch.f32("decay", update.decay).f32("step_size", update.step_size).f32("mean_rate", update.mean_rate);
        launch.f32("retention", update.retention).f32("square_rate", update.square_rate).f32("eps", update.eps);
        launch.f32("root_correction", update.root_correction).float("grad", Access::Read(&pieces[0]));
        for (i, name) in (1..).zip(["weights", "mean", "square"]) {
            launch.float(name, pieces.get(i).map_or(Access::Absent, Access::Write));
        }
        launch.run_each(pieces[0].numel())?;
    }
    Ok(())
}

/// The Euclidean norm of all the arrays together, as a zero-dimensional f32 array on their device.
pub(crate) fn global_norm(arrays: &[Array], device: Device) -> Result<Array> {
    let row = |array: &Array| {
        Ok(if array.layout().is_dense() { array.cast(DType::F32)? } else { array.packed(DType::F32)? }.flat())
    };
    let mut rows = arrays.iter().map(row).collect::<Result<Vec<_>>>()?;
    if device == Device::Cpu {
        let slices: Vec<_> = rows.iter().map(Array::values).collect();
        return Array::from_slice(&[kernel::global_norm(&slices) as f32], &[]);
    }
    loop {
        let norms = piece_norms(&rows, device)?;
        match norms.numel() {
            0 => return Array::full(&[], 0.0, DType::F32, device),
            1 => return norms.reshape(&[]),
            _ => rows = vec![norms],
        }
    }
}

fn piece_norms(rows: &[Array], device: Device) -> Result<Array> {
    static SHADER: Shader = shader!("workgroup", "global_norm");
    const PIECE: usize = 16_384;
    let norms = Array::empty(&[rows.iter().map(|row| row.numel().div_ceil(PIECE)).sum()], DType::F32, device)?;
    let mut done = 0;
    for row in rows {
        let pieces = row.numel().div_ceil(PIECE);
        let out = norms.narrow(0, done..done + pieces);
        let mut launch = Launch::new(&SHADER, "piece_norms");
        launch.constant("THREADS", 256).constant("PIECE", PIECE).count("len", row.numel());
        launch.float("input", Access::Read(row)).float("out", Access::Write(&out)).run(pieces, PIECE * ELEMENT_COST)?;
        done += pieces;
    }
    Ok(norms)
}
