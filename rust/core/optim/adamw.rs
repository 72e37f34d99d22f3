//! Adam with decoupled weight decay: a stateless step, and an optimizer that holds the state.

use super::{check_state, due, penalised};
use crate::autograd::no_grad;
use crate::backend::optim::{self as backend, Slot};
use crate::{DType, Device, Result, Tensor};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use tapegrad_kernels::optim::Update;

/// The defaults are PyTorch's. Fields may be added, so end a literal with `..Default::default()`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamWOptions {
    /// The learning rate.
    pub lr: f64,
    /// How much of the gradient's mean, and of its mean square, each step keeps.
    pub betas: (f64, f64),
    /// Added to the root of the mean square.
    pub eps: f64,
    /// Each step shrinks the weights by this times the rate.
    pub weight_decay: f64,
    /// Without it the decay is added to the gradient, which is plain Adam.
    pub decoupled: bool,
    /// Climbs the gradient instead.
    pub maximize: bool,
}

impl Default for AdamWOptions {
    fn default() -> Self {
        Self { lr: 1e-3, betas: (0.9, 0.999), eps: 1e-8, weight_decay: 0.01, decoupled: true, maximize: false }
    }
}

impl AdamWOptions {
    /// The kernel's constants at a step, counted from 1.
    pub(crate) fn update(self, step: f64) -> Update {
        Constants::new(self, step).rounded()
    }

    fn check(&self) -> Result<()> {
        let (betas, sizes) = ([self.betas.0, self.betas.1], [self.lr, self.eps, self.weight_decay]);
        ensure!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta))
                && sizes.iter().all(|size| (0.0..f64::MAX).contains(size)),
            Value,
            "AdamW: the betas must be from 0 to below 1, and lr, eps and weight_decay finite and at least 0, but got {self:?}"
        );
        Ok(())
    }
}

/// What AdamW keeps for one parameter.
#[derive(Clone)]
#[doc(hidden)]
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
}

/// A step's constants in f64, where 1 - beta and the bias corrections keep their digits.
struct Constants {
    options: AdamWOptions,
    penalty: f64,
    decay: f64,
    step_size: f64,
    root_correction: f64,
}

impl Constants {
    fn new(options: AdamWOptions, step: f64) -> Self {
        let (lr, (beta1, beta2)) = (options.lr, options.betas);
        let root_correction = (1.0 - beta2.powf(step)).sqrt().recip();
        let (penalty, decay) =
            if options.decoupled { (0.0, 1.0 - lr * options.weight_decay) } else { (options.weight_decay, 1.0) };
        Self { options, penalty, decay, step_size: lr / (1.0 - beta1.powf(step)), root_correction }
    }

    fn rounded(&self) -> Update {
        let (beta1, beta2) = self.options.betas;
        Update {
            grad_sign: if self.options.maximize { -1.0 } else { 1.0 },
            penalty: self.penalty as f32,
            decay: self.decay as f32,
            step_size: self.step_size as f32,
            mean_rate: (1.0 - beta1) as f32,
            retention: beta2 as f32,
            square_rate: (1.0 - beta2) as f32,
            root_correction: self.root_correction as f32,
            eps: self.options.eps as f32,
            nesterov: false,
        }
    }

    /// The composite of the kernel, for f64 and AMSGrad.
    fn composite(&self, param: &Tensor, grad: &Tensor, moments: &Moments) -> Result<()> {
        let (beta1, beta2) = self.options.betas;
        let grad = penalised(param, grad, self.options.maximize, self.penalty)?;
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
#[doc(hidden)]
pub fn adamw_step(params: &[(Tensor, Moments, AdamWOptions)]) -> Result<()> {
    let (_mode, due) = (no_grad(), due(params));
    let is_fused =
        |param: &Tensor, moments: &Moments| param.dtype().compute() == DType::F32 && moments.max_square.is_none();
    for ((param, moments, _), grad) in &due {
        check_state("Adam", param, grad, [&moments.mean, &moments.square].into_iter().chain(&moments.max_square))?;
        let (step, taken) = (moments.step.array(), moments.step.item()?);
        param.on_late_error(0, move || _ = step.fill(taken))?;
    }
    let mut slots = Vec::new();
    for ((param, moments, options), grad) in &due {
        moments.step.add_(1)?;
        let constants = Constants::new(*options, moments.step.item()?.to());
        if is_fused(param, moments) {
            let arrays = [grad, param, &moments.mean, &moments.square].map(Tensor::array).into();
            slots.push(Slot { update: constants.rounded(), arrays });
        } else {
            constants.composite(param, grad, moments)?;
        }
    }
    backend::step(slots)
}

/// Parameters that share their options, which a schedule may change between steps.
#[derive(Default)]
pub struct ParamGroup {
    /// Leaves that require a gradient.
    pub params: Vec<Tensor>,
    /// Read at every step.
    pub options: AdamWOptions,
}

/// Adam with decoupled weight decay. The moments stay on their parameter's device.
pub struct AdamW {
    /// The parameters, and their options.
    pub groups: Vec<ParamGroup>,
    /// By the parameter's id. Holding the parameter keeps that id its own.
    state: FxHashMap<usize, (Tensor, Moments)>,
}

impl AdamW {
    /// With one group.
    pub fn new(params: Vec<Tensor>, options: AdamWOptions) -> Self {
        Self::with_groups(vec![ParamGroup { params, options }])
    }

    /// With options that differ between groups.
    pub fn with_groups(groups: Vec<ParamGroup>) -> Self {
        Self { groups, state: Default::default() }
    }

    /// Moves every parameter that has a gradient.
    pub fn step(&mut self) -> Result<()> {
        let mut entries = Vec::new();
        for group in &self.groups {
            group.options.check()?;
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
