//! An LSTM or a GRU over a whole sequence, on the CPU, in f32. No size is 0.
//!
//! The hidden weights are packed once for all steps, and their gradient is one product at the end.

use super::matmul::Matmul;
use crate::array::Array;
use crate::{DType, Device, Result, profile};
use std::ops::Range;
use tapegrad_kernels::Strided;
use tapegrad_kernels::matmul::{self as kernel, Addend, Packed};
use tapegrad_kernels::recurrent::{Cell, Step};

/// A finished forward pass. `hidden` and `kept` have one more state than there are steps, for the
/// first: at the start, or in reverse at the end.
pub(crate) struct Sweep {
    cell: Cell,
    reverse: bool,
    steps: usize,
    batch: usize,
    size: usize,
    hidden: Array,
    kept: Array,
    gates: Array,
}

fn empty(shape: &[usize]) -> Result<Array> {
    Array::empty(shape, DType::F32, Device::Cpu)
}

fn span(index: usize, len: usize) -> Range<usize> {
    index * len..(index + 1) * len
}

/// `out = rows · matrix + addend`, with the matrix already packed.
fn project(rows: &mut [f32], (matrix, packed): (&Array, &Packed), addend: Addend<&[f32]>, out: &mut [f32]) {
    let depth = matrix.shape()[0];
    let (shape, strides) = ([rows.len() / depth, depth], [depth, 1]);
    profile::count_products(|| out.len() * depth);
    let a = Strided::from_slice(rows, &shape, &strides);
    kernel::Matmul { a, b: matrix.strided(), addend, activation: None }.run_packed(packed, out);
}

fn room_for(matrix: &Array) -> Result<Array> {
    empty(&[Packed::len_for([matrix.shape()[0], matrix.shape()[1]])])
}

impl Sweep {
    /// `from_input` is `[steps, batch, gates · size]`, and the state is the hidden one and then an LSTM's cell.
    pub fn run(
        cell: Cell,
        reverse: bool,
        from_input: &Array,
        state: &[Array],
        weight: &Array,
        bias: Option<&Array>,
    ) -> Result<Self> {
        let (from_input, bias) =
            (from_input.packed(DType::F32)?, bias.map(|bias| bias.packed(DType::F32)).transpose()?);
        let (steps, batch, size) = (from_input.shape()[0], from_input.shape()[1], weight.shape()[1]);
        let (hidden, kept) = (empty(&[steps + 1, batch, size])?, empty(&[steps + 1, batch, size])?);
        let mut sweep = Self { cell, reverse, steps, batch, size, hidden, kept, gates: empty(from_input.shape())? };
        let first = span(if reverse { steps } else { 0 }, 1);
        [&sweep.hidden, &sweep.kept]
            .iter()
            .zip(state)
            .try_for_each(|(all, given)| all.narrow(0, first.clone()).assign(given))?;

        let matrix = weight.view(weight.layout().permuted(&[1, 0]));
        let mut room = room_for(&matrix)?;
        let (packed, len) = (Packed::new(matrix.strided(), room.values_mut()), batch * size);
        let addend = bias.as_ref().map_or(Addend::Nothing, |bias| Addend::Bias(bias.values()));
        for (step, before, after) in sweep.order() {
            let (both, of_gates) = ([span(before, len), span(after, len)], span(step, len * cell.gates()));
            let [hidden, new_hidden] = sweep.hidden.values_mut().get_disjoint_mut(both.clone()).expect("two states");
            let [kept, new_kept] = sweep.kept.values_mut().get_disjoint_mut(both).expect("two states");
            let gates = &mut sweep.gates.values_mut()[of_gates.clone()];
            project(hidden, (&matrix, &packed), addend, gates);
            let carried = if cell == Cell::Lstm { kept } else { hidden };
            Step { cell, size, carried }.forward(&from_input.values()[of_gates], gates, new_kept, new_hidden);
        }
        Ok(sweep)
    }

