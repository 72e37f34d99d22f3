//! AdamW and the global norm, each one parallel pass over a whole list of tensors.

use crate::simd::{Arch, Real, Vector};
use crate::threads::{GRAIN, for_parts};

/// One AdamW step's constants, worked out in f64 and rounded once.
#[derive(Clone, Copy, Debug)]
pub struct AdamWStep {
    /// 1 - lr · weight decay.
    pub decay: f32,
    /// 1 - beta1.
    pub mean_rate: f32,
    pub beta2: f32,
    /// 1 - beta2.
    pub square_rate: f32,
    /// lr / (1 - beta1^t).
    pub step_size: f32,
    /// 1 / sqrt(1 - beta2^t).
    pub root_correction: f32,
    pub eps: f32,
    /// -1 to maximize, else 1.
    pub grad_sign: f32,
}

/// A parameter with its gradient and moments, all of one length.
pub struct AdamWSlot<'a> {
    pub step: AdamWStep,
    pub weights: &'a mut [f32],
    pub grad: &'a [f32],
    pub mean: &'a mut [f32],
    pub square: &'a mut [f32],
}

pub fn adamw(slots: Vec<AdamWSlot>) {
    const PIECE: usize = 2 * GRAIN;
    let mut pieces = Vec::new();
    for AdamWSlot { step, weights, grad, mean, square } in slots {
        assert!([grad.len(), mean.len(), square.len()] == [weights.len(); 3]);
        let moments = mean.chunks_mut(PIECE).zip(square.chunks_mut(PIECE));
        let parts = weights.chunks_mut(PIECE).zip(grad.chunks(PIECE)).zip(moments);
        pieces.extend(parts.map(|((weights, grad), (mean, square))| AdamWSlot { step, weights, grad, mean, square }));
    }
    for_parts([(&mut pieces, 1)], |_, [piece]| dispatch!(A => vectorized!(A, update::<A>(&mut piece[0]))));
}

#[inline(always)]
fn update<A: Arch>(slot: &mut AdamWSlot) {
    let (step, grads) = (slot.step, slot.grad);
    let (weights, means, squares) = (&mut *slot.weights, &mut *slot.mean, &mut *slot.square);
    for_chunks!(A, at in weights.len(), {
        let (grad, mean) = (at.load(grads) * step.grad_sign, at.load(means));
        let mean = (grad - mean).mul_add(Vector::splat(step.mean_rate), mean);
        let square = (grad * step.square_rate).mul_add(grad, at.load(squares) * step.beta2);
        let spread = square.sqrt().mul_add(Vector::splat(step.root_correction), Vector::splat(step.eps));
        at.store(weights, at.load(weights) * step.decay - mean / spread * step.step_size);
        at.store(means, flushed(mean));
        at.store(squares, flushed(square));
    });
}

/// The moments of an idle weight decay into denormals, which would slow every later step.
#[inline(always)]
fn flushed<A: Arch>(value: Vector<A>) -> Vector<A> {
    Vector::select(value.abs().lt(Vector::splat(f32::MIN_POSITIVE)), Vector::zero(), value)
}

/// The Euclidean norm of all the slices together. Squares are summed in f64, so none overflows.
pub fn global_norm(slices: &[&[f32]]) -> f64 {
    let pieces: Vec<_> = slices.iter().flat_map(|slice| slice.chunks(2 * GRAIN)).collect();
    let mut sums = vec![0.0; pieces.len()];
    for_parts([(&mut sums, 1)], |task, [sum]| {
        sum[0] = dispatch!(A => vectorized!(A, sum_of_squares(pieces[task])));
    });
    sums.iter().fold(0.0, |total, sum| total + sum).sqrt()
}

#[inline(always)]
fn sum_of_squares(values: &[f32]) -> f64 {
    let (groups, rest) = values.as_chunks::<32>();
    let mut sums = [0.0; 32];
    for group in groups {
        for (sum, &value) in sums.iter_mut().zip(group) {
            *sum += f64::from(value) * f64::from(value);
        }
    }
    sums.iter().sum::<f64>() + rest.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
}
