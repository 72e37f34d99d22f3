//! AdamW, and clipping by the global norm. Weights, gradients and moments stay on their device.

mod adamw;
mod clip;

pub use adamw::{AdamW, AdamWOptions, Moments, ParamGroup, adamw_step};
pub use clip::{clip_grad_norm, clip_grads_with_norm, grad_norm};

use crate::{Result, Tensor};
use rustc_hash::FxHashSet;

/// Frees each parameter's gradient or, without `free`, fills it with zeros.
pub fn zero_grad(params: &[Tensor], free: bool) -> Result<()> {
    for param in params {
        match param.grad() {
            Some(grad) if !free && grad.requires_grad() => param.set_grad(Some(grad.zeros_like()?))?,
            Some(grad) if !free => grad.fill_(0)?,
            _ => param.clear_grad(),
        }
    }
    Ok(())
}

/// A filter that passes each tensor once, so that a tied weight counts as one.
fn first_sight() -> impl FnMut(&Tensor) -> bool {
    let mut seen = FxHashSet::default();
    move |tensor| seen.insert(tensor.id())
}
