//! The machine: threads, instruction sets, adapters and memory.

use crate::convert::{Core, LONG};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use tapegrad::device::{self, AdapterKind};
use tapegrad::{Device, Isa, threads};

/// (name, kind, backend, driver).
type Adapter = (String, &'static str, &'static str, String);

fn describe(adapter: &device::Adapter) -> Adapter {
    let kind = match adapter.kind {
        AdapterKind::Discrete => "discrete",
        AdapterKind::Integrated => "integrated",
        AdapterKind::Other => "other",
        AdapterKind::Software => "software",
    };
    (adapter.name.clone(), kind, adapter.backend, adapter.driver.clone())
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
    fn active_isa() -> &'static str, 0 => Ok(Isa::active().name());
    fn available_isas() -> Vec<&'static str>, 0 => Ok(Isa::available().into_iter().map(Isa::name).collect());
    fn adapters() -> Vec<Adapter>, LONG => Ok(device::adapters()?.iter().map(describe).collect());
    fn best_device() -> Core<Device>, LONG => Device::best().map(Core);
    fn synchronize(device: Core<Device>) -> (), LONG => device.synchronize();
    fn memory_stats(device: Core<Device>) -> BTreeMap<&'static str, usize>, 0 =>
        by_name!(device.memory_stats()?, live_bytes, peak_bytes, pooled_bytes, allocations, system_allocations);
    fn gpu_counters(device: Core<Device>) -> BTreeMap<&'static str, u64>, 0 =>
        by_name!(device.gpu_counters()?, dispatches, submissions, pipelines, uploads, read_backs);
}
