//! Running a user's shader. All that wgpu would refuse is refused here first, since an error there ends the device.

mod interface;

use super::launch::ELEMENT_COST;
use crate::array::{Array, Layout, gpu_size};
use crate::device::gpu::{Binding, Dispatch, Gpu, Limits, PipelineSource, Status, UNIFORM_BYTES};
use crate::device::lock;
use crate::{DType, Result, Scalar, profile};
use std::collections::BTreeMap;
use std::sync::Mutex;
use wgpu::naga::ScalarKind;

pub(crate) use interface::Interface;
use interface::{Number, Storage};

pub(crate) struct CustomShader {
    source: String,
    pub interface: Interface,
    /// The same for equal sources, so that a kernel that is made again is not compiled again.
    identity: usize,
}

impl CustomShader {
    pub fn new(source: &str, entry: Option<&str>) -> Result<Self> {
        static KNOWN: Mutex<BTreeMap<(String, String), usize>> = Mutex::new(BTreeMap::new());
        let (interface, mut known) = (Interface::read(source, entry)?, lock(&KNOWN));
        let next = known.len();
        let identity = *known.entry((interface.entry.clone(), source.into())).or_insert(next);
        Ok(Self { source: source.into(), interface, identity })
    }

    /// The arrays, which are on one GPU, and the numbers are in the interface's order.
    pub fn run(&self, threads: [usize; 3], arrays: &[Array], numbers: &[Scalar]) -> Result<()> {
        let Interface { entry, storages, uniform_slot, .. } = &self.interface;
        let gpu = arrays[0].gpu_buffer().expect("a GPU kernel was given a CPU array").gpu;
        let mut uniforms = [0; UNIFORM_BYTES / 4];
        for (number, &value) in self.interface.numbers.iter().zip(numbers) {
            uniforms[number.word] = bits_of(entry, number, value)?;
        }
        let grid = self.grid(threads, &gpu.limits)?;
        if grid.contains(&0) {
            return Ok(());
        }
        storages.iter().zip(arrays).try_for_each(|(storage, array)| check(entry, storage, array, &gpu.limits))?;
        let copies = self.stand_ins(arrays, gpu)?;

        let binding = |((storage, array), copy): ((&Storage, _), _)| {
            let array: &Array = Option::as_ref(copy).unwrap_or(array);
            let (buffer, bytes) = (array.gpu_buffer().expect("it is on a GPU"), array.extent().1);
            let bytes = bytes.start as u64..bytes.end.next_multiple_of(4) as u64;
            Binding { slot: storage.slot, buffer, bytes, written: storage.is_declared_writable }
        };
        let all_threads = threads.iter().fold(1_u64, |all, &count| all.saturating_mul(count as u64));
        gpu.dispatch(&Dispatch {
            // No built-in shader's key is this short.
            key: &[self.identity],
            source: &|| PipelineSource { entry: entry.clone(), wgsl: self.source.clone(), is_built_in: false },
            status: Status::Unused,
            bindings: &storages.iter().zip(arrays).zip(&copies).map(binding).collect::<Vec<_>>(),
            uniform_slot: *uniform_slot,
            uniforms: &uniforms,
            grid,
            // Its work is unknown, so each thread counts as a long one.
            cost: all_threads.saturating_mul(32 * ELEMENT_COST as u64).min(gpu.limits.cost),
            tag: profile::tag(),
        })?;
        let written = storages.iter().zip(arrays).zip(&copies).filter(|((storage, _), _)| storage.is_written);
        written
            .filter_map(|((_, array), copy)| Some((array, copy.as_ref()?)))
            .try_for_each(|(to, from)| to.assign(from))
    }

    fn grid(&self, threads: [usize; 3], limits: &Limits) -> Result<[u32; 3]> {
        let groups = [0, 1, 2].map(|dim| threads[dim].div_ceil(self.interface.workgroup_size[dim] as usize));
        ensure!(
            groups.iter().all(|&count| count <= limits.grid),
            Value,
            "{}: {threads:?} threads make {groups:?} workgroups, and a dimension takes at most {}: use two \
             dimensions, or give each thread several elements",
            self.interface.entry,
            limits.grid
        );
        Ok(groups.map(|count| count as u32))
    }

