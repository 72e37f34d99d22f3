//! tapegrad's CPU kernels, their SIMD dispatch and the thread pool.
//!
//! Callers settle shapes, types and bounds first; a kernel only asserts what its memory safety
//! needs. Every result has the same bits for any number of threads.
//!
//! This crate is a part of `tapegrad`, which re-exports what is documented here. The kernels
//! themselves may change in any release.

#![warn(missing_docs)]

#[macro_use]
mod simd;
#[macro_use]
mod dtype;

#[doc(hidden)]
pub mod attention;
#[doc(hidden)]
pub mod batch_norm;
mod columns;
mod complex_step;
#[doc(hidden)]
pub mod convolution;
#[doc(hidden)]
pub mod cross_entropy;
mod element;
#[doc(hidden)]
pub mod flip;
mod float8;
#[doc(hidden)]
pub mod index;
#[doc(hidden)]
pub mod matmul;
mod matrix;
#[doc(hidden)]
pub mod muon;
#[doc(hidden)]
pub mod norm;
#[doc(hidden)]
pub mod optim;
mod pack;
#[doc(hidden)]
pub mod patches;
#[doc(hidden)]
pub mod pointwise;
#[doc(hidden)]
pub mod pooling;
#[doc(hidden)]
pub mod quantised;
#[doc(hidden)]
pub mod random;
mod real;
#[doc(hidden)]
pub mod recurrent;
#[doc(hidden)]
pub mod reduce;
#[doc(hidden)]
pub mod rope;
#[doc(hidden)]
pub mod scan;
mod scratch;
#[doc(hidden)]
pub mod select;
#[doc(hidden)]
pub mod softmax;
mod strided;
#[doc(hidden)]
pub mod threads;

pub use complex_step::ComplexStep;
pub use dtype::{DType, Kind, Scalar};
pub use element::Element;
pub use num_complex::Complex;
pub use simd::Isa;
pub use strided::Strided;
