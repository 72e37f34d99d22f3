//! Adam with decoupled weight decay: a stateless step, and an optimizer that holds the state.

use super::first_sight;
use crate::autograd::no_grad;
use crate::backend::optim::{AdamWSlot, adamw};
use crate::{DType, Device, Result, Tensor};
use std::collections::hash_map::Entry;
use tapegrad_kernels::optim::AdamWStep;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamWOptions {
    pub lr: f64,
    pub betas: (f64, f64),
    pub eps: f64,
    pub weight_decay: f64,
    pub maximize: bool,
}

impl Default for AdamWOptions {
    fn default() -> Self {
        Self { lr: 1e-3, betas: (0.9, 0.999), eps: 1e-8, weight_decay: 0.01, maximize: false }
    }
}

/// What AdamW keeps for one parameter.
#[derive(Clone)]
pub struct Moments {
    /// The steps taken: one element, best kept on the CPU.
    pub step: Tensor,
    pub mean: Tensor,
    pub square: Tensor,
    /// The largest `square` so far, for AMSGrad.
    pub max_square: Option<Tensor>,
}

impl Moments {
    /// Zeros. A narrow parameter gets f32 moments, since its own type would round their updates away.
    pub fn new(param: &Tensor) -> Result<Self> {
        let zeros = || param.zeros_like()?.to_dtype(param.dtype().compute());
        Ok(Self {
            step: Tensor::full(&[], 0, DType::F32, Device::Cpu)?,
            mean: zeros()?,
            square: zeros()?,
            max_square: None,
        })
    }

    fn check(&self, param: &Tensor, grad: &Tensor) -> Result<()> {
        for tensor in [param, grad, &self.mean, &self.square].into_iter().chain(&self.max_square) {
            let fits =
                tensor.shape() == param.shape() && tensor.device() == param.device() && tensor.dtype().is_float();
            ensure!(
                fits,
                Runtime,
                "AdamW: a parameter is {param:?}, but its gradient or state is {tensor:?}. Move a model before its first step"
            );
            ensure!(
                tensor.is(grad) || !tensor.array().layout().may_repeat(),
                Runtime,
                "AdamW: several elements of {tensor:?} share one place in memory"
            );
        }
        self.step.item().map(drop)
    }
}

/// A step's constants in f64, where 1 - beta and the bias corrections keep their digits.
struct Constants {
    options: AdamWOptions,
    decay: f64,
    step_size: f64,
    root_correction: f64,
}

impl Constants {
    fn new(options: AdamWOptions, step: f64) -> Self {
        let (lr, (beta1, beta2)) = (options.lr, options.betas);
        let root_correction = (1.0 - beta2.powf(step)).sqrt().recip();
        Self {
            options,
            decay: 1.0 - lr * options.weight_decay,
            step_size: lr / (1.0 - beta1.powf(step)),
            root_correction,
        }
    }

    fn rounded(&self) -> AdamWStep {
        let (beta1, beta2) = self.options.betas;
        AdamWStep {
            decay: self.decay as f32,
            mean_rate: (1.0 - beta1) as f32,
            beta2: beta2 as f32,
            square_rate: (1.0 - beta2) as f32,
            step_size: self.step_size as f32,
            root_correction: self.root_correction as f32,
            eps: self.options.eps as f32,
            grad_sign: if self.options.maximize { -1.0 } else { 1.0 },
        }
    }

    /// The composite twin of the kernel, for f64 and AMSGrad.
    fn twin(&self, param: &Tensor, grad: &Tensor, moments: &Moments) -> Result<()> {
        let (beta1, beta2) = self.options.betas;
        let grad = grad.to_dtype(moments.mean.dtype())?.mul(if self.options.maximize { -1.0 } else { 1.0 })?;
        moments.mean.add_(grad.sub(&moments.mean)?.mul(1.0 - beta1)?)?;
        moments.square.copy_(&moments.square.mul(beta2)?.add(grad.mul(1.0 - beta2)?.mul(&grad)?)?)?;
        if let Some(largest) = &moments.max_square {
            largest.copy_(&largest.maximum(&moments.square)?)?;
        }
        let spread = moments
            .max_square
            .as_ref()
            .unwrap_or(&moments.square)
            .sqrt()?
            .mul(self.root_correction)?
            .add(self.options.eps)?;
        param.copy_(
            &param.to_dtype(spread.dtype())?.mul(self.decay)?.sub(moments.mean.div(spread)?.mul(self.step_size)?)?,
        )
    }
}

/// Steps every parameter that has a gradient, once even if it is listed twice. Everything is
/// checked before anything changes.
pub fn adamw_step(params: &[(Tensor, Moments, AdamWOptions)]) -> Result<()> {
    let (_mode, mut is_new) = (no_grad(), first_sight());
    let due: Vec<_> =
        params.iter().filter(|entry| is_new(&entry.0)).filter_map(|entry| Some((entry, entry.0.grad()?))).collect();
    let is_fused =
        |param: &Tensor, moments: &Moments| param.dtype().compute() == DType::F32 && moments.max_square.is_none();
    for ((param, moments, _), grad) in &due {
        moments.check(param, grad)?;
        if !is_fused(param, moments) {
            // The twin has no gate on the device, so a pending error must come out first.
            param.device().synchronize()?;
        }
    }
    let mut slots = Vec::new();
    for ((param, moments, options), grad) in &due {
        moments.step.add_(1)?;
        let constants = Constants::new(*options, moments.step.item()?.to());
        if is_fused(param, moments) {
            let arrays = [param, grad, &moments.mean, &moments.square].map(Tensor::array);
            [0, 2, 3].into_iter().for_each(|written| arrays[written].mark_written());
            slots.push(AdamWSlot { step: constants.rounded(), arrays });
        } else {
            constants.twin(param, grad, moments)?;
        }
    }
    adamw(slots)
}

/// Parameters that share their options, which a schedule may change between steps.
pub struct ParamGroup {
    pub params: Vec<Tensor>,
    pub options: AdamWOptions,
}

pub struct AdamW {
    pub groups: Vec<ParamGroup>,
    /// By the parameter's id. Holding the parameter keeps that id its own.
    state: rustc_hash::FxHashMap<usize, (Tensor, Moments)>,
}

impl AdamW {
    pub fn new(params: Vec<Tensor>, options: AdamWOptions) -> Self {
        Self::with_groups(vec![ParamGroup { params, options }])
    }

    pub fn with_groups(groups: Vec<ParamGroup>) -> Self {
        Self { groups, state: Default::default() }
    }

    pub fn step(&mut self) -> Result<()> {
        let mut entries = Vec::new();
        for group in &self.groups {
            for param in group.params.iter().filter(|param| param.grad().is_some()) {
                let (_, moments) = match self.state.entry(param.id()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(slot) => slot.insert((param.clone(), Moments::new(param)?)),
                };
                entries.push((param.clone(), moments.clone(), group.options));
            }
        }
        adamw_step(&entries)
    }

    /// Frees the gradients.
    pub fn zero_grad(&self) {
        self.groups.iter().flat_map(|group| &group.params).for_each(Tensor::clear_grad);
    }
}
