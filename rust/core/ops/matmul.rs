//! Matrix products.

use super::dispatch::dispatch_in_place;
use super::pointwise_gradient::gradient;
use super::primitive::{Arrays, Backward, InPlace, Inputs, NOTHING, Primitive, RESULT, Reads, Specs, input};
use super::{Op, check_arithmetic, one_dtype, pointwise};
use crate::array::{Array, Dims, Shown, broadcast};
use crate::autograd::{Grads, Spec, grads, is_grad_enabled, is_recorded};
use crate::backend::matmul::Matmul;
use crate::{DType, Result, Tensor};
use tapegrad_kernels::matmul::Addend;

fn split_matrix(shape: &[usize]) -> (&[usize], &[usize]) {
    shape.split_at(shape.len() - 2)
}

fn transposed(tensor: &Tensor) -> Result<Tensor> {
    tensor.transpose(-1, -2)
}

/// All leading dimensions as rows.
fn as_rows(tensor: &Tensor) -> Result<Tensor> {
    let shape = tensor.shape();
    let (rows, width) = shape.split_at(shape.len() - 1);
    tensor.reshaped(&[rows.iter().product(), width[0]])
}

/// `a · b + bias`, for operands of two or more dimensions whose inner sizes agree.
#[derive(Default)]
struct Product {
    /// Whether `b` is a matrix that is stored transposed, as a linear layer's is.
    is_linear: bool,
    /// Whether `b` may be a 16-bit float beside an f32 `a`.
    is_mixed: bool,
    /// On the tape it can only be ReLU, whose gradient needs just its result.
    activation: Option<Op>,
    /// Whether `b` is a matrix whose columns are contiguous.
    by_columns: bool,
}

impl Product {
    fn right(&self, b: &Array) -> Array {
        if self.is_linear { b.view(b.layout().permuted(&[1, 0])) } else { b.clone() }
    }
}

impl Primitive for Product {
    fn name(&self) -> &'static str {
        if self.is_linear { "linear" } else { "matmul" }
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        let (name, b) = (self.name(), self.right(&x[1]));
        x.device(name)?;
        let dtype = if self.is_mixed { x[0].dtype() } else { one_dtype(name, x.arrays())? };
        ensure!(dtype != DType::Bool, Runtime, "{name}: bool tensors cannot be multiplied");
        check_arithmetic(name, dtype)?;
        let ((a_batch, a_matrix), (b_batch, b_matrix)) = (split_matrix(x[0].shape()), split_matrix(b.shape()));
        let Some(mut shape) = broadcast(a_batch, b_batch) else {
            bail!(
                Runtime,
                "matmul: the batch dimensions do not broadcast: {} @ {}",
                Shown(x[0].shape()),
                Shown(b.shape())
            );
        };
        shape.extend([a_matrix[0], b_matrix[1]]);
        self.by_columns = b_batch.is_empty() && b.strides()[0] < b.strides()[1];
        x.one(name, &shape, dtype)
    }

    /// Against a single matrix, all of `a`'s leading dimensions count as rows, which makes one large product out of
    /// many small ones.
    fn compute(&mut self, x: &Inputs, specs: &[Spec]) -> Result<Arrays> {
        let (shape, b) = (&specs[0].shape, self.right(&x[1]));
        let batched = |array: &Array| {
            array.expand(&split_matrix(shape).0.iter().chain(split_matrix(array.shape()).1).copied().collect::<Dims>())
        };
        let (a, b) = match *b.shape() {
            [depth, _] => (x[0].reshape(&[shape[..shape.len() - 1].iter().product(), depth])?, b),
            _ => (batched(&x[0]), batched(&b)),
        };
        let [a, b] = [a, b].map(read_by_kernel);
        let addend = x.get(2).map_or(Addend::Nothing, Addend::Bias);
        Ok([Matmul { a: &a?, b: &b?, addend, activation: self.activation }.run_as(specs[0].dtype)?.reshape(shape)?]
            .into())
    }

    fn reads(&self, number: usize) -> Reads {
        [input(1), input(0), NOTHING][number] | if self.activation.is_some() { RESULT } else { NOTHING }
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        let grad = &match self.activation {
            Some(op) => gradient(op, 0, pass.grad(), |_| Ok(pass.result()?.into()))?,
            None => pass.grad().clone(),
        };
        if self.is_linear && self.by_columns && !is_grad_enabled() && grad.dtype() == DType::F32 {
            return linear_gradients(pass, grad);
        }
        let a_grad = |b: Tensor| {
            let b = if self.is_linear { b } else { transposed(&b)? };
            Self { is_mixed: self.is_mixed, ..Self::default() }.apply(&[Some(grad), Some(&b), None])
        };
        // It comes out laid out as `b` is, so that a leaf can keep it without a copy.
        let b_grad = |a: Tensor| {
            let (a, grad) = if pass.shape(1).len() == 2 { (as_rows(&a)?, as_rows(grad)?) } else { (a, grad.clone()) };
            let found = if self.by_columns { transposed(&grad)?.matmul(&a)? } else { transposed(&a)?.matmul(&grad)? };
            if self.by_columns == self.is_linear { Ok(found) } else { transposed(&found) }
        };
        grads![pass; a_grad(pass.input(1)?)?, b_grad(pass.input(0)?)?, grad.clone()]
    }
}

