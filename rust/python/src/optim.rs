//! The optimizer's stateless kernels. Its state lives in Python dicts.

use crate::convert::{Core, LONG, call, unwrapped};
use crate::tensor::TensorBase;
use pyo3::prelude::*;
use tapegrad::Tensor;
use tapegrad::optim::{self as core, AdamWOptions, Moments, Momentum, MuonOptions, MuonState, SgdOptions};

type T = Core<Tensor>;
/// (parameter, step, mean, square, largest square).
type Entry = (T, T, T, T, Option<T>);
/// ((parameter, momentum, whether that is new), lr, momentum, dampening, weight decay, nesterov, maximize).
type SgdGroup = (Vec<(T, Option<T>, bool)>, f64, f64, f64, f64, bool, bool);

/// (entries, lr, betas, eps, weight decay, decoupled, maximize).
#[derive(FromPyObject)]
pub struct AdamGroup(Vec<Entry>, f64, (f64, f64), f64, f64, bool, bool);

impl AdamGroup {
    pub fn entries(self) -> impl Iterator<Item = (Tensor, Moments, AdamWOptions)> {
        let Self(entries, lr, betas, eps, weight_decay, decoupled, maximize) = self;
        let options = AdamWOptions { lr, betas, eps, weight_decay, decoupled, maximize };
        entries.into_iter().map(move |(param, step, mean, square, largest)| {
            let max_square = largest.map(|largest| largest.0);
            (param.0, Moments { step: step.0, mean: mean.0, square: square.0, max_square }, options)
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct MuonGroup {
    /// (parameter, momentum, factor on the rate).
    entries: Vec<(T, T, f64)>,
    lr: f64,
    weight_decay: f64,
    momentum: f64,
    nesterov: bool,
    eps: f64,
    iterations: Vec<[f64; 3]>,
}

impl MuonGroup {
    pub fn options(&self) -> MuonOptions {
        let Self { lr, weight_decay, momentum, nesterov, eps, .. } = *self;
        MuonOptions { lr, weight_decay, momentum, nesterov, eps, iterations: self.iterations.clone() }
    }

    pub fn states(&self) -> impl Iterator<Item = (Tensor, MuonState)> {
        let state = |momentum: &T, lr_factor| MuonState { momentum: momentum.0.clone(), lr_factor };
        self.entries.iter().map(move |(param, momentum, lr_factor)| (param.0.clone(), state(momentum, *lr_factor)))
    }
}

#[pyfunction]
fn zero_grad(py: Python<'_>, params: Vec<Bound<'_, TensorBase>>, free: bool) -> PyResult<()> {
    let tensors: Vec<_> = params.iter().map(|param| param.get().tensor.clone()).collect();
    call(py, if free { 0 } else { LONG }, || core::zero_grad(&tensors, free))?;
    if free {
        params.iter().for_each(|param| param.get().remember_grad(None));
    }
    Ok(())
}

functions! {
    profiled;
    also zero_grad;
    fn adam_step(groups: Vec<AdamGroup>) -> (), LONG =>
        core::adamw_step(&groups.into_iter().flat_map(AdamGroup::entries).collect::<Vec<_>>());
    fn sgd_step(groups: Vec<SgdGroup>) -> (), LONG => {
        let entries = groups.into_iter().flat_map(|(entries, lr, momentum, dampening, weight_decay, nesterov, maximize)| {
            let options = SgdOptions { lr, momentum, dampening, weight_decay, nesterov, maximize };
            entries.into_iter().map(move |(param, buffer, is_new)| {
                (param.0, buffer.map(|buffer| Momentum { buffer: buffer.0, is_new }), options)
            })
        });
        core::sgd_step(&entries.collect::<Vec<_>>())
    };
    fn muon_step(groups: Vec<MuonGroup>) -> (), LONG => {
        let options: Vec<_> = groups.iter().map(MuonGroup::options).collect();
        let entries = groups.iter().zip(&options).flat_map(|(group, options)| {
            group.states().map(move |(param, state)| (param, state, options))
        });
        core::muon_step(&entries.collect::<Vec<_>>())
    };
    fn grad_norm(params: Vec<T>) -> T, LONG => core::grad_norm(&unwrapped(params)).map(Core);
    fn scale_grads(params: Vec<T>, factor: T) -> (), LONG => core::scale_grads(&unwrapped(params), &factor);
    fn clip_grads_with_norm(params: Vec<T>, max_norm: f64, norm: T) -> (), LONG => core::clip_grads_with_norm(&unwrapped(params), max_norm, &norm);
}
