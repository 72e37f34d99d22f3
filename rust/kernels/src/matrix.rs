//! Matrices as raw pointers, and the stored types that a product can read.

use crate::Strided;
use half::{bf16, f16};

/// A matrix of `T` at any strides, counted in elements.
pub(crate) struct Matrix<T = f32> {
    pub start: *mut T,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<T> Clone for Matrix<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Matrix<T> {}

impl<T> Matrix<T> {
    #[inline(always)]
    pub fn rows(start: *mut T, row_stride: usize) -> Self {
        Self { start, row_stride, column_stride: 1 }
    }

    /// One batch of a view's last two dimensions.
    pub fn of(view: &Strided, batch: usize) -> Self {
        let dims = view.shape.len() - 2;
        let start = view.start.cast::<T>().wrapping_add(view.batch_offset(dims, batch));
        Self { start, row_stride: view.strides[dims], column_stride: view.strides[dims + 1] }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    /// The part from this row and column on.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }
}

/// A number that becomes an f32 without a branch, so that loops over it vectorise.
pub(crate) trait Stored: Copy {
    fn widen(self) -> f32;
}

impl Stored for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
}

impl Stored for i8 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.into()
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

impl Stored for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let (sign, rest) = ((bits & 0x8000) << 16, bits & 0x7fff);
        let normal = (rest << 13) + if rest >= 0x7c00 { 0x7000_0000 } else { 0x3800_0000 };
        let subnormal = (rest as i32 as f32 / 16_777_216.0).to_bits();
        f32::from_bits(sign | if rest < 0x400 { subnormal } else { normal })
    }
}

/// Evaluates `$body` with `$T` naming the type that a product's operand is stored in.
macro_rules! with_stored {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::BF16 => {
                type $T = half::bf16;
                $body
            }
            $crate::DType::F16 => {
                type $T = half::f16;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}
pub(crate) use with_stored;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_float_widens_exactly() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            assert!(value.widen().to_bits() == value.to_f32().to_bits() || (value.is_nan() && value.widen().is_nan()));
        }
    }
}
