//! Running sums and sorting.

use super::dims::wrap_dim;
use crate::array::Array;
use crate::autograd::{Pass, grads, record_computed};
use crate::backend::sequence as backend;
use crate::{DType, Result, Tensor};

/// Runs a kernel for the last dimension along any, into a contiguous array of the given type.
fn along(array: &Array, dim: usize, dtype: DType, kernel: impl Fn(&Array) -> Result<Array>) -> Result<Array> {
    if array.numel() == 0 {
        return Array::empty(array.shape(), dtype, array.device());
    }
    if array.shape().is_empty() {
        return kernel(&array.reshape(&[1])?)?.reshape(&[]);
    }
    let mut order: Vec<_> = (0..array.shape().len()).collect();
    order.swap(dim, array.shape().len() - 1);
    let result = kernel(&array.view(array.layout().permuted(&order)))?;
    result.view(result.layout().permuted(&order)).packed(dtype)
}

impl Tensor {
    /// The total up to each element. Integers and bools sum as int64.
    pub fn cumsum(&self, dim: isize) -> Result<Tensor> {
        let input = if self.dtype().is_float() { self.clone() } else { self.to_dtype(DType::I64)? };
        input.running_total(wrap_dim("cumsum", dim, self.ndim())?, false)
    }

    fn running_total(&self, dim: usize, reverse: bool) -> Result<Tensor> {
        let out = along(&self.array(), dim, self.dtype(), |rows| backend::running_total(rows, reverse))?;
        record_computed(
            "cumsum",
            &[Some(self)],
            out,
            |_| move |pass: &Pass| grads![pass; pass.grad().running_total(dim, !reverse)?],
        )
    }

    /// The positions that sort a dimension. Equal values keep their order, and NaN counts as largest.
    pub fn argsort(&self, dim: isize, descending: bool) -> Result<Tensor> {
        along(&self.array(), wrap_dim("sort", dim, self.ndim())?, DType::I64, |rows| backend::argsort(rows, descending))
            .map(Tensor::from)
    }
}
