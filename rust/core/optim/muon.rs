//! Muon: momentum, orthogonalised by Newton-Schulz iterations.

use super::{check_state, due};
use crate::autograd::no_grad;
use crate::backend::optim::{self as backend, Slot, any_overlap};
use crate::ops::cat;
use crate::{Array, DType, Device, Result, Tensor, profile};
use tapegrad_kernels::matmul::in_full_precision;
use tapegrad_kernels::muon as kernel;
use tapegrad_kernels::optim::Update;

/// The composite iterates on like matrices together, up to this many elements, for fewer launches.
const BATCH_ELEMENTS: usize = 1 << 22;

#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct MuonOptions {
    pub lr: f64,
    pub weight_decay: f64,
    pub momentum: f64,
    pub nesterov: bool,
    /// The least norm that a direction is divided by.
    pub eps: f64,
    /// Each iteration's a, b and c.
    pub iterations: Vec<[f64; 3]>,
}

impl MuonOptions {
    /// The decay and the step's size, at a rate.
    fn descent(&self, lr: f64, state: &MuonState) -> [f64; 2] {
        [1.0 - lr * self.weight_decay, lr * state.lr_factor]
    }

    /// The constants of the kernel that moves the weights.
    pub(crate) fn update(&self, lr: f64, state: &MuonState) -> Update {
        plain_update(self.descent(lr, state))
    }
}

fn plain_update([decay, step_size]: [f64; 2]) -> Update {
    Update { grad_sign: 1.0, decay: decay as f32, step_size: step_size as f32, ..Update::default() }
}

/// What Muon has for one parameter.
#[derive(Clone)]
#[doc(hidden)]
pub struct MuonState {
    pub momentum: Tensor,
    /// A factor on the rate, which the decay does not get.
    pub lr_factor: f64,
}

struct Matrix<'a> {
    param: &'a Tensor,
    grad: Tensor,
    state: &'a MuonState,
    options: &'a MuonOptions,
}

impl Matrix<'_> {
    fn arrays(&self) -> [Array; 3] {
        [self.param, &self.grad, &self.state.momentum].map(Tensor::array)
    }

    fn suits_kernel(&self) -> bool {
        let is_plain = |array: &Array| array.dtype() == DType::F32 && array.layout().is_contiguous();
        self.param.device() == Device::Cpu
            && self.param.numel() <= kernel::MAX_ELEMENTS
            && self.arrays().iter().all(is_plain)
    }

    fn grad_share(&self) -> f64 {
        if self.options.nesterov { 1.0 - self.options.momentum } else { 0.0 }
    }

    fn decay(&self) -> f64 {
        self.options.descent(self.options.lr, self.state)[0]
    }

    fn step_size(&self) -> f64 {
        self.options.descent(self.options.lr, self.state)[1]
    }

    fn batches_with(&self, other: &Self) -> bool {
        let kind = |matrix: &Self| (matrix.param.shape(), matrix.param.dtype(), matrix.param.device());
        kind(self) == kind(other) && self.options == other.options
    }

    /// Moves the momentum, and gives the direction as a batch of one, at a norm of 1.
    fn direction(&self) -> Result<Tensor> {
        let (grad, momentum) = (self.grad.to_dtype(self.param.dtype().compute())?, &self.state.momentum);
        descend(momentum, self.options.momentum, &grad, self.options.momentum - 1.0)?;
        let direction = grad.sub(momentum)?.mul(self.grad_share())?.add(momentum)?;
        let norm = super::clip::global_norm(std::slice::from_ref(&direction))?;
        direction.div(norm.maximum(self.options.eps)?)?.unsqueeze(0)
    }
}

/// Steps every parameter that has a gradient, once even if it is listed twice. Everything is
/// checked before anything changes.
#[doc(hidden)]
pub fn muon_step(params: &[(Tensor, MuonState, &MuonOptions)]) -> Result<()> {
    let (_mode, mut matrices) = (no_grad(), Vec::new());
    for ((param, state, options), grad) in due(params) {
        ensure!(param.ndim() == 2, Value, "Muon: a parameter must be a matrix, but is {param:?}");
        check_state("Muon", param, &grad, [&state.momentum])?;
        matrices.extend((param.numel() > 0).then_some(Matrix { param, grad, state, options }));
    }
    let arrays: Vec<_> = matrices.iter().flat_map(Matrix::arrays).collect();
    let (separate, _held) = (!any_overlap(arrays.iter()), crate::array::hold([], &arrays));
    let (small, mut others): (Vec<_>, Vec<_>) = matrices.into_iter().partition(|each| separate && each.suits_kernel());
    fused(&small);
    while let Some(first) = others.pop() {
        let room = BATCH_ELEMENTS / first.param.numel();
        let mut batch: Vec<_> = others.extract_if(.., |other| other.batches_with(&first)).take(room).collect();
        batch.push(first);
        in_full_precision(|| composite(&batch))?;
    }
    Ok(())
}

/// Every matrix suits the kernel, and no two arrays overlap.
fn fused(matrices: &[Matrix]) {
    let arrays: Vec<_> = matrices.iter().map(Matrix::arrays).collect();
    let mut slots = Vec::new();
    for (matrix, [weights, grad, momentum]) in matrices.iter().zip(&arrays) {
        let (rows, columns, iterations) = (weights.shape()[0], weights.shape()[1], &matrix.options.iterations);
        profile::count_products(|| {
            iterations.len() * rows.min(columns) * (2 * rows * columns + rows.min(columns).pow(2))
        });
        [weights, momentum].into_iter().for_each(Array::mark_written);
        // SAFETY: no two of the arrays overlap.
        let [weights, momentum] = [weights, momentum].map(|array| unsafe { array.shared_values_mut() });
        slots.push(kernel::Slot {
            rows,
            weights,
            grad: grad.values(),
            momentum,
            momentum_rate: (1.0 - matrix.options.momentum) as f32,
            grad_share: matrix.grad_share() as f32,
            eps: matrix.options.eps,
            iterations,
            decay: matrix.decay() as f32,
            step_size: matrix.step_size() as f32,
        });
    }
    kernel::step(&mut slots);
}

/// The matrices have one shape, type, device and options.
fn composite(matrices: &[Matrix]) -> Result<()> {
    let mut x = cat(&matrices.iter().map(Matrix::direction).collect::<Result<Vec<_>>>()?, 0)?;
    let (rows, columns) = (x.shape()[1], x.shape()[2]);
    for &[a, b, c] in &matrices[0].options.iterations {
        let flipped = x.transpose(1, 2)?;
        let gram = if rows <= columns { x.matmul(&flipped)? } else { flipped.matmul(&x)? };
        let factor = gram.matmul(&gram)?.mul(c)?.add(gram.mul(b)?)?;
        factor.diagonal()?.add_(a)?;
        x = if rows <= columns { factor.matmul(&x)? } else { x.matmul(&factor)? };
    }
    matrices
        .iter()
        .zip(0..)
        .try_for_each(|(matrix, index)| descend(matrix.param, matrix.decay(), &x.select(0, index)?, matrix.step_size()))
}

/// `target = target · decay - direction · step_size`, by SGD's kernel.
fn descend(target: &Tensor, decay: f64, direction: &Tensor, step_size: f64) -> Result<()> {
    if target.dtype().compute() != DType::F32 {
        return target.copy_(&target.mul(decay)?.sub(direction.mul(step_size)?)?);
    }
    let update = plain_update([decay, step_size]);
    backend::step(vec![Slot { update, arrays: [direction, target].into_iter().map(Tensor::array).collect() }])
}
