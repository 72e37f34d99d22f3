//! Scatters on a GPU. shaders/scatter.wgsl says what lanes, turns and rows are.

use super::index::Offsets;
use super::launch::{Access, ELEMENT_COST, Launch, Shader, ShaderType, limits, shader};
use super::sort::Runs;
use crate::array::{Array, Dims, Layout, coalesce};
use crate::{DType, Result};
use tapegrad_kernels::pointwise::Op;

/// The most turns that a thread takes one after the other, each waiting for memory.
const MAX_IN_TURN: usize = 16;
/// The most indices that are all compared with each other: as many as one workgroup's bit mask covers.
const MAX_MATCHED: usize = 2048;
/// So many equal indices are combined in order, as on the CPU. More are first combined in spans of this length.
const SPAN: usize = 64;

/// Some of the slices' dimensions.
struct Part {
    shape: Dims,
    table: Dims,
    indices: Dims,
    slices: Dims,
}

pub(super) struct Scatter<'a> {
    op: Op,
    table: &'a Array,
    offsets: &'a Offsets,
    lanes: Part,
    turns: Part,
    rows: usize,
    columns: usize,
    depth: usize,
}

impl<'a> Scatter<'a> {
    /// `strides` are the table's, the index's and the slices'.
    pub fn new(op: Op, table: &'a Array, offsets: &'a Offsets, shape: &[usize], strides: &[Dims; 3]) -> Self {
        let (turns, lanes): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&dim| strides[0][dim] == 0);
        let (columns, rows): (Vec<_>, Vec<_>) = lanes.into_iter().partition(|&dim| strides[1][dim] == 0);
        let part = |dims: &[usize]| {
            let pick = |all: &[usize]| dims.iter().map(|&dim| all[dim]).collect::<Dims>();
            let (shape, [table, indices, slices]) =
                coalesce(&pick(shape), [&pick(&strides[0]), &pick(&strides[1]), &pick(&strides[2])]);
            Part { shape, table, indices, slices }
        };
        let count = |dims: &[usize]| dims.iter().map(|&dim| shape[dim]).product();
        let (lanes, depth) = (part(&[&rows[..], &columns].concat()), count(&turns));
        Self { op, table, offsets, lanes, turns: part(&turns), rows: count(&rows), columns: count(&columns), depth }
    }

    pub fn run(self, slices: &Array) -> Result<()> {
        static DIRECT: Shader =
            shader!("math", "pointwise_ops", "indices", "scatter", "scatter_indices", "scatter_direct");
        let Self { rows, columns, depth, .. } = self;
        let (entry, groups, cost) = if depth <= MAX_IN_TURN {
            ("scatter_in_turn", (rows * columns).div_ceil(256), 256 * depth * 4 * ELEMENT_COST)
        } else if rows * depth <= if limits(self.table).is_tiny { 4 * MAX_IN_TURN } else { MAX_MATCHED } {
            ("scatter_matching", rows * depth * columns.div_ceil(256), depth + 512 * ELEMENT_COST)
        } else {
            return self.run_sorted(slices);
        };
        let mut launch = Launch::new(&DIRECT, entry);
        self.pass_table(&mut launch, slices);
        self.pass_indices(&mut launch);
        launch.count("len", rows * columns).run(groups, cost)
    }

    fn run_sorted(mut self, slices: &Array) -> Result<()> {
        static KEYS: Shader = shader!("indices", "scatter_indices", "scatter_keys", "sort_runs");
        let Self { rows, columns, depth, table, .. } = self;
        let (runs, mut launch) = (Runs::new([rows, depth], table.device())?, Launch::new(&KEYS, "sort_runs"));
        self.pass_shape(&mut launch);
        self.pass_indices(&mut launch);
        runs.fill(launch)?;
        let sorted = runs.merged()?;

        let (mut slices, mut step) = (slices.clone(), 1);
        while step < depth {
            let next_step = depth.min(step * if limits(table).is_tiny { 4 } else { SPAN });
            let shape = [depth.div_ceil(next_step), rows * columns];
            let partials = Array::empty(&shape, table.dtype().compute(), table.device())?;
            self.run_level(&sorted, [step, next_step], &slices, &partials)?;
            // The slices' turns are now the rows of `partials`. The ranks stay, so that one shader serves every level.
            self.lanes.slices = Layout::contiguous(&self.lanes.shape).strides;
            self.turns.shape.fill(1);
            self.turns.slices.fill(rows * columns);
            (slices, step) = (partials, next_step);
        }
        Ok(())
    }

    fn run_level(&self, sorted: &Runs, [step, next_step]: [usize; 2], slices: &Array, partials: &Array) -> Result<()> {
        static SHADER: Shader = shader!("math", "pointwise_ops", "indices", "scatter", "scatter_sorted");
        let (entries, mut launch) = (self.depth.div_ceil(step), Launch::new(&SHADER, "scatter_sorted"));
        self.pass_table(&mut launch, slices);
        self.offsets.bounds.pass(&mut launch);
        launch.operand("keys", ShaderType::Int, Access::Read(&sorted.keys));
        launch.operand("order", ShaderType::Int, Access::Read(&sorted.order));
        launch.operand("partials", ShaderType::of(partials.dtype()), Access::Write(partials));
        let len = self.rows * entries * self.columns;
        launch.count("step", step).count("next_step", next_step).count("entries", entries).count("len", len);
        launch.run(len.div_ceil(256), 256 * 6 * ELEMENT_COST)
    }

    fn pass_shape(&self, launch: &mut Launch) {
        launch.constant("LANE_RANK", self.lanes.shape.len()).dims("lane_shape", &self.lanes.shape);
        launch.constant("TURN_RANK", self.turns.shape.len()).dims("turn_shape", &self.turns.shape);
        launch.count("columns", self.columns);
    }

    fn pass_indices<'b>(&'b self, launch: &mut Launch<'b>) {
        self.offsets.pass(launch);
        launch.dims("lane_indices", &self.lanes.indices).dims("turn_indices", &self.turns.indices);
    }

    fn pass_table<'b>(&'b self, launch: &mut Launch<'b>, slices: &'b Array) {
        let (ty, op) = (ShaderType::of(self.table.dtype()), self.op);
        let check_range = self.table.dtype() == DType::I64 && matches!(op, Op::Add | Op::Mul);
        self.pass_shape(launch);
        launch.element_type(ty).function("combine", 2, ty, op).function("estimate", 2, ShaderType::Float, op);
        launch.flag("CHECK_RANGE", check_range).status(check_range).gated();
        launch.count("rows", self.rows).count("depth", self.depth).count("stride", self.offsets.stride);
        launch.dims("lane_table", &self.lanes.table).operand("table", ty, Access::Write(self.table));
        launch.dims("lane_slices", &self.lanes.slices).dims("turn_slices", &self.turns.slices);
        launch.operand("slices", ty, Access::Read(slices));
    }
}
