//! Copies, with another layout, type or device. The engine converts their gradients back.

use crate::array::Array;
use crate::autograd::{Pass, grads, record};
use crate::{DType, Device, Result, Tensor};

impl Tensor {
    fn copied(&self, name: &'static str, copy: Array) -> Tensor {
        record(name, &[Some(self)], copy, |_| |pass: &Pass| grads![pass; pass.grad().clone()])
    }

    /// PyTorch's `clone`: the same values in new memory, still on the tape.
    pub fn copy(&self) -> Result<Tensor> {
        Ok(self.copied("clone", self.array().copy()?))
    }

    /// This tensor if it is contiguous, else a copy that is.
    pub fn contiguous(&self) -> Result<Tensor> {
        let array = self.array();
        Ok(if array.is_contiguous() { self.clone() } else { self.copied("contiguous", array.packed(array.dtype())?) })
    }

    /// This tensor if it has the type and device, else a converted copy.
    pub fn to(&self, dtype: DType, device: Device) -> Result<Tensor> {
        let array = self.array();
        // The CPU has every type at its full width, so conversion happens on its side.
        let converted = match (array.device(), device) {
            (from, to) if from == to && array.dtype() == dtype => return Ok(self.clone()),
            (Device::Cpu, _) => array.cast(dtype)?.to_device(device)?,
            _ => array.to_device(device)?.cast(dtype)?,
        };
        Ok(self.copied("to", converted))
    }

    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        self.to(dtype, self.device())
    }

    pub fn to_device(&self, device: Device) -> Result<Tensor> {
        self.to(self.dtype(), device)
    }

    /// Narrow floats as f32, for a composite that would otherwise round at every step.
    pub(super) fn widened(&self) -> Result<Tensor> {
        self.to_dtype(self.dtype().compute())
    }
}
