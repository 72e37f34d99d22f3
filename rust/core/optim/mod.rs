//! AdamW, Adam, and clipping by the global norm. Weights, gradients and moments stay on their device.

mod adamw;
mod clip;
mod muon;
mod sgd;

pub use adamw::{AdamW, AdamWOptions, Moments, ParamGroup, adamw_step};
pub use clip::{clip_grad_norm, clip_grads_with_norm, grad_norm, scale_grads};
pub use muon::{MuonOptions, MuonState, muon_step};
pub use sgd::{Momentum, SgdOptions, sgd_step};

use crate::{Array, Device, Result, Tensor};
use rustc_hash::FxHashSet;

/// Frees each parameter's gradient or, without `free`, fills it with zeros.
#[doc(hidden)]
pub fn zero_grad(params: &[Tensor], free: bool) -> Result<()> {
    let mut listed: Vec<Array> = Vec::new();
    for param in params {
        match param.grad() {
            Some(grad) if !free && grad.requires_grad() => param.set_grad(Some(grad.zeros_like()?))?,
            Some(grad) if !free => match listed.first().is_none_or(|first| first.device() == grad.device()) {
                true if is_plain_on_gpu(&grad) => listed.push(grad.array()),
                _ => grad.fill_(0)?,
            },
            _ => param.clear_grad(),
        }
    }
    crate::backend::optim::scale(listed, None)
}

/// Whether a kernel over a list of tensors can write this gradient.
fn is_plain_on_gpu(grad: &Tensor) -> bool {
    grad.device().is_gpu() && grad.dtype().is_float() && !grad.array().layout().may_repeat()
}

/// The entries whose parameter has a gradient, once each, with that gradient.
fn due<S, O>(entries: &[(Tensor, S, O)]) -> Vec<(&(Tensor, S, O), Tensor)> {
    let mut is_new = first_sight();
    entries
        .iter()
        .filter(|entry| is_new(&entry.0) && entry.0.device() != Device::Meta)
        .filter_map(|entry| Some((entry, entry.0.grad()?)))
        .collect()
}

/// Refuses a gradient or state that does not fit the parameter.
fn check_state<'a>(
    name: &str,
    param: &'a Tensor,
    grad: &'a Tensor,
    state: impl IntoIterator<Item = &'a Tensor>,
) -> Result<()> {
    let model = param.array();
    for tensor in [param, grad].into_iter().chain(state) {
        let array = tensor.array();
        ensure!(!array.dtype().is_complex(), NotImplemented, "{name}: a parameter cannot be complex: train its parts");
        let fits = array.shape() == model.shape() && array.device() == model.device() && array.dtype().is_float();
        ensure!(
            fits,
            Runtime,
            "{name}: a parameter is {param:?}, but its gradient or state is {tensor:?}. Move a model before its first step"
        );
        let writable = tensor.is(grad) || !array.layout().may_repeat();
        ensure!(writable, Runtime, "{name}: several elements of {tensor:?} share one place in memory");
    }
    Ok(())
}

/// The gradient that a composite descends: signed, and with coupled decay.
fn penalised(param: &Tensor, grad: &Tensor, maximize: bool, penalty: f64) -> Result<Tensor> {
    let grad = grad.to_dtype(param.dtype().compute())?.mul(if maximize { -1.0 } else { 1.0 })?;
    if penalty == 0.0 { Ok(grad) } else { grad.add(param.to_dtype(grad.dtype())?.mul(penalty)?) }
}

/// A filter that passes each tensor once, so that a tied weight counts as one.
fn first_sight() -> impl FnMut(&Tensor) -> bool {
    let mut seen = FxHashSet::default();
    move |tensor| seen.insert(tensor.id())
}
