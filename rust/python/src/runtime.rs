//! The machine and the process's settings: threads, instruction sets, adapters, memory and the profiler.

use crate::convert::{Core, LONG};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use tapegrad::device::{self, AdapterKind};
use tapegrad::{DType, Device, Isa, profile, threads};

/// (name, kind, backend, driver).
type Adapter = (String, &'static str, &'static str, String);

fn describe(adapter: &device::Adapter) -> Adapter {
    let kind = match adapter.kind {
        AdapterKind::Discrete => "discrete",
        AdapterKind::Integrated => "integrated",
        AdapterKind::Software => "software",
        _ => "other",
    };
    (adapter.name.clone(), kind, adapter.backend, adapter.driver.clone())
}

/// (name, GPU, start and duration in nanoseconds).
type KernelRun = (String, usize, u128, u128);
/// (name, thread, start and duration in nanoseconds, FLOPs, allocated bytes, live bytes, shapes, kernels).
type Event = (String, usize, u128, u128, u64, usize, usize, Vec<Vec<usize>>, Vec<KernelRun>);

fn flattened(event: profile::Event) -> Event {
    let profile::Event { name, thread, start, duration, flops, allocated_bytes, live_bytes, shapes, kernels, .. } =
        event;
    let kernels = kernels.into_iter().map(|run| (run.name, run.gpu, run.start.as_nanos(), run.duration.as_nanos()));
    (name, thread, start.as_nanos(), duration.as_nanos(), flops, allocated_bytes, live_bytes, shapes, kernels.collect())
}

macro_rules! by_name {
    ($value:expr, $($field:ident),*) => {{
        let value = $value;
        Ok(BTreeMap::from([$((stringify!($field), value.$field)),*]))
    }};
}

functions! {
    fn get_num_threads() -> usize, 0 => Ok(threads::count());
    fn set_num_threads(count: usize) -> (), 0 => { threads::set_count(count); Ok(()) };
    fn promote_types(a: Core<DType>, b: Core<DType>) -> Core<DType>, 0 => Ok(Core(tapegrad::promote_types(*a, *b)));
    fn can_cast(source: Core<DType>, target: Core<DType>) -> bool, 0 => Ok(tapegrad::can_store(*source, *target));
    fn get_default_dtype() -> Core<DType>, 0 => Ok(Core(tapegrad::default_float()));
    fn set_default_dtype(dtype: Core<DType>) -> (), 0 => tapegrad::set_default_float(*dtype);
    fn profiler_start(times_gpus: bool) -> (), 0 => profile::start(times_gpus);
    fn profiler_stop() -> Vec<Event>, LONG => Ok(profile::stop().into_iter().map(flattened).collect());
    fn profiler_enter(name: String) -> (), 0 => { profile::enter(name); Ok(()) };
    fn profiler_exit() -> (), 0 => { profile::exit(); Ok(()) };
    fn allow_bfloat16_products(allowed: bool) -> (), 0 => { tapegrad::allow_bfloat16_products(allowed); Ok(()) };
    fn has_bfloat16_products() -> bool, 0 => Ok(tapegrad::has_bfloat16_products());
    fn active_isa() -> &'static str, 0 => Ok(Isa::active().name());
    fn blas() -> Option<&'static str>, 0 => Ok(tapegrad::blas().unwrap_or_default());
    fn available_isas() -> Vec<&'static str>, 0 => Ok(Isa::available().into_iter().map(Isa::name).collect());
    fn adapters() -> Vec<Adapter>, LONG => Ok(device::adapters()?.iter().map(describe).collect());
    fn best_device() -> Core<Device>, LONG => Device::best().map(Core);
    fn synchronize(device: Core<Device>) -> (), LONG => device.synchronize();
    fn memory_stats(device: Core<Device>) -> BTreeMap<&'static str, usize>, 0 =>
        by_name!(device.memory_stats()?, live_bytes, peak_bytes, pooled_bytes, allocations, system_allocations);
    fn empty_pool(device: Core<Device>) -> (), LONG => device.empty_pool();
    fn reset_peak_memory(device: Core<Device>) -> (), 0 => device.reset_peak_memory();
    fn gpu_counters(device: Core<Device>) -> BTreeMap<&'static str, u64>, 0 =>
        by_name!(device.gpu_counters()?, dispatches, submissions, pipelines, buffers, bind_groups, uploads, read_backs, replays);
}
