//! Tiled attention on `[batch, heads, positions, size]` arrays, with results in f32. No size is 0.

mod gpu;

use crate::array::{Array, Layout};
use crate::{DType, Device, Result, profile};
use tapegrad_kernels::attention::{self as kernel, Options};

/// The largest head that the fused kernels take.
pub(crate) const MAX_HEAD_SIZE: usize = 512;

pub(crate) struct Attention {
    query: Array,
    key: Array,
    value: Array,
    mask: Option<Array>,
    options: Options,
    /// As [`half_products`](super::precision::half_products) was in the forward pass.
    half_products: bool,
}

fn with_contiguous_rows(array: &Array, dtype: DType) -> Result<Array> {
    match array.dtype() == dtype && (array.strides()[3] == 1 || array.shape()[3] == 1) {
        true => Ok(array.clone()),
        false => array.packed(dtype),
    }
}

/// An array like `model` but for its head size. If `model` is a transposed
/// `[batch, positions, heads, size]`, so is this, and transposing it back costs no copy.
fn laid_out_like(model: &Array, size: usize) -> Result<Array> {
    let (shape, strides) = (model.shape(), model.strides());
    let order = if strides[2] > strides[1] && strides[1] > 0 { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    Array::with_layout(
        Layout::dense(&[shape[0], shape[1], shape[2], size], order.into_iter()),
        DType::F32,
        model.device(),
    )
}

impl Attention {
    /// The mask is additive, and broadcasts to `[batch, heads, queries, keys]`.
    pub fn new(
        [query, key, value]: [&Array; 3],
        mask: Option<&Array>,
        options: Options,
        half_products: bool,
    ) -> Result<Self> {
        let scores = [query.shape()[0], query.shape()[1], query.shape()[2], key.shape()[2]];
        let mask = mask.map(|mask| mask.cast(DType::F32)).transpose()?.map(|mask| mask.expand(&scores));
        // A GPU's kernels differ in the type that they read.
        let dtype = if query.device() == Device::Cpu { DType::F32 } else { query.dtype() };
        Ok(Self {
            query: with_contiguous_rows(query, dtype)?,
            key: with_contiguous_rows(key, dtype)?,
            value: with_contiguous_rows(value, dtype)?,
            mask,
            options,
            half_products,
        })
    }

    fn kernel(&self) -> kernel::Attention<'_> {
        let (query, key, value) = (self.query.strided(), self.key.strided(), self.value.strided());
        kernel::Attention { query, key, value, mask: self.mask.as_ref().map(Array::strided), options: self.options }
    }

    fn query_rows(&self) -> usize {
        self.query.shape()[..3].iter().product()
    }

    /// The forward pass's multiply-adds, over the keys that each query sees.
    fn products(&self) -> usize {
        let (query, value) = (self.query.shape(), self.value.shape());
        let pairs: usize = (0..query[2]).map(|at| self.options.visible_keys(at..at + 1, value[2]).len()).sum();
        query[0] * query[1] * pairs * (query[3] + value[3])
    }

    /// The result, and the statistics that `backward` needs.
    pub fn forward(&self) -> Result<(Array, Array)> {
        profile::count_products(|| self.products());
        let out = laid_out_like(&self.query, self.value.shape()[3])?;
        let mut stats = out.sibling(&[self.query_rows(), 2])?;
        if out.device() == Device::Cpu {
            self.kernel().forward(out.strided(), stats.values_mut());
        } else {
            gpu::forward(self, &out, &stats)?;
        }
        Ok((out, stats))
    }

    /// The width of the `[batch, positions, width]` array that the query, the key and the value were
    /// cut from, if they were. Their gradients are then laid out alike, and join without a copy.
    fn projection_width(&self) -> Option<usize> {
        let (inputs, positions) = ([&self.query, &self.key, &self.value], self.query.shape()[2]);
        let widths = inputs.map(|input| input.shape()[1] * input.shape()[3]);
        let (width, starts) = (widths.iter().sum(), [0, widths[0], widths[0] + widths[1]]);
        let is_part = |(input, start): (&Array, usize)| {
            input.shares_storage(&self.query)
                && input.offset() == self.query.offset() + start
                && input.shape()[2] == positions
                && (input.shape()[0] == 1 || input.strides()[0] == positions * width)
                && input.strides()[1..] == [input.shape()[3], width, 1]
        };
        inputs.into_iter().zip(starts).all(is_part).then_some(width)
    }

    /// The gradients of the query, the key and the value.
    pub fn backward(&self, result: &Array, stats: &Array, grad: &Array) -> Result<[Array; 3]> {
        // The scores that it computes again are no part of the gradient's arithmetic.
        profile::count_products(|| 2 * self.products());
        let grad = with_contiguous_rows(grad, DType::F32)?;
        let like = |input: &Array| laid_out_like(input, input.shape()[3]);
        let grads = match self.projection_width() {
            Some(width) if grad.device() == Device::Cpu => {
                let whole = grad.sibling(&[self.query.shape()[0], self.query.shape()[2], width])?;
                [&self.query, &self.key, &self.value].map(|input| {
                    whole.view(Layout { offset: input.offset() - self.query.offset(), ..input.layout().clone() })
                })
            }
            _ => [like(&self.query)?, like(&self.key)?, like(&self.value)?],
        };
        if grad.device() == Device::Cpu {
            self.kernel().backward(
                result.strided(),
                stats.values(),
                grad.strided(),
                grads.each_ref().map(Array::strided),
            );
        } else {
            gpu::backward(self, result, stats, &grad, &grads)?;
        }
        Ok(grads)
    }
}
