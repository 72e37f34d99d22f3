//! Reading and writing a table at indices. Both cost what they move, whatever the table's size and strides.

use super::launch::{Access, ELEMENT_COST, Launch, Shader, ShaderType, limits, shader};
use super::pointwise::{Input, apply};
use crate::array::{Array, Dims, Layout, broadcast, coalesce};
use crate::{DType, Device, Result};
use smallvec::SmallVec;
use tapegrad_kernels::index::{Combine, Indexed, first_outside};
use tapegrad_kernels::pointwise::Op;

static SHADER: Shader = shader!("math", "pointwise_ops", "index");

/// Which element of a table goes with each position of the slices that are read from it, or written to it.
#[derive(Clone)]
pub(crate) struct Indexing {
    pub name: &'static str,
    /// The slices'.
    pub shape: Dims,
    /// For each of their dimensions, the table's that it steps along, if any.
    pub walks: SmallVec<[Option<usize>; 5]>,
    /// The table's dimension that each index is for.
    pub indexed: Dims,
    /// The indices broadcast to the slices' shape without so many last dimensions.
    pub trailing: usize,
    /// Whether a negative index counts from the end.
    pub wraps: bool,
}

/// One index in the slices' shape, each unit of which is `stride` elements of the table.
struct Offsets {
    index: Array,
    size: usize,
    stride: usize,
}

impl Indexing {
    /// Indices of the shape `joint` stand in for the ascending `dims`: in their place if those are neighbours, and
    /// else first.
    pub fn slices(name: &'static str, table: &[usize], dims: &[usize], joint: &[usize]) -> Self {
        let place = if dims[dims.len() - 1] - dims[0] < dims.len() { dims[0] } else { 0 };
        let mut walks: SmallVec<[_; 5]> = (0..table.len()).filter(|dim| !dims.contains(dim)).map(Some).collect();
        let mut shape: Dims = walks.iter().flatten().map(|&dim| table[dim]).collect();
        let trailing = shape.len() - place;
        shape.insert_from_slice(place, joint);
        walks.insert_many(place, joint.iter().map(|_| None));
        Self { name, shape, walks, indexed: dims.into(), trailing, wraps: false }
    }

    /// Each element of an index of this shape stays at its own place, but along `dim`.
    pub fn elements(name: &'static str, dim: usize, index: &[usize]) -> Self {
        let walks = (0..index.len()).map(|other| (other != dim).then_some(other)).collect();
        Self { name, shape: index.into(), walks, indexed: [dim][..].into(), trailing: 0, wraps: false }
    }

    pub fn gather(&self, table: &Array, indices: &[&Array]) -> Result<Array> {
        let out = table.sibling(&self.shape)?;
        self.run(None, table, indices, &out).map(|()| out)
    }

