//! A recurrent cell over a whole sequence, in f32. No size is 0.
//!
//! The CPU packs the hidden weights once for all steps. On a GPU a step is two dispatches at any size: a product, and
//! the cell, which adds up that product's parts. The weights' gradient is one product at the end.

use super::cell::{Arriving, Cell, Gradients, Step, readable};
use super::matmul::Matmul;
use super::matmul::gpu::run_in_parts;
use crate::array::Array;
use crate::{DType, Device, Result, profile};
use std::ops::Range;
use tapegrad_kernels::Strided;
use tapegrad_kernels::matmul::{self as kernel, Addend, Packed};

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
    Array::empty(&[Packed::len_for([matrix.shape()[0], matrix.shape()[1]])], DType::F32, Device::Cpu)
}

fn transposed(matrix: &Array) -> Array {
    matrix.view(matrix.layout().permuted(&[1, 0]))
}

/// The matrix of one step, or of one state.
fn at(all: &Array, index: usize) -> Result<Array> {
    all.narrow(0, span(index, 1)).reshape(&all.shape()[1..])
}

fn product(a: &Array, b: &Array) -> Result<Array> {
    Matmul { a, b, addend: Addend::Nothing, activation: None }.run()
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
        let (from_input, bias) = (readable(from_input)?, bias.map(readable).transpose()?);
        let (steps, batch, size) = (from_input.shape()[0], from_input.shape()[1], weight.shape()[1]);
        let empty = |shape: &[usize]| Array::empty(shape, DType::F32, weight.device());
        let hidden = empty(&[steps + 1, batch, size])?;
        let kept = if cell.gated().is_some() { empty(hidden.shape())? } else { hidden.clone() };
        let mut sweep = Self { cell, reverse, steps, batch, size, hidden, kept, gates: empty(from_input.shape())? };
        for (all, given) in [&sweep.hidden, &sweep.kept].into_iter().zip(state) {
            at(all, if reverse { steps } else { 0 })?.assign(given)?;
        }
        match weight.device() {
            Device::Cpu => sweep.forward_on_cpu(&from_input, weight, bias.as_ref())?,
            _ => sweep.forward_on_gpu(&from_input, weight, bias.as_ref())?,
        }
        Ok(sweep)
    }

    fn forward_on_cpu(&mut self, from_input: &Array, weight: &Array, bias: Option<&Array>) -> Result<()> {
        let (cell, size, len, matrix) = (self.cell, self.size, self.batch * self.size, transposed(weight));
        let mut room = room_for(&matrix)?;
        let packed = Packed::new(matrix.strided(), room.values_mut());
        let addend = bias.map_or(Addend::Nothing, |bias| Addend::Bias(bias.values()));
        for (step, before, after) in self.order() {
            let (both, of_gates) = ([span(before, len), span(after, len)], span(step, len * cell.gates()));
            let [hidden, new_hidden] = self.hidden.values_mut().get_disjoint_mut(both.clone()).expect("two states");
            let [kept, new_kept] = self.kept.values_mut().get_disjoint_mut(both).expect("two states");
            let gates = &mut self.gates.values_mut()[of_gates.clone()];
            project(hidden, (&matrix, &packed), addend, gates);
            let carried = if cell == Cell::Lstm { kept } else { hidden };
            cell.on_cpu(size, carried).forward(&from_input.values()[of_gates], gates, new_kept, new_hidden);
        }
        Ok(())
    }

    fn forward_on_gpu(&self, from_input: &Array, weight: &Array, bias: Option<&Array>) -> Result<()> {
        let matrix = transposed(&readable(weight)?);
        for (step, before, after) in self.order() {
            let parts = run_in_parts(&at(&self.hidden, before)?, &matrix)?;
            let (carried, hidden) = (at(self.carried(), before)?, at(&self.hidden, after)?);
            self.step(step, after)?.forward_on_gpu(&at(from_input, step)?, &parts, bias, &carried, &hidden)?;
        }
        Ok(())
    }

    fn step(&self, step: usize, after: usize) -> Result<Step> {
        Ok(Step { cell: self.cell, gates: at(&self.gates, step)?, kept: at(&self.kept, after)? })
    }

    /// The states that a step reads directly.
    fn carried(&self) -> &Array {
        if self.cell == Cell::Lstm { &self.kept } else { &self.hidden }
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
        let last_cell = at(&self.kept, if self.reverse { 0 } else { self.steps })?;
        let results = std::iter::once(self.states(true)).chain((self.cell == Cell::Lstm).then_some(last_cell));
        results.map(|result| result.copy_as(result.layout().dense_like(), dtype)).collect()
    }

    /// From the gradients of [`Self::results`].
    pub fn backward(&self, weight: &Array, grads: [Option<Array>; 2]) -> Result<Gradients> {
        let [outer, last_cell] = grads.map(|grad| grad.as_ref().map(readable).transpose());
        let (grads, like_gates) = ([outer?, last_cell?], || self.gates.sibling(self.gates.shape()));
        let (mut to_hidden, mut to_input) = (like_gates()?, (self.cell == Cell::Gru).then(like_gates).transpose()?);
        let carried = match weight.device() {
            Device::Cpu => self.backward_on_cpu(weight, grads, &mut to_hidden, to_input.as_mut())?,
            _ => self.backward_on_gpu(weight, grads, &to_hidden, to_input.as_ref())?,
        };
        Ok(Gradients { from_input: to_input.unwrap_or_else(|| to_hidden.clone()), from_hidden: to_hidden, carried })
    }

    fn backward_on_cpu(
        &self,
        weight: &Array,
        [outer, last_cell]: [Option<Array>; 2],
        to_hidden: &mut Array,
        to_input: Option<&mut Array>,
    ) -> Result<Array> {
        let (cell, size, len) = (self.cell, self.size, self.batch * self.size);
        let zeros = |shape: &[usize]| Array::full(shape, 0, DType::F32, Device::Cpu);
        let outer = outer.map_or_else(|| zeros(&[self.steps * len]), Ok)?;
        let (mut inner, mut carry) = (zeros(&[self.batch, size])?, zeros(&[self.batch, size])?);
        last_cell.iter().try_for_each(|grad| carry.assign(grad))?;
        let to_input = to_input.map_or(&mut [][..], Array::values_mut);

        let mut room = room_for(weight)?;
        let packed = Packed::new(weight.strided(), room.values_mut());
        for (step, before, after) in self.order().rev() {
            let of_gates = span(step, len * cell.gates());
            let carried = &self.carried().values()[span(before, len)];
            let saved = [&self.gates.values()[of_gates.clone()], &self.kept.values()[span(after, len)]];
            let to_input = to_input.get_mut(of_gates.clone()).unwrap_or_default();
            let to_hidden = &mut to_hidden.values_mut()[of_gates];
            let grads = [&outer.values()[span(step, len)], inner.values()];
            cell.on_cpu(size, carried).backward(saved, grads, [carry.values_mut(), to_hidden, to_input]);
            if step != self.first_step() {
                project(to_hidden, (weight, &packed), Addend::Nothing, inner.values_mut());
            }
        }
        Ok(carry)
    }

    fn backward_on_gpu(
        &self,
        weight: &Array,
        [outer, mut later]: [Option<Array>; 2],
        to_hidden: &Array,
        to_input: Option<&Array>,
    ) -> Result<Array> {
        let (weight, carry, mut inner) = (readable(weight)?, self.hidden.sibling(&[self.batch, self.size])?, None);
        for (step, before, after) in self.order().rev() {
            let of_step = |all: Option<&Array>| all.map(|all| at(all, step)).transpose();
            let (outer, to_input, to_hidden) = (of_step(outer.as_ref())?, of_step(to_input)?, at(to_hidden, step)?);
            let arriving = Arriving { outer: outer.as_ref(), inner: inner.as_ref(), later: later.as_ref() };
            let carried = at(self.carried(), before)?;
            self.step(step, after)?.backward_on_gpu(&carried, arriving, &carry, &to_hidden, to_input.as_ref())?;
            if step != self.first_step() {
                (inner, later) = (Some(run_in_parts(&to_hidden, &weight)?), Some(carry.clone()));
            }
        }
        Ok(carry)
    }

    fn first_step(&self) -> usize {
        if self.reverse { self.steps - 1 } else { 0 }
    }

    /// What reaches the first hidden state through the weight, from the gradient of its projection.
    pub fn state_gradient(&self, from_hidden: &Array, weight: &Array) -> Result<Array> {
        product(&at(from_hidden, self.first_step())?, weight)
    }

    /// From the gradient of the hidden state's projection.
    pub fn weight_gradient(&self, from_hidden: &Array) -> Result<Array> {
        let rows = self.steps * self.batch;
        let grad = from_hidden.reshape(&[rows, self.size * self.cell.gates()])?;
        product(&transposed(&grad), &self.states(false).reshape(&[rows, self.size])?)
    }
}
