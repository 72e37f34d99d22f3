//! A GPU's stable sort of rows of 32-bit keys, which serves `sort` and scatters.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, ShaderType, limits, shader};
use crate::array::{Array, Dims};
use crate::{DType, Device, Result};

/// As in shaders/sort_runs.wgsl.
const TILE: usize = 1024;
/// Runs that one pass merges. More would save passes, but each element searches all the others.
const WAYS: usize = 8;

/// Rows that are sorted within each run.
pub(super) struct Runs {
    pub keys: Array,
    /// Where in its row each key was.
    pub order: Array,
    run: usize,
}

impl Runs {
    /// Room for [`Self::fill`].
    pub fn new(shape: [usize; 2], device: Device) -> Result<Self> {
        let (keys, order) = (Array::empty(&shape, DType::I32, device)?, Array::empty(&shape, DType::I64, device)?);
        let run = limits(&keys).piece(shape[1], TILE, 1).min(shape[1]).next_power_of_two();
        Ok(Self { keys, order, run })
    }

    /// Takes a launch of shaders/sort_runs.wgsl, which has been given what its `key_of` reads.
    pub fn fill<'a>(&'a self, mut launch: Launch<'a>) -> Result<()> {
        let (rows, width, run) = (self.keys.shape()[0], self.keys.shape()[1], self.run);
        let (runs, stages) = (width.div_ceil(run), (1..=run.ilog2() as usize).sum::<usize>());
        launch.count("rows", rows).count("width", width).count("run", run).count("runs", runs);
        launch.count("len", rows * width).operand("keys", ShaderType::Int, Access::Write(&self.keys));
        launch.operand("order", ShaderType::Int, Access::Write(&self.order));
        launch.run((rows * runs).div_ceil(TILE / run), TILE * (3 * ELEMENT_COST + 8 * stages))
    }

    /// With each row as one run.
    pub fn merged(mut self) -> Result<Self> {
        let shape = Dims::from_slice(self.keys.shape());
        while self.run < shape[1] {
            let longer =
                Self { keys: self.keys.sibling(&shape)?, order: self.order.sibling(&shape)?, run: self.run * WAYS };
            self.merge_into(&longer)?;
            self = longer;
        }
        Ok(self)
    }

    fn merge_into(&self, merged: &Self) -> Result<()> {
        static SHADER: Shader = shader!("sort_merge");
        let (width, len, run) = (self.keys.shape()[1], self.keys.numel(), self.run);
        let (runs, mut launch) = (width.div_ceil(run), Launch::new(&SHADER, "sort_merge"));
        launch.constant("WAYS", WAYS).count("width", width).count("run", run).count("runs", runs).count("len", len);
        launch.operand("keys", ShaderType::Int, Access::Read(&self.keys));
        launch.operand("order", ShaderType::Int, Access::Read(&self.order));
        launch.operand("merged_keys", ShaderType::Int, Access::Write(&merged.keys));
        launch.operand("merged_order", ShaderType::Int, Access::Write(&merged.order));
        launch.run(len.div_ceil(256), 256 * ELEMENT_COST * (4 + (runs.min(WAYS) - 1) * run.ilog2() as usize))
    }
}
