//! Matrices in ggml's block formats: their products, their rows, and making them.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, ShaderType, shader};
use super::matmul::gpu;
use crate::array::Array;
use crate::{DType, Device, Result, profile};
use tapegrad_kernels::matmul::{Addend, Matmul, Quantised as Right};
use tapegrad_kernels::quantised::{Blocks, Format, encode};

/// The most vectors that shaders/quantised_dots.wgsl takes.
const MAX_VECTORS: usize = 4;

/// `words` are the blocks' bytes as contiguous int32, which a GPU holds as they are.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub format: Format,
    pub shape: [usize; 2],
    pub words: &'a Array,
}

impl<'a> Matrix<'a> {
    fn blocks(&self) -> Blocks<'a> {
        Blocks::new(self.format, self.shape, self.words.bytes())
    }

    /// What shaders/quantised.wgsl needs.
    pub(super) fn pass(&self, launch: &mut Launch<'a>) {
        let [weights, bytes, _] = self.format.sizes();
        launch
            .constant("FORMAT", self.format as usize)
            .constant("BLOCK_WEIGHTS", weights)
            .constant("BLOCK_BYTES", bytes);
        // A shader has to be able to count them.
        launch.count("weights", self.shape[0] * self.shape[1]);
        launch.operand("b", ShaderType::Int, Access::Read(self.words));
    }

    /// `a · selfᵀ + bias` if `is_linear`, and else `a · self`. Both `a` and the bias are contiguous f32.
    pub fn product(&self, a: &Array, is_linear: bool, bias: Option<&Array>) -> Result<Array> {
        let (rows, columns) = (a.shape()[0], self.shape[usize::from(!is_linear)]);
        let mut out = a.sibling(&[rows, columns])?;
        profile::count_products(|| a.numel() * columns);
        match a.device() {
            _ if rows == 0 => {}
            Device::Cpu => {
                let addend = bias.map_or(Addend::Nothing, |bias| Addend::Bias(bias.values()));
                let b = Right { blocks: self.blocks(), is_linear };
                Matmul { a: a.strided(), b, addend, activation: None }.run(out.values_mut());
            }
            _ if is_linear && rows <= MAX_VECTORS => self.dots(a, bias, &out)?,
            _ => gpu::run_quantised(a, *self, is_linear, bias, &out)?,
        }
        Ok(out)
    }

    fn dots(&self, a: &Array, bias: Option<&Array>, out: &Array) -> Result<()> {
        static SHADER: Shader = shader!("quantised", "quantised_dots");
        let (mut launch, [rows, depth]) = (Launch::new(&SHADER, "quantised_dots"), self.shape);
        self.pass(&mut launch);
        launch.constant("VECTORS", a.shape()[0]).count("rows", rows).count("depth", depth);
        launch.quads("a", Access::Read(a), &[depth]).float("bias", Access::read(bias)).float("out", Access::Write(out));
        launch.folds(64).run(rows, depth * ELEMENT_COST)
    }

    /// The rows that a contiguous vector of checked int64 ids names, or all of them, in f32.
    pub fn rows(&self, ids: Option<&Array>) -> Result<Array> {
        static SHADER: Shader = shader!("quantised", "quantised_rows");
        let ([rows, width], device) = (self.shape, self.words.device());
        let mut out = Array::empty(&[ids.map_or(rows, Array::numel), width], DType::F32, device)?;
        if device == Device::Cpu {
            let ids = ids.map(Array::values::<i64>);
            self.blocks().decode_rows(|row| ids.map_or(row, |ids| ids[row] as usize), out.values_mut());
        } else {
            let mut launch = Launch::new(&SHADER, "quantised_rows");
            self.pass(&mut launch);
            launch.count("rows", rows).count("width", width).count("elements", out.numel());
            launch.operand("ids", ShaderType::Int, Access::read(ids)).quads("out", Access::Write(&out), &[width]);
            launch.run_each(out.numel() / 4)?;
        }
        Ok(out)
    }
}

/// The words of contiguous f32 values on the CPU. Any bytes after the last block are zeros.
pub(crate) fn encoded(format: Format, values: &Array) -> Result<Array> {
    let bytes = format.bytes(values.numel());
    let mut words = Array::empty(&[bytes.div_ceil(4)], DType::I32, Device::Cpu)?;
    let (blocks, rest) = words.bytes_mut().split_at_mut(bytes);
    encode(format, values.values(), blocks);
    rest.fill(0);
    Ok(words)
}
