//! Convolution and its two gradients, summed in f32. No size is 0.

mod depthwise;
mod gpu;
mod parts;
mod product;
mod windows;

use super::reduce::reduce;
use crate::array::{Array, Dims};
use crate::{DType, Device, Result, profile};
use tapegrad_kernels::convolution::{Convolution, Padding};
use tapegrad_kernels::reduce::Reduction;

pub(crate) fn has_kernel(sizes: &Convolution, device: Device) -> bool {
    if device == Device::Cpu { sizes.pads_little() } else { gpu::has_kernel(sizes) }
}

fn padded(images: &Array, padding: Padding) -> Result<Array> {
    let images = images.packed(DType::F32)?;
    if !padding.is_needed() {
        return Ok(images);
    }
    let mut out = images.sibling(&[images.shape()[0], images.shape()[1], padding.padded[0], padding.padded[1]])?;
    padding.apply(images.values(), out.values_mut());
    Ok(out)
}

fn result(sizes: &Convolution, shape: &[usize]) -> Result<Array> {
    profile::count_products(|| sizes.products());
    Array::empty(shape, DType::F32, Device::Cpu)
}

pub(crate) fn forward(
    sizes: &Convolution,
    input: &Array,
    weight: &Array,
    bias: Option<&Array>,
    shape: &[usize],
) -> Result<Array> {
    if input.device() != Device::Cpu {
        return gpu::images(sizes, false, [weight, input], bias, shape);
    }
    let (input, weight) = (padded(input, sizes.input_padding())?, weight.packed(DType::F32)?);
    let (bias, mut out) = (bias.map(|bias| bias.packed(DType::F32)).transpose()?, result(sizes, shape)?);
    sizes.forward(input.values(), weight.values(), bias.as_ref().map(Array::values), out.values_mut());
    Ok(out)
}

pub(crate) fn input_gradient(sizes: &Convolution, grad: &Array, weight: &Array, shape: &[usize]) -> Result<Array> {
    if grad.device() != Device::Cpu {
        return gpu::images(sizes, true, [weight, grad], None, shape);
    }
    let (grad, mut out) = (padded(grad, sizes.gradient_padding())?, result(sizes, shape)?);
    sizes.input_gradient(grad.values(), weight.packed(DType::F32)?.values(), out.values_mut());
    Ok(out)
}

pub(crate) fn weight_gradient(sizes: &Convolution, input: &Array, grad: &Array, shape: &[usize]) -> Result<Array> {
    if input.device() != Device::Cpu {
        return gpu::weights(sizes, input, grad, shape);
    }
    let (input, parts) = (padded(input, sizes.input_padding())?, sizes.gradient_parts());
    let mut out = result(sizes, &std::iter::once(parts).chain(shape.iter().copied()).collect::<Dims>())?;
    sizes.weight_gradient(input.values(), grad.packed(DType::F32)?.values(), out.values_mut());
    if parts == 1 { out.reshape(shape) } else { reduce(Reduction::Sum, &out, &[0], DType::F32) }
}
