//! Scaled dot-product attention.

use super::primitive::{ALL_INPUTS, Arrays, Backward, Inputs, Primitive, RESULT, Reads, Specs, Tensors, left};
use super::{Generator, check_float};
use crate::array::{Array, Dims, Shown, broadcast};
use crate::autograd::{Grads, Spec};
use crate::backend::attention::{self as backend, MAX_HEAD_SIZE};
use crate::backend::precision::half_products;
use crate::{DType, Result, Tensor};
use tapegrad_kernels::attention::Options;

/// The variants of [`attention`]. Fields may be added, so end a literal with `..Default::default()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions {
    /// By default, one over the square root of the head size.
    pub scale: Option<f64>,
    /// A query sees no key that comes after it.
    pub causal: bool,
    /// The probability that a weight is dropped.
    pub dropout: f64,
    /// Lets keys and values have fewer heads, each shared by a group of query heads.
    pub grouped: bool,
    /// The first query's position among the keys, for `causal` and `window`.
    pub query_offset: usize,
    /// A query sees no key this many positions before it, or more.
    pub window: Option<usize>,
    /// Scores become `cap · tanh(score / cap)`.
    pub soft_cap: Option<f64>,
}

const NAME: &str = "scaled_dot_product_attention";

/// Scaled dot-product attention.
///
/// The operands are `[batch..., heads, positions, size]`, with leading dimensions that broadcast.
/// A bool mask is true where a query may look, and a float one is added to the scores. A query
/// that may look nowhere gets zeros.
pub fn attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    options: AttentionOptions,
) -> Result<Tensor> {
    ensure!(
        options.window != Some(0) && options.soft_cap.is_none_or(|cap| cap > 0.0),
        Value,
        "{NAME}: the window and the soft cap must be positive"
    );
    let shapes = [query, key, value].map(Tensor::shape);
    let Some(sizes) = Sizes::of(&shapes, options.grouped) else {
        bail!(
            Runtime,
            "{NAME}: query {}, key {} and value {} do not fit (..., heads, queries, size), (..., heads, keys, size) and \
             (..., heads, keys, any size). Fewer key and value heads need enable_gqa=True, and must divide the query's",
            Shown(&shapes[0]),
            Shown(&shapes[1]),
            Shown(&shapes[2])
        );
    };
    let [(queries, size), _, (keys, value_size)] =
        shapes.each_ref().map(|shape| (shape[shape.len() - 2], shape[shape.len() - 1]));
    let mask = mask.map(|mask| sizes.additive_mask(mask, queries, keys)).transpose()?;
    let inputs = [
        sizes.folded(query, sizes.heads)?,
        sizes.folded(key, sizes.shared_heads)?,
        sizes.folded(value, sizes.shared_heads)?,
    ];
    let options = Options {
        scale: options.scale.unwrap_or(1.0 / (size.max(1) as f64).sqrt()),
        causal: options.causal,
        query_offset: options.query_offset,
        // One that hides nothing is left out, whatever its size.
        window: options.window.filter(|&window| window < queries.saturating_add(options.query_offset)),
        soft_cap: options.soft_cap,
        dropout: Generator::global().dropout(options.dropout)?,
    };
    ensure!(
        options.query_offset <= i32::MAX as usize,
        Value,
        "{NAME}: the query offset {} is too large",
        options.query_offset
    );
    let [query, key, value] = inputs.each_ref().map(Some);
    let out = Attention { options, half_products: half_products(), stats: None }
        .apply(&[query, key, value, mask.as_ref()])?
        .to_dtype(inputs[0].dtype())?;
    if sizes.rank == 4 { Ok(out) } else { out.reshaped(&sizes.with_leading([queries, value_size])) }
}

/// The leading dimensions, broadcast.
struct Sizes {
    rank: usize,
    batch: Dims,
    heads: usize,
    shared_heads: usize,
}

/// (batch, [heads, positions, size]), where a missing dimension counts as 1.
fn split_heads(shape: &[usize]) -> (&[usize], [usize; 3]) {
    let (batch, rest) = shape.split_at(shape.len().saturating_sub(3));
    let mut last = [1; 3];
    last[3 - rest.len()..].copy_from_slice(rest);
    (batch, last)
}

impl Sizes {
    fn of(shapes: &[Dims; 3], grouped: bool) -> Option<Self> {
        let [(q_batch, q), (k_batch, k), (v_batch, v)] = shapes.each_ref().map(|shape| split_heads(shape));
        let batch = broadcast(&broadcast(q_batch, k_batch)?, v_batch)?;
        let shared_heads = broadcast(&[k[0]], &[v[0]])?[0];
        let heads =
            if grouped && q[0].is_multiple_of(shared_heads) { q[0] } else { broadcast(&[q[0]], &[shared_heads])?[0] };
        let rank = shapes.iter().map(Dims::len).max()?;
        (shapes.iter().all(|shape| shape.len() >= 2) && q[2] == k[2] && k[1] == v[1]).then_some(Self {
            rank,
            batch,
            heads,
            shared_heads,
        })
    }

    fn with_leading(&self, matrix: [usize; 2]) -> Dims {
        self.batch.iter().copied().chain((self.rank > 2).then_some(self.heads)).chain(matrix).collect()
    }

