//! Frozen matrices in ggml's block formats. They are no dtype: they serve only products and the look-up of rows.

use super::primitive::{Arrays, Backward, Inputs, NOTHING, Primitive, Reads, Specs, Tensors, input};
use super::{check_float, linear};
use crate::array::{Array, Dims, Shown, hold};
use crate::autograd::{Grads, Spec, grads};
use crate::backend::quantised::{Matrix, encoded};
use crate::{DType, Device, Result, Tensor};
use tapegrad_kernels::quantised::{ENCODED, Format};

/// The largest weight whose scale a float16 holds in every format.
const LARGEST: f32 = 65504.0;

/// How to read a vector of int32 words as a matrix in blocks.
#[derive(Clone, Copy)]
pub struct Quantised {
    format: Format,
    shape: [usize; 2],
}

impl Quantised {
    /// `format` is ggml's name for it.
    pub fn new(format: &str, shape: [usize; 2]) -> Result<Self> {
        let Some(&format) = Format::ALL.iter().find(|known| known.name() == format) else {
            let known: Vec<_> = Format::ALL.iter().map(|known| known.name()).collect();
            bail!(Value, "the quantised type {format} is not supported. These are: {}", known.join(", "));
        };
        crate::array::check_size(&shape)?;
        let (name, block) = (format.name(), format.sizes()[0]);
        ensure!(
            !shape.contains(&0) && shape[1].is_multiple_of(block),
            Value,
            "{name} needs rows of whole blocks of {block}, but the shape is {}",
            Shown(&shape)
        );
        Ok(Self { format, shape })
    }

    /// Each format's name, with the weights and the bytes of a block.
    pub fn formats() -> impl Iterator<Item = (&'static str, [usize; 2])> {
        Format::ALL.iter().map(|format| (format.name(), [format.sizes()[0], format.sizes()[1]]))
    }

    fn over<'a>(&self, words: &'a Array) -> Matrix<'a> {
        Matrix { format: self.format, shape: self.shape, words }
    }

    fn check(&self, words: &Array) -> Result<()> {
        let len = self.format.bytes(self.shape[0] * self.shape[1]).div_ceil(4);
        ensure!(
            words.dtype() == DType::I32 && words.shape() == [len] && words.is_contiguous(),
            Runtime,
            "a {} matrix of {} is {len} contiguous int32, but got {} of {}",
            self.format.name(),
            Shown(&self.shape),
            Shown(words.shape()),
            words.dtype()
        );
        Ok(())
    }

    /// The words that come nearest to a matrix on the CPU.
    pub fn encode(&self, values: &Tensor) -> Result<Tensor> {
        let (values, name) = (values.array(), self.format.name());
        ensure!(ENCODED.contains(&self.format), NotImplemented, "{name} is read, but never written");
        check_float("quantise", &values)?;
        let fits = values.shape() == self.shape && values.device() == Device::Cpu;
        ensure!(
            fits,
            Runtime,
            "quantise: expected {} on the CPU, but got {}",
            Shown(&self.shape),
            Shown(values.shape())
        );
        let _held = hold([&values], []);
        let values = values.packed(DType::F32)?;
        let is_held = values.values::<f32>().iter().fold(true, |all, value| all & (value.abs() <= LARGEST));
        ensure!(is_held, Value, "quantise: {name} cannot hold a weight that is not finite, or is beyond {LARGEST}");
        encoded(self.format, &values).map(Tensor::from)
    }

    /// The row for each id, in the ids' shape; or the whole matrix. They are f32.
    pub fn decode(&self, words: &Tensor, ids: Option<&Tensor>) -> Result<Tensor> {
        let ids = ids.map(|ids| ids.check_indices("embedding", self.shape[0], false)).transpose()?;
        Rows(*self).apply(&[Some(words), ids.as_ref()])
    }

    /// [`linear`] with the matrix as its weight, which is never decoded whole.
    pub fn linear(&self, input: &Tensor, words: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        Product { matrix: *self, is_linear: true }.apply(&[Some(input), Some(words), bias])
    }
}

struct Rows(Quantised);

impl Primitive for Rows {
    fn name(&self) -> &'static str {
        "dequantise"
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        self.0.check(&x[0])?;
        let mut shape = Dims::from_slice(x.get(1).map_or(&self.0.shape[..1], Array::shape));
        shape.push(self.0.shape[1]);
        x.one(self.name(), &shape, DType::F32)
    }

    fn compute(&mut self, x: &Inputs, specs: &[Spec]) -> Result<Arrays> {
        let ids = x.get(1).map(|ids| ids.packed(DType::I64)).transpose()?;
        Ok([self.0.over(&x[0]).rows(ids.as_ref())?.reshape(&specs[0].shape)?].into())
    }

    fn backward(&self, _: &Backward) -> Result<Grads> {
        unreachable!("integers have no gradient")
    }
}

/// An input, times the matrix or its transpose. Each is the other's gradient.
struct Product {
    matrix: Quantised,
    is_linear: bool,
}

impl Primitive for Product {
    fn name(&self) -> &'static str {
        "quantised_linear"
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        let [rows, columns] = self.matrix.shape;
        let (depth, width) = if self.is_linear { (columns, rows) } else { (rows, columns) };
        let mut shape = Dims::from_slice(x[0].shape());
        self.matrix.check(&x[1])?;
        check_float("linear", &x[0])?;
        ensure!(
            shape.pop() == Some(depth) && x.get(2).is_none_or(|bias| bias.shape() == [width]),
            Runtime,
            "linear: an input of shape {}, or its bias, does not fit a weight of shape {}",
            Shown(x[0].shape()),
            Shown(&self.matrix.shape)
        );
        shape.push(width);
        x.one("linear", &shape, x[0].dtype())
    }

    fn has_kernel(&self, x: &Inputs) -> bool {
        x[0].dtype().compute() == DType::F32
    }

    fn composite(&self, x: &Inputs) -> Result<Tensors> {
        let weight = self.matrix.decode(x.tensor(1), None)?.to_dtype(x[0].dtype())?;
        let bias = x.tensors[2].map(|bias| bias.to_dtype(x[0].dtype())).transpose()?;
        Ok([linear(x.tensor(0), &if self.is_linear { weight } else { weight.transpose(0, 1)? }, bias.as_ref())?].into())
    }

    fn compute(&mut self, x: &Inputs, specs: &[Spec]) -> Result<Arrays> {
        let depth = self.matrix.shape[usize::from(self.is_linear)];
        let rows = x[0].packed(DType::F32)?.reshape(&[x[0].numel() / depth, depth])?;
        let bias = x.get(2).map(|bias| bias.packed(DType::F32)).transpose()?;
        Ok([self.matrix.over(&x[1]).product(&rows, self.is_linear, bias.as_ref())?.reshape(&specs[0].shape)?].into())
    }

    fn reads(&self, number: usize) -> Reads {
        if number == 0 { input(1) } else { NOTHING }
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        let (other, grad) = (Self { is_linear: !self.is_linear, ..*self }, pass.grad());
        grads![pass; other.apply(&[Some(grad), Some(&pass.input(1)?), None])?, grad.clone(), grad.clone()]
    }
}
