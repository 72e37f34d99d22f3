//! Moving arrays between devices, and reading their values.

use crate::array::{Array, Layout, gpu_size, hold};
use crate::{Complex, DType, Device, Element, Result, Scalar};

/// The CPU type whose bytes are those that the GPU stores.
fn wire_type(dtype: DType) -> DType {
    if dtype == DType::I64 { DType::I32 } else { dtype }
}

impl Array {
    /// This array if it is already there, else a copy on `device`.
    pub fn to_device(&self, device: Device) -> Result<Array> {
        if self.device() == device {
            return Ok(self.clone());
        }
        ensure!(self.device() != Device::Meta, NotImplemented, "cannot copy out of a meta tensor: it has no values");
        if device == Device::Meta {
            return Array::with_layout(self.layout().dense_like(), self.dtype(), device);
        }
        let _held = hold([self], []);
        if self.device() != Device::Cpu && device != Device::Cpu {
            return self.to_device(Device::Cpu)?.to_device(device);
        }
        let source = if self.layout().is_dense() { self.clone() } else { self.copy()? };
        let (flat, wire) = (source.flat(), wire_type(self.dtype()));
        let moved = if let Some(buffer) = flat.gpu_buffer() {
            let mut moved = Array::empty(flat.shape(), wire, device)?;
            buffer.download(flat.offset() * gpu_size(wire), moved.bytes_mut())?;
            moved.cast(self.dtype())?
        } else {
            if self.dtype() == DType::I64
                && let Some(value) = flat.values::<i64>().iter().find(|&&value| i32::try_from(value).is_err())
            {
                bail!(Runtime, "{value} does not fit the 32 bits that an int64 has on the GPU");
            }
            let moved = Array::empty(flat.shape(), self.dtype(), device)?;
            moved.gpu_buffer().expect("it was made on a GPU").upload(flat.cast(wire)?.bytes())?;
            moved
        };
        Ok(moved.view(Layout { offset: 0, ..source.layout().clone() }))
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let _held = hold([self], []);
        Ok(self.to_device(Device::Cpu)?.packed(T::DTYPE)?.values().to_vec())
    }

    /// The only element.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(
            self.numel() == 1,
            Runtime,
            "a tensor with {} elements cannot be converted to one number",
            self.numel()
        );
        ensure!(self.device() != Device::Meta, Runtime, "item() cannot be called on a meta tensor: it has no values");
        crate::array::refuse_complex_step(self.dtype(), "become a Python number")?;
        Ok(match self.dtype() {
            DType::F32 if self.device() == Device::Cpu => {
                let _held = crate::array::hold([self], []);
                Scalar::Float(self.values::<f32>()[0].into())
            }
            DType::Bool => Scalar::Bool(self.to_vec::<i64>()?[0] != 0),
            dtype if dtype.is_float() => Scalar::Float(self.to_vec()?[0]),
            dtype if dtype.is_complex() => {
                let Complex { re, im } = self.to_vec()?[0];
                Scalar::Complex(re, im)
            }
            DType::U64 if self.to_vec::<i64>()?[0] < 0 => {
                bail!(Runtime, "{} does not fit int64", self.to_vec::<u64>()?[0])
            }
            _ => Scalar::Int(self.to_vec()?[0]),
        })
    }
}
