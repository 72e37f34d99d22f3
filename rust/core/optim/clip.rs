//! The norm of all gradients together, and scaling them down to a limit.

use super::{first_sight, is_plain_on_gpu};
use crate::autograd::no_grad;
use crate::backend::optim as backend;
use crate::ops::{Op, pointwise};
use crate::{DType, Device, Result, Tensor};

fn grads_of(params: &[Tensor]) -> Vec<Tensor> {
    let mut is_new = first_sight();
    params.iter().filter(|param| is_new(param)).filter_map(Tensor::grad).collect()
}

/// The Euclidean norm of all the tensors together, on the first one's device. Large f32 values do
/// not overflow on the way.
pub(super) fn global_norm(tensors: &[Tensor]) -> Result<Tensor> {
    let _mode = no_grad();
    let real = |tensor: &Tensor| if tensor.dtype().is_complex() { tensor.view_as_real() } else { Ok(tensor.clone()) };
    let tensors = tensors.iter().map(real).collect::<Result<Vec<_>>>()?;
    let device = tensors.first().map_or(Device::Cpu, Tensor::device);
    let mut arrays = Vec::new();
    if device != Device::Meta && tensors.iter().any(|tensor| tensor.dtype() == DType::F64) {
        let add =
            |total: Tensor, tensor: &Tensor| total.add(tensor.to(DType::F64, Device::Cpu)?.pow(2.0)?.sum(None, false)?);
        return tensors.iter().try_fold(Tensor::full(&[], 0, DType::F64, Device::Cpu)?, add)?.sqrt();
    }
    for array in tensors.iter().map(Tensor::array) {
        // From another device, only the norm travels.
        let there = array.device();
        arrays.push(if there == device { array } else { backend::global_norm(&[array], there)?.to_device(device)? });
    }
    backend::global_norm(&arrays, device).map(Tensor::from)
}

/// The norm of the parameters' gradients, counting a tied parameter once.
pub fn grad_norm(params: &[Tensor]) -> Result<Tensor> {
    global_norm(&grads_of(params))
}

/// Scales the parameters' gradients, whose norm is `norm`, so that it is at most `max_norm`.
pub fn clip_grads_with_norm(params: &[Tensor], max_norm: f64, norm: &Tensor) -> Result<()> {
    ensure!(norm.numel() == 1, Runtime, "clip_grads_with_norm: the norm must be one number, not {norm:?}");
    let _mode = no_grad();
    let norm = norm.reshaped(&[])?;
    let factor = pointwise(Op::Div, &[max_norm.into(), norm.add(1e-6)?.into()])?.minimum(1.0)?;
    // On a GPU, looking would cost a read-back.
    if factor.device() == Device::Cpu && factor.item()?.to::<f64>() == 1.0 {
        return Ok(());
    }
    scale_grads(params, &factor)
}

/// Multiplies the parameters' gradients by a tensor of one element.
#[doc(hidden)]
pub fn scale_grads(params: &[Tensor], factor: &Tensor) -> Result<()> {
    let _mode = no_grad();
    let together = |grad: &Tensor| grad.device() == factor.device() && is_plain_on_gpu(grad);
    let (listed, others): (Vec<_>, Vec<_>) = grads_of(params).into_iter().partition(together);
    backend::scale(listed.iter().map(Tensor::array).collect(), Some(&factor.array()))?;
    others.iter().try_for_each(|grad| match factor.device() {
        Device::Cpu => grad.mul_(factor),
        _ => grad.mul_(factor.to_device(grad.device())?),
    })
}

/// Scales the parameters' gradients so that their norm is at most `max_norm`, and returns the norm before.
pub fn clip_grad_norm(params: &[Tensor], max_norm: f64) -> Result<Tensor> {
    let norm = grad_norm(params)?;
    clip_grads_with_norm(params, max_norm, &norm)?;
    Ok(norm)
}
