//! Each kernel family on arrays, for the CPU and for the GPU side by side.
//!
//! Shapes, types and devices were settled by the caller, and only copies and fills meet the meta device. Nothing here moves data between devices
//! except `transfer`.

/// Evaluates `$body` with `$T` naming the Rust type that adds as a compute type does.
macro_rules! with_summable {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_summable!(@ $dtype, $T, $body, F32 f32, F64 f64, C128 tapegrad_kernels::Complex<f64>, ComplexStep tapegrad_kernels::ComplexStep, I64 std::num::Wrapping<i64>)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
            other => unreachable!("{other} is not a compute type"),
        }
    };
}

pub(crate) mod attention;
pub(crate) mod batch_norm;
pub(crate) mod cell;
pub(crate) mod convolution;
pub(crate) mod cross_entropy;
pub(crate) mod custom;
pub(crate) mod index;
mod launch;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod optim;
pub(crate) mod patches;
pub(crate) mod pointwise;
pub(crate) mod pooling;
pub(crate) mod precision;
pub(crate) mod quantised;
pub(crate) mod random;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod require;
pub(crate) mod rope;
pub(crate) mod scan;
mod scatter;
pub(crate) mod select;
pub(crate) mod softmax;
mod sort;
mod teams;
mod transfer;

pub(crate) use launch::MAX_ROW;
