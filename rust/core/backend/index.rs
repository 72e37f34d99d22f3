//! Reading and writing a table at indices. Both cost what they move, whatever the table's size and strides.

use super::launch::{Access, Launch, Shader, ShaderType, shader};
use super::pointwise::{Input, apply};
use super::scan::op_of;
use super::scatter::Scatter;
use crate::array::{Array, Dims, Layout, broadcast, coalesce};
use crate::{DType, Device, Result};
use smallvec::SmallVec;
use tapegrad_kernels::index::{Combine, Indexed, first_outside};
use tapegrad_kernels::pointwise::Op;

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

/// What an index may be.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    size: usize,
    wraps: bool,
}

impl Bounds {
    /// For shaders/indices.wgsl.
    pub fn pass(self, launch: &mut Launch) {
        launch.count("positions", self.size).count("wrap", if self.wraps { self.size } else { 0 });
    }
}

/// One index in the slices' shape, each unit of which is `stride` elements of the table.
pub(super) struct Offsets {
    index: Array,
    pub bounds: Bounds,
    pub stride: usize,
}

impl Offsets {
    pub fn pass<'a>(&'a self, launch: &mut Launch<'a>) {
        self.bounds.pass(launch.status(true).operand("indices", ShaderType::Int, Access::Read(&self.index)));
    }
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

    /// The table repeats no element, and the slices broadcast to their shape. A bad index edits nothing.
    pub fn scatter(&self, combine: Combine, table: &Array, indices: &[&Array], slices: &Array) -> Result<()> {
        let apart = |array: &Array| if array.may_overlap(table) { array.copy() } else { Ok(array.clone()) };
        let indices = indices.iter().map(|index| apart(index)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let slices = apart(&slices.cast(table.dtype())?)?.expand(&self.shape);
        self.run(Some(combine), table, &indices.iter().collect::<SmallVec<[_; 2]>>(), &slices)
    }

    fn offsets(&self, table: &Array, indices: &[&Array], is_edited: bool) -> Result<Offsets> {
        let along = |dim: usize| (table.shape()[dim], table.strides()[dim]);
        let (index, (size, stride)) = match (indices, along(self.indexed[0])) {
            // A bad index must be known before anything is written.
            ([index], along) if table.device().is_gpu() && is_edited => {
                (check_indices(self.name, &without_repeats(index), along.0, self.wraps)?, along)
            }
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
        let bounds = Bounds { size, wraps: self.wraps };
        Ok(Offsets { index: index.reshape(&padded)?.expand(&self.shape), bounds, stride })
    }

    /// Without `combine`, it fills the slices from the table.
    fn run(&self, combine: Option<Combine>, table: &Array, indices: &[&Array], slices: &Array) -> Result<()> {
        if table.device() == Device::Meta {
            return Ok(());
        }
        let offsets = self.offsets(table, indices, combine.is_some() && table.version() > 0)?;
        let Offsets { ref index, bounds: Bounds { size, .. }, stride } = offsets;
        if slices.numel() == 0 {
            return Ok(());
        }
        ensure!(table.numel() > 0, Index, "{}: an index is out of range for a dimension of size 0", self.name);
        let walked: Dims = self.walks.iter().map(|dim| dim.map_or(0, |dim| table.strides()[dim])).collect();
        let (shape, strides) = coalesce(&self.shape, [&walked, index.strides(), slices.strides()]);
        if table.device().is_gpu() {
            return match combine {
                Some(combine) => Scatter::new(op_of(combine), table, &offsets, &shape, &strides).run(slices),
                None => gather_on_gpu(table, &offsets, slices, &shape, &strides),
            };
        }
        let mut strides = strides.into_iter();
        let [table, index, slices] = [table, index, slices].map(|array| {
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
fn gather_on_gpu(table: &Array, offsets: &Offsets, slices: &Array, shape: &[usize], strides: &[Dims; 3]) -> Result<()> {
    static SHADER: Shader = shader!("indices", "gather");
    let (ty, mut launch) = (ShaderType::of(table.dtype()), Launch::new(&SHADER, "gather"));
    offsets.pass(&mut launch);
    launch.element_type(ty).constant("RANK", shape.len()).dims("shape", shape).count("stride", offsets.stride);
    launch.dims("table_strides", &strides[0]).dims("index_strides", &strides[1]);
    launch.operand("table", ty, Access::Read(table)).operand("slices", ty, Access::Write(slices));
    launch.run_each(slices.numel())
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
    static SHADER: Shader = shader!("indices", "check_indices");
    let mut out = Array::empty(indices.shape(), DType::I64, indices.device())?;
    if out.device().is_gpu() {
        let (indices, mut launch) = (indices.packed(DType::I64)?, Launch::new(&SHADER, "check_indices"));
        Bounds { size, wraps }.pass(launch.status(true));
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
