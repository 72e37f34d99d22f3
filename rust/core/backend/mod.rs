//! Each kernel family on arrays, for the CPU and for the GPU side by side.
//!
//! Shapes, types and devices were settled by the caller. Nothing here moves data between devices
//! except `transfer`.

pub(crate) mod attention;
pub(crate) mod cross_entropy;
pub(crate) mod index;
mod launch;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod optim;
pub(crate) mod pointwise;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod softmax;
mod transfer;

pub(crate) use launch::MAX_ROW;