    /// The tensor in four dimensions, with one batch dimension and the given number of heads.
    fn folded(&self, tensor: &Tensor, heads: usize) -> Result<Tensor> {
        let shape = tensor.shape();
        let [_, rows, columns] = split_heads(&shape).1;
        let folded = [self.batch.iter().product(), heads, rows, columns];
        if *shape == folded {
            return Ok(tensor.clone());
        }
        tensor.expanded(&self.batch.iter().copied().chain([heads, rows, columns]).collect::<Dims>())?.reshaped(&folded)
    }

    fn additive_mask(&self, mask: &Tensor, queries: usize, keys: usize) -> Result<Tensor> {
        let (shape, scores, dtype) = (mask.shape(), self.with_leading([queries, keys]), mask.dtype());
        ensure!(
            dtype == DType::Bool || dtype.is_float(),
            Runtime,
            "{NAME}: the mask must be bool or floating-point, not {dtype}"
        );
        let fits = broadcast(&shape, &scores).is_some_and(|joint| joint == scores);
        ensure!(
            fits,
            Runtime,
            "{NAME}: a mask of shape {} does not broadcast to the scores' {}",
            Shown(&shape),
            Shown(&scores)
        );
        let additive = if dtype == DType::Bool { mask.choose(0.0, f64::NEG_INFINITY)? } else { mask.clone() };
        // With up to one batch dimension it already broadcasts to the folded scores.
        if self.rank <= 4 { Ok(additive) } else { self.folded(&additive, split_heads(&shape).1[0]) }
    }
}

/// Of a query, a key and a value in four dimensions, and perhaps an additive mask. The result is in their compute type.
struct Attention {
    options: Options,
    /// The backward pass computes the scores again, and must round as the forward pass did.
    half_products: bool,
    stats: Option<Array>,
}

impl Primitive for Attention {
    const HAS_FUSED_GRADIENT: bool = true;

    fn name(&self) -> &'static str {
        "attention"
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        let (dtypes, query) = ([0, 1, 2].map(|input| x[input].dtype()), x[0].shape());
        let specs = x.one(NAME, &[query[0], query[1], query[2], x[2].shape()[3]], dtypes[0].compute())?;
        check_float(NAME, &x[0])?;
        let [a, b, c] = dtypes;
        ensure!(
            a == b && b == c,
            Runtime,
            "{NAME}: query, key and value must have one dtype, but have {a}, {b} and {c}"
        );
        Ok(specs)
    }

    fn has_kernel(&self, x: &Inputs) -> bool {
        let fits = |input: usize| x[input].numel() > 0 && x[input].shape()[3] <= MAX_HEAD_SIZE;
        x[0].dtype().compute() == DType::F32 && (0..3).all(fits) && !x.is_recorded(3)
    }

    fn composite(&self, x: &Inputs) -> Result<Tensors> {
        Ok([composite([0, 1, 2].map(|input| x.tensor(input)), x.tensors[3], self.options)?].into())
    }

    fn compute(&mut self, x: &Inputs, _: &[Spec]) -> Result<Arrays> {
        let (out, stats) =
            backend::Attention::new([&x[0], &x[1], &x[2]], x.get(3), self.options, self.half_products)?.forward()?;
        self.stats = Some(stats);
        Ok([out].into())
    }

    fn reads(&self, _: usize) -> Reads {
        ALL_INPUTS | RESULT
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        let inputs = [pass.input(0)?.array(), pass.input(1)?.array(), pass.input(2)?.array()];
        let mask = pass.optional(3)?.as_ref().map(Tensor::array);
        let kernel = backend::Attention::new(inputs.each_ref(), mask.as_ref(), self.options, self.half_products)?;
        pass.of_arrays(kernel.backward(&pass.result()?.array(), left(&self.stats), &pass.grad().array())?)
    }
}

fn composite([query, key, value]: [&Tensor; 3], mask: Option<&Tensor>, options: Options) -> Result<Tensor> {
    let (heads, queries, keys, device) = (query.shape()[1], query.shape()[2], key.shape()[2], query.device());
    let for_each_head = |shared: &Tensor| {
        let s = shared.shape();
        shared
            .widened()?
            .unsqueeze(2)?
            .expanded(&[s[0], s[1], heads / s[1].max(1), s[2], s[3]])?
            .reshaped(&[s[0], heads, s[2], s[3]])
    };
    let mut scores = query.widened()?.mul(options.scale)?.matmul(&for_each_head(key)?.transpose(2, 3)?)?;
    if let Some(cap) = options.soft_cap {
        scores = scores.div(cap)?.tanh()?.mul(cap)?;
    }
    if let Some(mask) = mask {
        scores = scores.add(mask.to_dtype(scores.dtype())?)?;
    }
    let distance = Tensor::arange(queries, device)?
        .add(options.query_offset as i64)?
        .unsqueeze(1)?
        .sub(Tensor::arange(keys, device)?)?;
    if options.causal {
        scores = distance.lt(0)?.choose(f64::NEG_INFINITY, scores)?;
    }
    if let Some(window) = options.window {
        scores = distance.lt(window as i64)?.choose(scores, f64::NEG_INFINITY)?;
    }
    let blind = scores.ne(f64::NEG_INFINITY)?.sum(Some(&[3]), true)?.eq(0)?;
    let weights = blind.choose(0.0, blind.choose(0.0, scores)?.softmax(3)?)?;
    options.dropout.map_or(Ok(weights.clone()), |mask| weights.drop_by(mask))?.matmul(&for_each_head(value)?)
}
