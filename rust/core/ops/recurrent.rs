//! One LSTM or GRU layer, in one direction.

use super::dispatch::dispatch;
use super::primitive::{Arrays, Backward, Inputs, Primitive, Specs, Tensors, left};
use super::{cat, linear};
use crate::autograd::{Grads, Spec, grads};
use crate::backend::recurrent::Sweep;
use crate::{Result, Tensor};
use tapegrad_kernels::recurrent::Cell;

/// A layer's recurrent part. The weight is `[gates · size, size]`, in PyTorch's order of gates.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Recurrence<'a> {
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    /// Whether it starts from the last step.
    pub reverse: bool,
}

impl Recurrence<'_> {
    /// Takes the input's projection, `[steps, batch, gates · size]`, and the first state: an LSTM's
    /// has a `cell`, and a GRU's has none. Gives every step's hidden state, then an LSTM's last cell.
    pub fn run(self, from_input: &Tensor, hidden: &Tensor, cell: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let op =
            Recurrent { cell: if cell.is_some() { Cell::Lstm } else { Cell::Gru }, reverse: self.reverse, sweep: None };
        dispatch(op, &[Some(from_input), Some(hidden), Some(self.weight), cell, self.bias]).map(Tensors::into_vec)
    }
}

/// Its inputs are the projected input, the hidden state, the weight, an LSTM's cell and the bias.
struct Recurrent {
    cell: Cell,
    reverse: bool,
    sweep: Option<Sweep>,
}

impl Primitive for Recurrent {
    const HAS_FUSED_GRADIENT: bool = true;

    fn name(&self) -> &'static str {
        if self.cell == Cell::Lstm { "lstm" } else { "gru" }
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        let (name, dtype) = (self.name(), x[1].dtype());
        let device = x.device(name)?;
        let fits = matches!((x[0].shape(), x[1].shape()), (&[steps, batch, width], &[rows, size])
            if steps > 0 && batch == rows && width == self.cell.gates() * size && *x[2].shape() == [width, size]
                && x.get(3).is_none_or(|cell| cell.shape() == x[1].shape())
                && x.get(4).is_none_or(|bias| *bias.shape() == [width]));
        let [from_input, hidden, weight] = [0, 1, 2].map(|input| x.tensor(input));
        ensure!(
            fits && x.arrays().all(|input| input.dtype() == dtype),
            Runtime,
            "{name}: the projected input, {from_input:?}, the state, {hidden:?}, and the weight, {weight:?}, do not go together"
        );
        let states = Spec::new(&[x[0].shape()[0], x[1].shape()[0], x[1].shape()[1]], dtype, device);
        Ok(std::iter::once(states).chain(x.get(3).map(Spec::of)).collect())
    }

    fn has_kernel(&self, x: &Inputs) -> bool {
        x.suit_cpu_kernel()
    }

    fn composite(&self, inputs: &Inputs) -> Result<Tensors> {
        let (from_input, hidden, cell) = (inputs.tensor(0), inputs.tensor(1), inputs.tensors[3]);
        let (mut hidden, mut cell, size) = (hidden.clone(), cell.cloned(), hidden.shape()[1]);
        let mut steps = from_input.split(&vec![1; from_input.shape()[0]], 0)?;
        let count = steps.len();
        for index in (0..count).map(|i| if self.reverse { count - 1 - i } else { i }) {
            let (x, h) = (steps[index].squeeze(Some(&[0]))?, linear(&hidden, inputs.tensor(2), inputs.tensors[4])?);
            hidden = if let Some(cell) = &mut cell {
                let gates = x.add(h)?.split(&[size; 4], 1)?;
                *cell = gates[1].sigmoid()?.mul(&*cell)?.add(gates[0].sigmoid()?.mul(gates[2].tanh()?)?)?;
                gates[3].sigmoid()?.mul(cell.tanh()?)?
            } else {
                let (x, h) = (x.split(&[2 * size, size], 1)?, h.split(&[2 * size, size], 1)?);
                let gates = x[0].add(&h[0])?.sigmoid()?.split(&[size; 2], 1)?;
                let candidate = x[1].add(gates[0].mul(&h[1])?)?.tanh()?;
                candidate.add(gates[1].mul(hidden.sub(&candidate)?)?)?
            };
            steps[index] = hidden.unsqueeze(0)?;
        }
        Ok(std::iter::once(cat(&steps, 0)?).chain(cell).collect())
    }

    fn compute(&mut self, x: &Inputs, _: &[Spec]) -> Result<Arrays> {
        let state: Vec<_> = [x.get(1), x.get(3)].into_iter().flatten().cloned().collect();
        let sweep = self.sweep.insert(Sweep::run(self.cell, self.reverse, &x[0], &state, &x[2], x.get(4))?);
        sweep.results(x[1].dtype()).map(Arrays::from)
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        let (sweep, weight) = (left(&self.sweep), pass.input(2)?);
        let given = [0, 1].map(|output| pass.grads.get(output).and_then(Option::as_ref).map(Tensor::array));
        let found = sweep.backward(&weight.array(), given)?;
        let (through_weight, carried) = (Tensor::from(found.through_weight), Tensor::from(found.carried));
        grads![pass;
            found.from_input.into(),
            if self.cell == Cell::Lstm { through_weight } else { through_weight.add(&carried)? },
            sweep.weight_gradient(&found.from_hidden)?.into(),
            carried,
            Tensor::from(found.from_hidden).sum(Some(&[0, 1]), false)?
        ]
    }
}
