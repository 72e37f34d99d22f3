//! LayerNorm and RMSNorm over the last `width` elements, in f32. No size is 0.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, shader};
use super::reduce::reduce;
use crate::array::Array;
use crate::{DType, Device, Result};
use tapegrad_kernels::norm as kernel;
use tapegrad_kernels::reduce::Reduction;

pub(crate) struct Norm {
    input: Array,
    weight: Option<Array>,
    width: usize,
    centred: bool,
}

fn packed(array: Option<&Array>) -> Result<Option<Array>> {
    array.map(|array| array.packed(DType::F32)).transpose()
}

impl Norm {
    pub fn new(input: &Array, weight: Option<&Array>, width: usize, centred: bool) -> Result<Self> {
        Ok(Self { input: input.packed(DType::F32)?, weight: packed(weight)?, width, centred })
    }

    fn rows(&self) -> usize {
        self.input.numel() / self.width
    }

    fn kernel(&self) -> kernel::Norm<'_> {
        let weight = self.weight.as_ref().map(Array::values);
        kernel::Norm { width: self.width, centred: self.centred, input: self.input.values(), weight }
    }

    fn launch<'a>(
        &'a self,
        entry: &'static str,
        [bias, stats, grad, out]: [Access<'a>; 4],
        eps: f32,
        rows_per_part: usize,
    ) -> Launch<'a> {
        static SHADER: Shader = shader!("workgroup", "norm");
        let mut launch = Launch::new(&SHADER, entry);
        launch
            .flag("CENTRED", self.centred)
            .f32("eps", eps)
            .count("rows", self.rows())
            .count("rows_per_part", rows_per_part);
        launch.float("input", Access::Read(&self.input)).float("weight", Access::read(self.weight.as_ref()));
        launch.float("bias", bias).float("stats", stats).float("grad", grad).float("out", out);
        launch
    }

    /// The result, and the statistics that `backward` needs.
    pub fn forward(&self, bias: Option<&Array>, eps: f32) -> Result<(Array, Array)> {
        let bias = packed(bias)?;
        let (mut out, mut stats) = (self.input.sibling(self.input.shape())?, self.input.sibling(&[self.rows(), 2])?);
        match out.device() {
            Device::Cpu => {
                self.kernel().forward(bias.as_ref().map(Array::values), eps, out.values_mut(), stats.values_mut())
            }
            Device::Gpu(_) => {
                let operands =
                    [Access::read(bias.as_ref()), Access::Write(&stats), Access::Absent, Access::Write(&out)];
                self.launch("forward", operands, eps, 0).run_rows(self.rows(), self.width)?;
            }
        }
        Ok((out, stats))
    }

    /// The input's gradient, and where `wanted` says so the weight's and the bias's, as flat arrays.
    pub fn backward(&self, stats: &Array, grad: &Array, wanted: [bool; 2]) -> Result<(Array, [Option<Array>; 2])> {
        let (rows, width, grad) = (self.rows(), self.width, grad.packed(DType::F32)?);
        let rows_per_part = if grad.device() == Device::Cpu { kernel::rows_per_partial(rows, width) } else { 32 };
        let parts = rows.div_ceil(rows_per_part);
        let (mut out, mut partials) = (grad.sibling(grad.shape())?, grad.sibling(&[parts, 2, width])?);
        if grad.device() == Device::Cpu {
            self.kernel().backward(stats.values(), grad.values(), out.values_mut(), partials.values_mut());
        } else {
            let operands = |out| [Access::Absent, Access::Read(stats), Access::Read(&grad), Access::Write(out)];
            self.launch("backward", operands(&out), 0.0, 0).run_rows(rows, width)?;
            if wanted.contains(&true) {
                let mut launch = self.launch("parameter_partials", operands(&partials), 0.0, rows_per_part);
                launch.constant("THREADS", 64).count("width", width);
                launch.run(parts * width.div_ceil(64), 64 * rows_per_part * ELEMENT_COST)?;
            }
        }
        let total = |which: usize| {
            wanted[which]
                .then(|| reduce(Reduction::Sum, &partials.narrow(1, which..which + 1), &[0, 1], DType::F32))
                .transpose()
        };
        Ok((out, [total(0)?, total(1)?]))
    }
}
