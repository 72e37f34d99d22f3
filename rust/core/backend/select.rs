//! Sorting and selection along the last dimension. No size is 0.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, ShaderType, shader};
use crate::array::{Array, Dims};
use crate::{DType, Device, Result};
use std::ops::Range;
use tapegrad_kernels::ComplexStep;
use tapegrad_kernels::select as kernel;

/// The positions of the elements of these ranks in each row. Equal values keep their order, and NaN counts as largest.
pub(crate) fn select(input: &Array, descending: bool, ranks: Range<usize>) -> Result<Array> {
    let (mut shape, last) = (Dims::from_slice(input.shape()), input.shape().len() - 1);
    if input.device().is_gpu() {
        return Ok(sort_on_gpu(input, descending)?.narrow(last, ranks));
    }
    let (values, width) = (input.packed(input.dtype().compute())?, std::mem::replace(&mut shape[last], ranks.len()));
    let mut out = Array::empty(&shape, DType::I64, Device::Cpu)?;
    match values.dtype() {
        DType::F32 => kernel::select::<f32>(values.values(), width, descending, ranks, out.values_mut()),
        DType::F64 => kernel::select::<f64>(values.values(), width, descending, ranks, out.values_mut()),
        DType::I64 => kernel::select::<i64>(values.values(), width, descending, ranks, out.values_mut()),
        _ => kernel::select::<ComplexStep>(values.values(), width, descending, ranks, out.values_mut()),
    }
    Ok(out)
}

fn sort_on_gpu(input: &Array, descending: bool) -> Result<Array> {
    static SHADER: Shader = shader!("sort");
    let (width, ty) = (input.shape()[input.shape().len() - 1], ShaderType::of(input.dtype()));
    let positions = || Array::empty(input.shape(), DType::I64, input.device());
    let (values, mut order, mut run) = (input.packed(input.dtype())?, None, 1_usize);
    loop {
        let merged = positions()?;
        Launch::new(&SHADER, "merge")
            .element_type(ty)
            .flag("DESCENDING", descending)
            .count("width", width)
            .count("run", run)
            .operand("values", ty, Access::Read(&values))
            .operand("order", ShaderType::Int, Access::read(order.as_ref()))
            .operand("out", ShaderType::Int, Access::Write(&merged))
            .count("len", merged.numel())
            // Each thread bisects the other run, with two loads a turn.
            .run(merged.numel().div_ceil(256), 256 * ELEMENT_COST * (3 + 2 * run.ilog2() as usize))?;
        run *= 2;
        if run >= width {
            return Ok(merged);
        }
        order = Some(merged);
    }
}
