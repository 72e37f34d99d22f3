//! AdamW and the global norm, over lists of arrays, in f32.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, shader};
use crate::array::Array;
use crate::{DType, Device, Result};
use tapegrad_kernels::optim::{self as kernel, AdamWStep};

/// A parameter with its gradient and moments, all of one shape and on one device.
pub(crate) struct AdamWSlot {
    pub step: AdamWStep,
    /// The weights, the gradient, the mean and the mean square.
    pub arrays: [Array; 4],
}

impl AdamWSlot {
    fn is_flat(&self) -> bool {
        let layout = self.arrays[0].layout();
        layout.is_dense()
            && self.arrays.iter().all(|array| array.dtype() == DType::F32 && array.layout().same_order(layout))
    }
}

fn any_overlap(slots: &[AdamWSlot]) -> bool {
    let mut extents: Vec<_> = slots.iter().flat_map(|slot| slot.arrays.iter().map(Array::extent)).collect();
    extents.retain(|(_, bytes)| !bytes.is_empty());
    extents.sort_unstable_by_key(|(space, bytes)| (*space, bytes.start));
    extents.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1.start < pair[0].1.end)
}

pub(crate) fn adamw(slots: Vec<AdamWSlot>) -> Result<()> {
    let separate = !any_overlap(&slots);
    let (flat, awkward): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| separate && slot.is_flat());
    update_flat(&flat)?;
    // Narrow, strided or overlapping arrays go through f32 copies, a parameter at a time.
    for AdamWSlot { step, arrays } in awkward {
        let copy = |i: usize| arrays[i].copy_as(arrays[0].layout().dense_like(), DType::F32);
        let copies = [AdamWSlot { step, arrays: [copy(0)?, copy(1)?, copy(2)?, copy(3)?] }];
        update_flat(&copies)?;
        [0, 2, 3].into_iter().try_for_each(|i| arrays[i].assign(&copies[0].arrays[i]))?;
    }
    Ok(())
}

/// Every slot is flat, and no two arrays overlap.
fn update_flat(slots: &[AdamWSlot]) -> Result<()> {
    let rows: Vec<_> = slots.iter().map(|slot| (slot.step, slot.arrays.each_ref().map(Array::flat))).collect();
    let mut on_cpu = Vec::new();
    for (step, arrays) in &rows {
        let [weights, grad, mean, square] = arrays;
        if weights.device() != Device::Cpu {
            update_on_gpu(step, arrays)?;
            continue;
        }
        // SAFETY: no two of the arrays overlap.
        let [weights, mean, square] = [weights, mean, square].map(|array| unsafe { array.shared_values_mut() });
        on_cpu.push(kernel::AdamWSlot { step: *step, weights, grad: grad.values(), mean, square });
    }
    kernel::adamw(on_cpu);
    Ok(())
}

fn update_on_gpu(step: &AdamWStep, arrays: &[Array; 4]) -> Result<()> {
    static SHADER: Shader = shader!("adamw");
    // Small enough for each array to take one binding on any adapter.
    const PIECE: usize = 1 << 24;
    let len = arrays[0].numel();
    for first in (0..len).step_by(PIECE) {
        let [weights, grad, mean, square] =
            arrays.each_ref().map(|array| array.narrow(0, first..len.min(first + PIECE)));
        let mut launch = Launch::new(&SHADER, "adamw");
        launch.status(true).f32("decay", step.decay).f32("mean_rate", step.mean_rate).f32("beta2", step.beta2);
        launch.f32("square_rate", step.square_rate).f32("step_size", step.step_size).f32("eps", step.eps);
        launch.f32("root_correction", step.root_correction).f32("grad_sign", step.grad_sign);
        launch.float("weights", Access::Write(&weights)).float("grad", Access::Read(&grad));
        launch.float("mean", Access::Write(&mean)).float("square", Access::Write(&square)).run_each(weights.numel())?;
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
