//! The differentiable ops that are not methods of [`Tensor`](crate::Tensor): layers, losses and random numbers.

// One file a family, with each primitive's checks, kernel and gradient together. Gradients are written in
// these same ops, so higher derivatives come from leaving recording on. Each fused op has a composite,
// which serves f64, second derivatives and sizes that the kernel does not take.

mod attention;
mod batch_norm;
mod cell;
mod convert;
mod convolution;
mod create;
mod custom;
mod dims;
mod dispatch;
mod flip;
mod group_norm;
mod in_place;
mod index;
mod join;
mod loss;
mod matmul;
mod norm;
mod operators;
mod patches;
mod pointwise;
mod pointwise_gradient;
mod pooling;
mod primitive;
mod quantised;
mod random;
mod recurrent;
mod reduce;
mod rope;
mod scan;
mod select;
mod softmax;
mod view;

pub use crate::backend::cell::Cell;
#[doc(hidden)]
pub use crate::backend::pooling::{Axis, gpu::Divisor};
pub use attention::{AttentionOptions, attention};
pub use batch_norm::{batch_norm, batch_norm_frozen, track_statistics};
pub use convolution::{conv_transpose2d, conv2d};
pub use custom::Kernel;
pub use group_norm::group_norm;
#[doc(hidden)]
pub use index::Selection;
pub use join::cat;
pub use loss::{cross_entropy, cross_entropy_rows};
pub use matmul::{add_linear_, linear, linear_activation, linear_narrow};
pub use norm::{layer_norm, rms_norm};
pub use patches::Window;
pub use pointwise::{Operand, pointwise};
pub use pooling::{average_pool, max_pool};
#[doc(hidden)]
pub use quantised::Quantised;
pub use random::Generator;
pub use recurrent::Recurrence;
pub use rope::rope;
#[doc(hidden)]
pub use tapegrad_kernels::index::Combine;
#[doc(hidden)]
pub use tapegrad_kernels::pointwise::Op;
#[doc(hidden)]
pub use tapegrad_kernels::reduce::Reduction;

use crate::array::Array;
use crate::{DType, Device, Result};

/// Refuses devices that are not all the same.
fn one_device(name: &str, mut devices: impl Iterator<Item = Device>) -> Result<Device> {
    let first = devices.next().unwrap_or_default();
    if let Some(other) = devices.find(|&device| device != first) {
        bail!(
            Runtime,
            "{name}: expected all tensors to be on the same device, but found {first} and {other}: move one with .to()"
        );
    }
    Ok(first)
}

/// Refuses types that are not all the same.
fn one_dtype<'a>(name: &str, mut arrays: impl Iterator<Item = &'a Array>) -> Result<DType> {
    let first = arrays.next().map_or(DType::F32, Array::dtype);
    if let Some(other) = arrays.map(Array::dtype).find(|&dtype| dtype != first) {
        bail!(Runtime, "{name}: the operands must have the same dtype, but got {first} and {other}");
    }
    Ok(first)
}

/// Integers are computed as int64, which cannot hold every uint64.
fn check_arithmetic(name: &str, dtype: DType) -> Result<()> {
    ensure!(dtype != DType::U64, NotImplemented, "{name}: uint64 is only stored and converted: use .long() first");
    Ok(())
}

fn check_ordered(name: &str, dtype: DType) -> Result<()> {
    ensure!(!dtype.is_complex(), Runtime, "{name}: complex numbers have no order");
    check_arithmetic(name, dtype)
}

fn check_float(name: &str, array: &Array) -> Result<()> {
    ensure!(array.dtype().is_float(), Runtime, "{name}: expected a floating-point tensor, got {}", array.dtype());
    Ok(())
}

/// Whether a kernel that works along rows of `width` takes this array.
fn is_fusable(array: &Array, width: usize) -> bool {
    array.dtype().compute() == DType::F32 && array.numel() > 0 && width <= crate::backend::MAX_ROW
}
