//! Tensors, a tape and AdamW, on tuned CPU kernels and, through wgpu, on any GPU.
//!
//! ```
//! use tapegrad::optim::{AdamW, AdamWOptions};
//! use tapegrad::{DType, Device, Tensor};
//!
//! let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], &[3, 1])?;
//! let y = (2.0 * &x)?;
//! let w = Tensor::zeros(&[1, 1], DType::F32, Device::Cpu)?.requiring_grad()?;
//! let mut optimizer = AdamW::new(vec![w.clone()], AdamWOptions { lr: 0.1, weight_decay: 0.0, ..Default::default() });
//! for _ in 0..300 {
//!     let loss = (x.matmul(&w) - &y)?.pow(2)?.mean(None, false)?;
//!     loss.backward()?;
//!     optimizer.step()?;
//!     optimizer.zero_grad();
//! }
//! assert_eq!(format!("{w:.2}"), "tensor([[2.00]], requires_grad=True)");
//! # Ok::<(), tapegrad::Error>(())
//! ```
//!
//! Start at [`Tensor`]. Layers and losses are in [`ops`], optimizers in [`optim`], and saving in [`io`]. Bad input is
//! an [`Error`], never a panic. The `serde` feature makes [`Tensor`] and [`Device`] serializable.
//!
//! What these pages do not show is there for the Python bindings, and may change in any release.

#![warn(missing_docs)]

// Imports run one way, down this list.
#[macro_use]
mod error;

pub mod device;

#[doc(hidden)]
pub mod profile;

mod array;

mod backend;

pub mod autograd;

pub mod ops;

pub mod optim;

#[doc(hidden)]
pub mod replay;

pub mod io;

mod display;

// The unit tests cover it without the feature, which would cost a second build of the crate.
#[cfg(any(test, feature = "serde"))]
mod serialize;

pub use array::{Array, Dims, allow_races, can_store, default_float, promote_types, set_default_float};
pub use autograd::Tensor;
#[doc(hidden)]
pub use backend::precision::{half_products, set_half_products};
pub use device::Device;
pub use error::{Error, Result};
pub use half::{bf16, f16};
#[doc(inline)]
pub use tapegrad_kernels::matmul::{allow_bfloat16_products, blas, has_bfloat16_products};
pub use tapegrad_kernels::{Complex, DType, Element, Scalar};
#[doc(hidden)]
pub use tapegrad_kernels::{Isa, Kind};

/// How many CPU threads the kernels use.
pub mod threads {
    #[doc(hidden)]
    pub use tapegrad_kernels::threads::MAX_THREADS;
    #[doc(inline)]
    pub use tapegrad_kernels::threads::{count, set_count};
}

/// The GPU's matmul tilings, for the bindings, benchmarks and tests.
#[doc(hidden)]
pub mod tuning {
    pub use crate::backend::matmul::cut::{chosen_matmul_tiling, force_matmul_tiling, matmul_tilings};
    pub use crate::backend::matmul::speeds::{find_cache_with, matmul_speeds, set_matmul_speeds};
}

#[cfg(test)]
mod tests;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