    /// A private, contiguous copy of each array that cannot be bound where it lies.
    fn stand_ins(&self, arrays: &[Array], gpu: &Gpu) -> Result<Vec<Option<Array>>> {
        let Interface { entry, storages, .. } = &self.interface;
        let mut copies: Vec<Option<Array>> = Vec::new();
        for (storage, array) in storages.iter().zip(arrays) {
            let bytes = array.extent().1;
            let is_aligned = (bytes.start as u64).is_multiple_of(gpu.limits.alignment) && bytes.len() % 4 == 0;
            let mut is_bindable = array.is_contiguous() && is_aligned && seen_as(array.dtype()) == array.dtype();
            // A user's shader knows nothing of the gate, but the copy back does.
            is_bindable &= !(storage.is_written && gpu.may_stop(array.era()));
            for ((other, earlier), copy) in storages.iter().zip(arrays).zip(&copies) {
                ensure!(
                    !(storage.is_written && other.is_written && array.may_overlap(earlier)),
                    Runtime,
                    "{entry}: {} and {} are both written, and share memory",
                    other.name,
                    storage.name
                );
                let clashes = storage.is_declared_writable || other.is_declared_writable;
                is_bindable &= !(clashes && copy.is_none() && array.shares_storage(earlier));
            }
            let copy = || array.copy_as(Layout::contiguous(array.shape()), seen_as(array.dtype()));
            copies.push((!is_bindable).then(copy).transpose()?);
        }
        Ok(copies)
    }
}

/// WGSL has no narrow integers, so a shader gets a copy of them in 32 bits.
fn seen_as(dtype: DType) -> DType {
    if dtype.is_integral() && dtype.size() < 4 { DType::I32 } else { dtype }
}

fn check(entry: &str, storage: &Storage, array: &Array, limits: &Limits) -> Result<()> {
    let (name, dtype) = (&storage.name, array.dtype());
    let (fits, needs) = match storage.scalar {
        Some(ScalarKind::Float) => (dtype == DType::F32, "float32"),
        Some(ScalarKind::Sint) => (!dtype.is_float(), "an integer type"),
        _ => (true, ""),
    };
    ensure!(fits, Type, "{entry}: {name} is declared for {needs}, but the tensor is {dtype}");
    // What it wrote might not fit.
    let is_narrow = seen_as(dtype) != dtype;
    ensure!(!(is_narrow && storage.is_written), Type, "{entry}: {name} is written, so it cannot be {dtype}: use int32");
    let bytes = array.numel().saturating_mul(gpu_size(seen_as(dtype)));
    let (least, most) = (storage.least_bytes, limits.binding_bytes & !3);
    ensure!(bytes > 0 && bytes + 2 >= least, Value, "{entry}: {name} needs at least {least} bytes, but has {bytes}");
    ensure!(
        bytes as u64 <= most,
        Memory,
        "{entry}: {name} has {bytes} bytes, and a binding at most {most}: pass slices"
    );
    Ok(())
}

fn bits_of(entry: &str, number: &Number, value: Scalar) -> Result<u32> {
    let (whole, ty) = match (number.kind, value) {
        (ScalarKind::Float, _) => return Ok(value.to::<f32>().to_bits()),
        (_, Scalar::Float(value)) => bail!(Type, "{entry}: {} is an integer, but got {value:?}", number.name),
        (ScalarKind::Sint, _) => (i32::try_from(value.to::<i64>()).ok().map(i32::cast_unsigned), "i32"),
        _ => (u32::try_from(value.to::<i64>()).ok(), "u32"),
    };
    let Some(bits) = whole else {
        bail!(Value, "{entry}: {} is {ty}, which cannot hold {}", number.name, value.to::<i64>())
    };
    Ok(bits)
}