    /// Each step, with the states before and after it.
    fn order(&self) -> impl DoubleEndedIterator<Item = (usize, usize, usize)> + use<> {
        let (steps, reverse) = (self.steps, self.reverse);
        (0..steps).map(move |i| if reverse { (steps - 1 - i, steps - i, steps - 1 - i) } else { (i, i, i + 1) })
    }

    /// The hidden state before each step, or after it.
    fn states(&self, after: bool) -> Array {
        let first = usize::from(after != self.reverse);
        self.hidden.narrow(0, first..first + self.steps)
    }

    /// Copies of every step's hidden state and, for an LSTM, of the last cell state.
    pub fn results(&self, dtype: DType) -> Result<Vec<Array>> {
        let last_cell = self
            .kept
            .narrow(0, span(if self.reverse { 0 } else { self.steps }, 1))
            .reshape(&[self.batch, self.size])?;
        let results = std::iter::once(self.states(true)).chain((self.cell == Cell::Lstm).then_some(last_cell));
        results.map(|result| result.copy_as(result.layout().dense_like(), dtype)).collect()
    }

    /// From the gradients of [`Self::results`].
    pub fn backward(&self, weight: &Array, grads: [Option<Array>; 2]) -> Result<Gradients> {
        let (cell, size, len) = (self.cell, self.size, self.batch * self.size);
        let zeros = |shape: &[usize]| Array::full(shape, 0, DType::F32, Device::Cpu);
        let outer = grads[0].as_ref().map_or_else(|| zeros(&[self.steps * len]), |grad| grad.packed(DType::F32))?;
        let (mut inner, mut carry) = (zeros(&[self.batch, size])?, zeros(&[self.batch, size])?);
        grads[1].iter().try_for_each(|grad| carry.assign(grad))?;
        let mut to_hidden = empty(self.gates.shape())?;
        let mut to_input = empty(if cell == Cell::Gru { self.gates.shape() } else { &[0] })?;

        let mut room = room_for(weight)?;
        let packed = Packed::new(weight.strided(), room.values_mut());
        for (step, before, after) in self.order().rev() {
            let of_gates = span(step, len * cell.gates());
            let carried = &if cell == Cell::Lstm { &self.kept } else { &self.hidden }.values()[span(before, len)];
            let saved = [&self.gates.values()[of_gates.clone()], &self.kept.values()[span(after, len)]];
            let to_input = to_input.values_mut().get_mut(of_gates.clone()).unwrap_or_default();
            let to_hidden = &mut to_hidden.values_mut()[of_gates];
            let grads = [&outer.values()[span(step, len)], inner.values()];
            Step { cell, size, carried }.backward(saved, grads, [carry.values_mut(), to_hidden, to_input]);
            project(to_hidden, (weight, &packed), Addend::Nothing, inner.values_mut());
        }
        let from_input = if cell == Cell::Gru { to_input } else { to_hidden.clone() };
        Ok(Gradients { from_input, from_hidden: to_hidden, through_weight: inner, carried: carry })
    }

    /// From the gradient of the hidden state's projection.
    pub fn weight_gradient(&self, from_hidden: &Array) -> Result<Array> {
        let rows = self.steps * self.batch;
        let (grad, states) = (
            from_hidden.reshape(&[rows, self.size * self.cell.gates()])?,
            self.states(false).reshape(&[rows, self.size])?,
        );
        Matmul { a: &grad.view(grad.layout().permuted(&[1, 0])), b: &states, addend: Addend::Nothing, activation: None }
            .run()
    }
}

pub(crate) struct Gradients {
    /// Those of the two projections, at every step.
    pub from_input: Array,
    pub from_hidden: Array,
    /// What reaches the first hidden state through the weight.
    pub through_weight: Array,
    /// What reaches an LSTM's first cell state, or a GRU's first hidden state directly.
    pub carried: Array,
}
