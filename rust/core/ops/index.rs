//! Picking slices by index, and adding slices at indices. Each is the other's gradient.

use super::check_devices;
use super::dims::existing_dim;
use crate::array::{Array, Dims, Layout, Shown};
use crate::autograd::{Pass, grads, record};
use crate::backend::index::{gather, scatter_add};
use crate::{DType, Result, Tensor};

fn flat_indices(name: &str, indices: &Tensor) -> Result<Array> {
    let dtype = indices.dtype();
    ensure!(matches!(dtype, DType::I64 | DType::I32), Runtime, "{name}: indices must be int64 or int32, not {dtype}");
    indices.array().reshape(&[indices.numel()])
}

/// `start` (or zeros of `shape`), plus `source`'s slices at `indices`.
fn add_slices(
    start: Option<&Tensor>,
    shape: &[usize],
    dim: usize,
    indices: &Tensor,
    source: &Tensor,
) -> Result<Tensor> {
    let (slices, dtype) = (source.array(), source.dtype());
    let mut table = match start {
        Some(start) => start.array().copy_as(Layout::contiguous(shape), dtype.compute())?,
        None => Array::full(shape, 0, dtype.compute(), slices.device())?,
    };
    scatter_add("index_add", &mut table, dim, &flat_indices("index_add", indices)?, &slices)?;
    Ok(record("index_add", &[start, Some(source)], table.cast(dtype)?, |tape| {
        let indices = tape.save(indices);
        move |pass: &Pass| grads![pass; pass.grad().clone(), pass.grad().pick("index_add", dim, &pass.load(&indices)?)?]
    }))
}

impl Tensor {
    /// The slices along `dim` at the indices, taken in row-major order.
    fn pick(&self, name: &'static str, dim: usize, indices: &Tensor) -> Result<Tensor> {
        check_devices(name, [self, indices])?;
        let out = gather(name, &self.array(), dim, &flat_indices(name, indices)?)?;
        Ok(record(name, &[Some(self)], out, |tape| {
            let (indices, shape) = (tape.save(indices), self.shape());
            move |pass: &Pass| grads![pass; add_slices(None, &shape, dim, &pass.load(&indices)?, pass.grad())?]
        }))
    }

    pub fn index_select(&self, dim: isize, indices: &Tensor) -> Result<Tensor> {
        ensure!(
            indices.ndim() <= 1,
            Index,
            "index_select: the indices must be a vector, not {}",
            Shown(&indices.shape())
        );
        self.pick("index_select", existing_dim("index_select", dim, self.ndim())?, indices)
    }

    /// A copy of this tensor with `source`'s slices added at `indices`. Repeats add up, in order.
    pub fn index_add(&self, dim: isize, indices: &Tensor, source: &Tensor) -> Result<Tensor> {
        check_devices("index_add", [self, indices, source])?;
        ensure!(indices.ndim() <= 1, Index, "index_add: the indices must be a vector, not {}", Shown(&indices.shape()));
        let (shape, dim) = (self.shape(), existing_dim("index_add", dim, self.ndim())?);
        let mut expected = shape.clone();
        expected[dim] = indices.numel();
        let fits = source.shape() == expected && source.dtype() == self.dtype();
        ensure!(
            fits,
            Runtime,
            "index_add: the source must be {} {}, but is {source:?}",
            Shown(&expected),
            self.dtype()
        );
        add_slices(Some(self), &shape, dim, indices, source)
    }

    /// This table's row for each id, in the ids' shape.
    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        let table = self.shape();
        ensure!(table.len() == 2, Runtime, "embedding: the weight must be a matrix, not {}", Shown(&table));
        self.pick("embedding", 0, ids)?.reshaped(&ids.shape().into_iter().chain([table[1]]).collect::<Dims>())
    }
}
