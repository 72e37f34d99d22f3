//! Pooling of `[planes, area]` into `[planes, windows]`, and its gradient. Axes are (down, across). No size is 0, and
//! no window holds only padding. Only a GPU has a kernel for means.

mod axis;
pub(crate) mod gpu;

use crate::array::Array;
use crate::{DType, Device, Result};
use tapegrad_kernels::pooling as kernel;

pub use axis::Axis;
pub(crate) use kernel::MAX_AREA;

pub(crate) fn area([down, across]: [Axis; 2]) -> usize {
    down.size * across.size
}

pub(crate) fn windows([down, across]: [Axis; 2]) -> usize {
    down.windows.saturating_mul(across.windows)
}

/// `[members, windows]` positions in a plane, which ascend within each window but for repeats.
pub(crate) fn members(axes: [Axis; 2]) -> Result<Array> {
    let [height, width] = axes.map(|axis| axis.longest().max(1));
    let mut table = Array::empty(&[height * width, windows(axes)], DType::I64, Device::Cpu)?;
    for (member, row) in table.values_mut::<i64>().chunks_mut(windows(axes).max(1)).enumerate() {
        let (tops, lefts) = (axes[0].positions(member / width), axes[1].positions(member % width));
        for (row, top) in row.chunks_mut(lefts.len()).zip(tops) {
            row.iter_mut().zip(&lefts).for_each(|(slot, left)| *slot = (top * axes[1].size + left) as i64);
        }
    }
    Ok(table)
}

pub(crate) fn has_max_kernel(planes: &Array, axes: [Axis; 2]) -> bool {
    area(axes) <= MAX_AREA && (planes.device() == Device::Cpu || gpu::has_kernel(axes))
}

/// Each window's maximum and its position.
pub(crate) fn largest(planes: &Array, axes: [Axis; 2]) -> Result<(Array, Array)> {
    let empty = |dtype| Array::empty(&[planes.shape()[0], windows(axes)], dtype, planes.device());
    let mut winners = empty(DType::I32)?;
    if planes.device() != Device::Cpu {
        return Ok((gpu::pool(planes, axes, gpu::Kind::Largest(&winners))?, winners));
    }
    let (planes, mut values) = (planes.packed(DType::F32)?, empty(DType::F32)?);
    let table: Vec<_> = members(axes)?.values::<i64>().iter().map(|&position| position as u32).collect();
    kernel::largest(planes.values(), area(axes), &table, windows(axes), values.values_mut(), winners.values_mut());
    Ok((values, winners))
}

/// Adds each window's gradient at its winner's position.
pub(crate) fn spread(grad: &Array, winners: &Array, axes: [Axis; 2]) -> Result<Array> {
    if grad.device() != Device::Cpu {
        return gpu::spread(grad, axes, gpu::Kind::Largest(winners));
    }
    let grad = grad.packed(DType::F32)?;
    let mut out = grad.sibling(&[winners.shape()[0], area(axes)])?;
    kernel::spread(grad.values(), winners.values(), windows(axes), area(axes), out.values_mut());
    Ok(out)
}
