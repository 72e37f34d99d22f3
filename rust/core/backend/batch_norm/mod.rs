//! BatchNorm, or with `groups` GroupNorm, and their gradients, computed in f32. No size is 0.

pub(crate) mod gpu;

use crate::array::Array;
use crate::{DType, Device, Result};
use tapegrad_kernels::batch_norm::BatchNorm;

/// Smaller planes leave most of a vector empty.
const LEAST_AREA: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Norm<'a> {
    pub input: &'a Array,
    pub weight: Option<&'a Array>,
    pub groups: Option<usize>,
    pub is_frozen: bool,
    pub eps: f64,
}

fn columns(pairs: &Array) -> Result<[Array; 2]> {
    let column = |index: usize| pairs.narrow(1, index..index + 1).reshape(&pairs.shape()[..1])?.copy();
    Ok([column(0)?, column(1)?])
}

pub(crate) struct Forward {
    pub out: Array,
    /// What [`Norm::backward`] needs of the statistics.
    pub stats: Array,
    /// Each channel's mean and biased variance, where BatchNorm has found them.
    pub moments: Option<[Array; 2]>,
}

impl Norm<'_> {
    fn area(self) -> usize {
        self.input.shape()[2..].iter().product()
    }

    fn gives_moments(self) -> bool {
        self.groups.is_none() && !self.is_frozen
    }

    pub fn has_kernel(self) -> bool {
        match self.input.device() {
            Device::Cpu => self.area() >= LEAST_AREA || (self.area() == 1 && self.groups.is_none()),
            _ => gpu::has_kernel(self),
        }
    }

    /// A frozen one is `given` each channel's mean and variance.
    pub fn forward(self, bias: Option<&Array>, given: Option<[&Array; 2]>) -> Result<Forward> {
        if self.input.device() != Device::Cpu {
            return gpu::forward(self, bias, given);
        }
        let (bias, shape) = (bias.map(|bias| bias.packed(DType::F32)).transpose()?, self.input.shape());
        let mut stats = self.pairs(self.groups.map_or(shape[1], |groups| shape[0] * groups))?;
        for (column, values) in given.into_iter().flatten().enumerate() {
            stats.narrow(1, column..column + 1).assign(&values.reshape(&[shape[1], 1])?)?;
        }
        let out = self.run(|kernel, out| kernel.forward(bias.as_ref().map(Array::values), out, stats.values_mut()))?;
        Ok(Forward { out, moments: self.gives_moments().then(|| columns(&stats)).transpose()?, stats })
    }

    /// The input's gradient. With `has_parameters` the weight's and the bias's follow, for each channel, or with groups
    /// for each sample's each channel.
    pub fn backward(self, stats: &Array, grad: &Array, has_parameters: bool) -> Result<Vec<Array>> {
        if self.input.device() != Device::Cpu {
            return gpu::backward(self, stats, grad, has_parameters);
        }
        let (grad, shape) = (grad.packed(DType::F32)?, self.input.shape());
        let mut sums = self.pairs(shape[1] * self.groups.map_or(1, |_| shape[0]))?;
        let out = self.run(|kernel, out| kernel.backward(stats.values(), grad.values(), out, sums.values_mut()))?;
        let of_parameters = has_parameters.then(|| columns(&sums)).transpose()?;
        Ok(std::iter::once(out).chain(of_parameters.into_iter().flatten()).collect())
    }

    fn pairs(self, rows: usize) -> Result<Array> {
        Array::empty(&[rows, 2], DType::F32, self.input.device())
    }

    fn run(self, pass: impl FnOnce(BatchNorm, &mut [f32])) -> Result<Array> {
        let (input, weight) =
            (self.input.packed(DType::F32)?, self.weight.map(|weight| weight.packed(DType::F32)).transpose()?);
        let (channels, area, mut out) = (input.shape()[1], self.area(), input.sibling(input.shape())?);
        let (Self { groups, is_frozen, eps, .. }, input, weight) =
            (self, input.values(), weight.as_ref().map(Array::values));
        pass(BatchNorm { channels, area, groups, is_frozen, input, weight, eps: eps as f32 }, out.values_mut());
        Ok(out)
    }
}