/// On arrays: off the tape, the views that a rule in tensor ops makes are a good part of a small layer's time.
fn linear_gradients(pass: &Backward, grad: &Tensor) -> Result<Grads> {
    let rows = |array: Array| {
        let (rows, width) = array.shape().split_at(array.shape().len() - 1);
        array.reshape(&[rows.iter().product(), width[0]])
    };
    let product = |a: &Array, b: &Array| Matmul { a, b, addend: Addend::Nothing, activation: None }.run();
    let slopes = rows(grad.array())?;
    let of_input = |weight: &Array| -> Result<Tensor> {
        // Layers that read one input add to its gradient as they multiply.
        let Some(total) = pass.pass.take_gradient_so_far() else {
            return Ok(product(&slopes, weight)?.reshape(pass.shape(0))?.into());
        };
        if !takes_sums(&total.array()) {
            return total.add(Tensor::from(product(&slopes, weight)?.reshape(pass.shape(0))?));
        }
        let sum = Matmul { a: &slopes, b: weight, addend: Addend::Output, activation: None };
        // SAFETY: the engine lends only a gradient that nothing else can see.
        unsafe { sum.run_into_shared(&mut rows(total.array())?) }.map(|()| total)
    };
    grads![pass;
        of_input(&read_by_kernel(pass.input(1)?.array())?)?,
        product(&slopes.view(slopes.layout().permuted(&[1, 0])), &rows(pass.input(0)?.array())?)?.into(),
        grad.clone()
    ]
}

/// Whether a product can add to it in place.
fn takes_sums(array: &Array) -> bool {
    array.dtype() == DType::F32 && array.is_contiguous() && array.numel() > 0
}

/// `total + input · weightᵀ`, all in f32, for a contiguous total that shares no memory with the others.
struct AddLinear;

impl Primitive for AddLinear {
    fn name(&self) -> &'static str {
        "add_linear"
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        x.one(self.name(), x[0].shape(), DType::F32)
    }

    fn compute(&mut self, x: &Inputs, _: &[Spec]) -> Result<Arrays> {
        let total = x[0].sibling(x[0].shape())?;
        total.assign(&x[0])?;
        self.compute_into(x, &total).map(|()| [total].into())
    }

    fn reads(&self, number: usize) -> Reads {
        [NOTHING, input(2), input(1)][number]
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        let grad = pass.grad();
        grads![pass; grad.clone(), grad.matmul(&pass.input(2)?)?, transposed(&as_rows(grad)?)?.matmul(&as_rows(&pass.input(1)?)?)?]
    }
}

impl InPlace for AddLinear {
    fn compute_into(&mut self, x: &Inputs, target: &Array) -> Result<()> {
        let (&[columns, depth], b) = (x[2].shape(), x[2].view(x[2].layout().permuted(&[1, 0]))) else { unreachable!() };
        let rows = target.numel() / columns;
        let sum = Matmul { a: &x[1].reshape(&[rows, depth])?, b: &b, addend: Addend::Output, activation: None };
        // SAFETY: dispatch holds it, and `add_linear_` saw that it shares nothing.
        unsafe { sum.run_into_shared(&mut target.reshape(&[rows, columns])?) }
    }
}

/// Adds [`linear`] of `input` and `weight` to `total`, in the product's own pass. So an adapter makes no wide temporary.
#[doc(hidden)]
pub fn add_linear_(total: &Tensor, input: &Tensor, weight: &Tensor) -> Result<()> {
    let (sums, operands) = (total.array(), [input.array(), weight.array()]);
    let fits = match (sums.shape(), operands[0].shape(), operands[1].shape()) {
        ([outer @ .., width], [rows @ .., depth], weights) => {
            *depth > 0 && outer == rows && weights == [*width, *depth]
        }
        _ => false,
    };
    if fits
        && takes_sums(&sums)
        && operands.iter().all(|each| each.dtype() == DType::F32 && !each.shares_storage(&sums))
    {
        return dispatch_in_place(total, AddLinear, &[total, input, weight].map(Some));
    }
    total.pointwise_(Op::Add, &[total.into(), linear(input, weight, None)?.into()])
}

