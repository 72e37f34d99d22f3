//! The strided, batched matrix product, with its epilogue.

pub(crate) mod cut;
pub(super) mod gpu;
mod race;
pub(crate) mod speeds;
pub(super) mod tilings;

use super::pointwise::{self, Input};
use crate::array::{Array, Dims};
use crate::{DType, Device, Result, profile};
use tapegrad_kernels::matmul::{self as kernel, Addend};
use tapegrad_kernels::pointwise::Op;
use tapegrad_kernels::{Complex, ComplexStep};

/// `activation(a · b + addend)`, of `[batch..., rows, depth]` and `[batch..., depth, columns]`.
/// The operands may be different floats of up to 32 bits; otherwise their types are the same.
pub(crate) struct Matmul<'a> {
    pub a: &'a Array,
    pub b: &'a Array,
    pub addend: Addend<&'a Array>,
    pub activation: Option<Op>,
}

impl Matmul<'_> {
    /// The result, in the operands' compute type.
    pub fn run(&self) -> Result<Array> {
        self.run_as(self.a.dtype().compute())
    }

    /// The result in `dtype` where the kernel can round to that itself, as a GPU's does to 16 bits; else as [`Self::run`].
    pub fn run_as(&self, dtype: DType) -> Result<Array> {
        let mut shape = Dims::from_slice(self.a.shape());
        shape.pop();
        shape.extend(self.b.shape().last().copied());
        let is_rounded = self.a.device().is_gpu() && matches!(dtype, DType::F16 | DType::BF16) && self.a.numel() > 0;
        let mut out = Array::empty(&shape, if is_rounded { dtype } else { self.a.dtype().compute() }, self.a.device())?;
        self.run_into(&mut out)?;
        Ok(out)
    }

    /// `out` is contiguous, of the type that [`Self::run_as`] would give, and has no other views.
    pub fn run_into(&self, out: &mut Array) -> Result<()> {
        assert!(out.is_sole_owner() || out.device() != Device::Cpu);
        // SAFETY: nothing else can see it.
        unsafe { self.run_into_shared(out) }
    }

    /// [`Self::run_into`], for an `out` that has other views.
    ///
    /// # Safety
    /// It must be held for writing, and share no memory with the operands. Unless it is f32, it has no other views.
    pub unsafe fn run_into_shared(&self, out: &mut Array) -> Result<()> {
        profile::count_products(|| out.numel() * self.a.shape()[self.a.shape().len() - 1]);
        match out.device() {
            _ if out.numel() == 0 => Ok(()),
            _ if out.dtype().compute() != DType::F32 || self.a.numel() == 0 => self.plainly(out),
            Device::Cpu => {
                let bias;
                let addend = match self.addend {
                    Addend::Nothing => Addend::Nothing,
                    Addend::Output => Addend::Output,
                    Addend::Bias(array) => {
                        bias = array.packed(DType::F32)?;
                        Addend::Bias(bias.values())
                    }
                };
                // SAFETY: the caller's promise.
                let out = unsafe { out.shared_values_mut() };
                kernel::Matmul { a: self.a.strided(), b: self.b.strided(), addend, activation: self.activation }
                    .run(out);
                Ok(())
            }
            _ => gpu::run(self, out),
        }
    }

    fn plainly(&self, out: &mut Array) -> Result<()> {
        match self.addend {
            Addend::Nothing => out.fill(0.into())?,
            Addend::Bias(bias) => out.assign(bias)?,
            Addend::Output => {}
        }
        if self.a.numel() > 0 {
            ensure!(
                out.device() == Device::Cpu,
                NotImplemented,
                "matmul: the GPU multiplies only floats, not {}",
                self.a.dtype()
            );
            let (a, b) = (self.a.cast(out.dtype())?, self.b.packed(out.dtype())?);
            let a = a.strided();
            match out.dtype() {
                DType::ComplexStep => {
                    kernel::plain_matmul(a, b.values(), out.values_mut::<ComplexStep>(), |a, b, sum| a * b + sum)
                }
                DType::C128 => {
                    kernel::plain_matmul(a, b.values(), out.values_mut::<Complex<f64>>(), |a, b, sum| a * b + sum)
                }
                DType::F64 => kernel::plain_matmul(a, b.values(), out.values_mut::<f64>(), |a, b, sum| a * b + sum),
                _ => kernel::plain_matmul(a, b.values(), out.values_mut::<i64>(), |a, b, sum| {
                    a.wrapping_mul(b).wrapping_add(sum)
                }),
            }
        }
        self.activation.map_or(Ok(()), |op| pointwise::apply(op, &[Input::Array(out)], out.dtype(), out))
    }
}