    /// The table repeats no element, and the slices broadcast to their shape. On the CPU a bad index writes nothing.
    pub fn scatter(&self, combine: Combine, table: &Array, indices: &[&Array], slices: &Array) -> Result<()> {
        let apart = |array: &Array| if array.may_overlap(table) { array.copy() } else { Ok(array.clone()) };
        let indices = indices.iter().map(|index| apart(index)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let slices = apart(&slices.cast(table.dtype())?)?.expand(&self.shape);
        self.run(Some(combine), table, &indices.iter().collect::<SmallVec<[_; 2]>>(), &slices)
    }

    fn offsets(&self, table: &Array, indices: &[&Array]) -> Result<Offsets> {
        let along = |dim: usize| (table.shape()[dim], table.strides()[dim]);
        let (index, (size, stride)) = match (indices, along(self.indexed[0])) {
            ([index], along) if table.device().is_gpu() => ((*index).clone(), along),
            ([index], along) => (checked_on_cpu(self.name, &without_repeats(index), along.0, self.wraps)?, along),
            _ => {
                let joint = indices.iter().try_fold(Dims::new(), |joint, index| broadcast(&joint, index.shape()));
                let (offsets, mut reach) = (Array::full(&joint.unwrap_or_default(), 0, DType::I64, table.device())?, 0);
                for (index, (size, stride)) in indices.iter().zip(self.indexed.iter().map(|&dim| along(dim))) {
                    let index = check_indices(self.name, index, size, self.wraps)?;
                    let terms = [Input::Array(&offsets), Input::Array(&index), Input::Number((stride as i64).into())];
                    apply(Op::AddProduct, &terms, DType::I64, &offsets)?;
                    reach += size.saturating_sub(1) * stride;
                }
                (offsets, (reach + 1, 1))
            }
        };
        let padded: Dims = index.shape().iter().copied().chain(std::iter::repeat_n(1, self.trailing)).collect();
        Ok(Offsets { index: index.reshape(&padded)?.expand(&self.shape), size, stride })
    }

    /// Without `combine`, it fills the slices from the table.
    fn run(&self, combine: Option<Combine>, table: &Array, indices: &[&Array], slices: &Array) -> Result<()> {
        if table.device() == Device::Meta {
            return Ok(());
        }
        let Offsets { index, size, stride } = self.offsets(table, indices)?;
        if slices.numel() == 0 {
            return Ok(());
        }
        ensure!(table.numel() > 0, Index, "{}: an index is out of range for a dimension of size 0", self.name);
        let walked: Dims = self.walks.iter().map(|dim| dim.map_or(0, |dim| table.strides()[dim])).collect();
        let (shape, strides) = coalesce(&self.shape, [&walked, index.strides(), slices.strides()]);
        if table.device().is_gpu() {
            let mut launch = Launch::new(&SHADER, if combine.is_some() { "scatter" } else { "gather" });
            launch.status(true).flag("WRAP", self.wraps).count("positions", size).count("stride", stride);
            launch.operand("indices", ShaderType::Int, Access::Read(&index));
            return on_gpu(launch, combine, table, slices, &shape, strides.each_ref().map(|strides| &strides[..]));
        }
        let mut strides = strides.into_iter();
        let [table, index, slices] = [table, &index, slices].map(|array| {
            array.view(Layout {
                shape: shape.clone(),
                strides: strides.next().unwrap_or_default(),
                offset: array.offset(),
            })
        });
        let indexed =
            Indexed { table: table.strided(), index: index.strided(), slices: slices.strided(), size, stride };
        // SAFETY: the size and the stride are the table's own, and overlapping operands were copied.
        unsafe { combine.map_or_else(|| indexed.gather(), |combine| indexed.scatter(combine)) };
        Ok(())
    }
}

fn without_repeats(array: &Array) -> Array {
    let repeated = (0..array.shape().len()).filter(|&dim| array.strides()[dim] == 0 && array.shape()[dim] > 1);
    repeated.fold(array.clone(), |array, dim| array.narrow(dim, 0..1))
}

/// `strides` are the table's, the index's and the slices'.
fn on_gpu<'a>(
    mut launch: Launch<'a>,
    combine: Option<Combine>,
    table: &'a Array,
    slices: &'a Array,
    shape: &[usize],
    strides: [&[usize]; 3],
) -> Result<()> {
    // As many as one workgroup's bit mask covers.
    const AT_ONCE: usize = 2048;
    // Along a column the index stays the same, and no two elements meet.
    let is_column = |dim: usize| combine.is_some() && strides[1][dim] == 0 && strides[0][dim] != 0;
    let part = |columns: bool| {
        let pick =
            |all: &[usize]| (0..all.len()).filter(|&dim| is_column(dim) == columns).map(|dim| all[dim]).collect();
        coalesce(&pick(shape) as &Dims, strides.map(pick).each_ref().map(|strides: &Dims| &strides[..]))
    };
    let ((entries, entry_strides), (columns, column_strides)) = (part(false), part(true));
    let (ty, op) = (ShaderType::of(table.dtype()), super::scan::op_of(combine.unwrap_or(Combine::Store)));
    let check_range = table.dtype() == DType::I64 && matches!(op, Op::Add | Op::Mul);
    launch.element_type(ty).function("combine", 2, ty, op).flag("CHECK_RANGE", check_range);
    launch.function("estimate", 2, ShaderType::Float, op);
    launch.constant("ENTRY_RANK", entries.len()).dims("entry_shape", &entries).dims("entry_table", &entry_strides[0]);
    launch.dims("entry_indices", &entry_strides[1]).dims("entry_slices", &entry_strides[2]);
    launch.constant("COLUMN_RANK", columns.len()).dims("column_shape", &columns);
    launch.dims("column_table", &column_strides[0]).dims("column_slices", &column_strides[2]);
    let (count, width): (usize, usize) = (entries.iter().product(), columns.iter().product());
    if combine.is_none() {
        launch.operand("table", ty, Access::Read(table)).operand("slices", ty, Access::Write(slices));
        return launch.u32("first", 0).u32("taken", 0).run_each(count);
    }
    launch.operand("table", ty, Access::Write(table)).operand("slices", ty, Access::Read(slices));
    let at_once = limits(table).piece(count, AT_ONCE, 1);
    (0..count).step_by(at_once).try_for_each(|first| {
        let (taken, mut launch) = (at_once.min(count - first), launch.clone());
        launch.count("first", first).count("taken", taken).count("len", width);
        launch.run(taken * width.div_ceil(256), taken + 512 * ELEMENT_COST)
    })
}

/// The indices as contiguous int64, each known to be in range.
fn checked_on_cpu(name: &str, indices: &Array, size: usize, wraps: bool) -> Result<Array> {
    let (indices, size) = (indices.packed(DType::I64)?, size as i64);
    if let Some(index) = first_outside(indices.values(), if wraps { -size } else { 0 }..size) {
        bail!(Index, "{name}: index {index} is out of range for a dimension of size {size}");
    }
    Ok(indices)
}

/// A copy of the indices as int64, each known to be below `size`. With `wraps`, negative ones count from the end.
pub(crate) fn check_indices(name: &str, indices: &Array, size: usize, wraps: bool) -> Result<Array> {
    static SHADER: Shader = shader!("check_indices");
    let mut out = Array::empty(indices.shape(), DType::I64, indices.device())?;
    if out.device().is_gpu() {
        let (indices, mut launch) = (indices.packed(DType::I64)?, Launch::new(&SHADER, "check_indices"));
        launch.status(true).flag("WRAP", wraps).count("positions", size);
        launch.operand("indices", ShaderType::Int, Access::Read(&indices)).operand(
            "out",
            ShaderType::Int,
            Access::Write(&out),
        );
        return launch.run_each(out.numel()).map(|()| out.clone());
    }
    let indices = checked_on_cpu(name, indices, size, wraps)?;
    for (out, &index) in out.values_mut::<i64>().iter_mut().zip(indices.values::<i64>()) {
        *out = (if index < 0 { index + size as i64 } else { index }).clamp(0, size as i64 - 1);
    }
    Ok(out)
}

/// 0, 1, 2 and so on, as int64.
pub(crate) fn count_up(len: usize, device: Device) -> Result<Array> {
    static SHADER: Shader = shader!("count_up");
    let mut out = Array::empty(&[len], DType::I64, device)?;
    match device {
        Device::Cpu => out.values_mut::<i64>().iter_mut().zip(0..).for_each(|(out, number)| *out = number),
        Device::Meta => {}
        _ => Launch::new(&SHADER, "count_up").operand("out", ShaderType::Int, Access::Write(&out)).run_each(len)?,
    }
    Ok(out)
}