/// The kernel reads 16-bit floats where they lie, but not 8-bit ones.
fn read_by_kernel(array: Array) -> Result<Array> {
    if array.dtype().size() > 1 || array.dtype().is_integral() { Ok(array) } else { array.cast(DType::F32) }
}

impl Tensor {
    /// NumPy's `@`: vectors, matrices, and batches of matrices that broadcast.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        let (a, b) = (self.shape(), other.shape());
        let shapes = format_args!("{} @ {}", Shown(&a), Shown(&b));
        ensure!(!a.is_empty() && !b.is_empty(), Runtime, "matmul: both operands need at least one dimension: {shapes}");
        if a.last() != Some(&b[b.len().saturating_sub(2)]) {
            bail!(
                Runtime,
                "matmul: inner sizes differ: {shapes}{}",
                if a.last() == b.last() { ". Did you mean b.T?" } else { "" }
            );
        }
        match (a.len(), b.len()) {
            // Its gradients are scaled copies, which a product of depth 1 is slow at.
            (1, 1) if self.dtype() == DType::F32 && other.dtype() == DType::F32 => self.mul(other)?.sum(None, false),
            (_, 1) => self.matmul(&other.unsqueeze(-1)?)?.squeeze(Some(&[-1])),
            (1, _) => self.unsqueeze(0)?.matmul(other)?.squeeze(Some(&[-2])),
            _ => Product::default().apply(&[Some(self), Some(other), None]),
        }
    }
}

/// `input · weightᵀ + bias`, with the bias added by the product itself.
pub fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    linear_activation(input, weight, bias, None)
}

/// [`linear`], then a one-input op, which the product applies while its result is still in cache.
/// On the tape only ReLU is fused, since other gradients read the values before the activation.
#[doc(hidden)]
pub fn linear_activation(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    activation: Option<Op>,
) -> Result<Tensor> {
    if let Some(op) = activation {
        let plain = input.ndim() > 1
            && input.dtype().is_float()
            && weight.ndim() == 2
            && bias.is_none_or(|bias| *bias.shape() == weight.shape()[..1]);
        if !plain
            || !matches!(op, Op::Relu | Op::Gelu | Op::GeluTanh)
            || (op != Op::Relu && is_recorded(&[Some(input), Some(weight), bias]))
        {
            return pointwise(op, &[linear(input, weight, bias)?.into()]);
        }
    }
    shaped_linear(input, weight, bias, Product { activation, ..Product::default() })
}

/// [`linear`] of an f32 input and a weight and bias that are stored in 16 bits. The product reads
/// them where they lie, so a frozen model is never held in f32.
#[doc(hidden)]
pub fn linear_narrow(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let bias = bias.map(|bias| bias.to_dtype(input.dtype())).transpose()?;
    if input.dtype() != DType::F32 || weight.dtype().compute() != DType::F32 || weight.ndim() != 2 {
        return linear(input, &weight.to_dtype(input.dtype())?, bias.as_ref());
    }
    shaped_linear(input, weight, bias.as_ref(), Product { is_mixed: true, ..Product::default() })
}

/// Brings vectors, and a bias that broadcasts, to what the product takes.
fn shaped_linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, product: Product) -> Result<Tensor> {
    let (shape, weights) = (input.shape(), weight.shape());
    ensure!(
        (1..=2).contains(&weights.len()) && shape.last() == weights.last(),
        Runtime,
        "linear: an input of shape {} does not fit a weight of shape {}, which is (out_features, in_features)",
        Shown(&shape),
        Shown(&weights)
    );
    match bias {
        Some(bias) if weights.len() == 1 || *bias.shape() != [weights[0]] => {
            let (result, dtype) = (shaped_linear(input, weight, None, product)?, bias.dtype());
            let fits = dtype == result.dtype() || [dtype, result.dtype()].contains(&DType::ComplexStep);
            ensure!(
                fits,
                Runtime,
                "linear: the operands must have the same dtype, but got {} and {dtype}",
                result.dtype()
            );
            result.add(bias)
        }
        _ if weights.len() == 1 => input.matmul(weight),
        _ if shape.len() == 1 => shaped_linear(&input.unsqueeze(0)?, weight, bias, product)?.squeeze(Some(&[0])),
        _ => Product { is_linear: true, ..product }.apply(&[Some(input), Some(weight), bias]),
    }
}
