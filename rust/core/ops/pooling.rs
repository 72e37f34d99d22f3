//! Pooling of flattened planes, from `[planes, area]` to `[planes, windows]`. Axes are (down, across).

use super::dispatch::dispatch;
use super::primitive::{Arrays, Backward, Inputs, Primitive, Specs, Tensors, left};
use super::{Combine, Reduction, Selection, is_fusable};
use crate::array::{Array, Shown};
use crate::autograd::{Grads, Spec, grads, is_grad_enabled};
use crate::backend::pooling::gpu::{self, Divisor, Kind};
use crate::backend::pooling::{self as backend, Axis};
use crate::{DType, Result, Tensor};

const NAME: &str = "max_pool";

fn check(name: &str, shape: &[usize], axes: [Axis; 2]) -> Result<()> {
    let fits = shape.len() == 2 && axes[0].size.checked_mul(axes[1].size) == Some(shape[1]);
    ensure!(
        fits && axes.iter().all(|axis| axis.step > 0 && axis.per > 0 && axis.dilation > 0),
        Runtime,
        "{name}: planes of {} do not fit the windows {axes:?}",
        Shown(shape)
    );
    ensure!(
        axes.iter().all(|axis| (0..axis.windows).all(|window| axis.span(window).1 > 0)),
        Runtime,
        "{name}: a window holds only padding, in planes of {}",
        Shown(&axes.map(|axis| axis.size))
    );
    Ok(())
}

/// Each window's first maximum or first NaN, and its position. Errors speak of `name`.
#[doc(hidden)]
pub fn max_pool(name: &str, planes: &Tensor, axes: [Axis; 2]) -> Result<(Tensor, Tensor)> {
    check(name, &planes.shape(), axes)?;
    let results = dispatch(MaxPool { axes, winners: None }, &[Some(planes)])?;
    Ok((results[0].clone(), results[1].clone()))
}

/// Each window's mean, if a kernel takes these planes. The package composes the others.
#[doc(hidden)]
pub fn average_pool(planes: &Tensor, axes: [Axis; 2], divisor: Divisor) -> Result<Option<Tensor>> {
    check("avg_pool", &planes.shape(), axes)?;
    let suits = planes.device().is_gpu() && is_fusable(&planes.array(), 1) && backend::windows(axes) > 0;
    let pool = AveragePool { axes, divisor, spreads: false };
    (suits && gpu::has_kernel(axes)).then(|| pool.apply(&[Some(planes)])).transpose()
}

struct MaxPool {
    axes: [Axis; 2],
    winners: Option<Array>,
}

impl Primitive for MaxPool {
    fn name(&self) -> &'static str {
        NAME
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        let shape = [x[0].shape()[0], backend::windows(self.axes)];
        let position = if x[0].shape()[1] <= backend::MAX_AREA { DType::I32 } else { DType::I64 };
        Ok([x[0].dtype(), position].into_iter().map(|dtype| Spec::new(&shape, dtype, x[0].device())).collect())
    }

    fn has_kernel(&self, x: &Inputs) -> bool {
        is_fusable(&x[0], 1) && backend::windows(self.axes) > 0 && backend::has_max_kernel(&x[0], self.axes)
    }

    fn composite(&self, x: &Inputs) -> Result<Tensors> {
        let (planes, shape) = (x.tensor(0), x[0].shape());
        let members = Tensor::from(backend::members(self.axes)?.to_device(planes.device())?);
        let columns =
            Selection::slices(NAME, shape, &[1], std::slice::from_ref(&members), false)?.gather(&planes.detach())?;
        let winning = columns.eq(columns.amax(Some(&[1]), true)?)?.maximum(columns.isnan()?)?;
        let winners = winning.choose(&members, shape[1] as i64)?.reduce(Reduction::Min, Some(&[1]), false)?;
        Ok(smallvec::smallvec![planes.gather(1, &winners)?, winners])
    }

    fn compute(&mut self, x: &Inputs, _: &[Spec]) -> Result<Arrays> {
        let (values, winners) = backend::largest(&x[0], self.axes)?;
        Ok(smallvec::smallvec![values, self.winners.insert(winners).clone()])
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        let (winners, shape) = (left(&self.winners), pass.shape(0));
        grads![pass; match is_grad_enabled() {
            true => Selection::elements(NAME, shape, 1, &winners.clone().into())?.scatter(Combine::Add, None, pass.grad())?,
            false => backend::spread(&pass.grad().array(), winners, self.axes)?.into(),
        }]
    }
}

/// Takes the windows' means, or spreads them over their windows. Each is the other's gradient.
struct AveragePool {
    axes: [Axis; 2],
    divisor: Divisor,
    spreads: bool,
}

impl Primitive for AveragePool {
    fn name(&self) -> &'static str {
        if self.spreads { "avg_pool_backward" } else { "avg_pool" }
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        let width = if self.spreads { backend::area(self.axes) } else { backend::windows(self.axes) };
        x.one(self.name(), &[x[0].shape()[0], width], x[0].dtype())
    }

    fn compute(&mut self, x: &Inputs, _: &[Spec]) -> Result<Arrays> {
        let run = if self.spreads { gpu::spread } else { gpu::pool };
        Ok([run(&x[0], self.axes, Kind::Mean(self.divisor))?].into())
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        grads![pass; Self { spreads: !self.spreads, ..*self }.apply(&[Some(pass.grad())])?]
    }
}
