//! Users' shaders, and what tests and benchmarks ask of a GPU.

use crate::convert::{Core, LONG, call};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use std::collections::BTreeMap;
use tapegrad::ops::{self, Operand};
use tapegrad::{Device, Tensor, tuning};

#[pyclass(module = "tapegrad._core", frozen)]
struct Kernel(ops::Kernel);

#[pymethods]
impl Kernel {
    #[new]
    fn new(py: Python<'_>, source: &str, entry: Option<&str>) -> PyResult<Self> {
        call(py, LONG, || ops::Kernel::new(source, entry)).map(Self)
    }

    #[getter]
    fn entry(&self) -> &str {
        self.0.entry()
    }

    fn launch(&self, py: Python<'_>, threads: [usize; 3], arguments: Vec<(String, Core<Operand>)>) -> PyResult<()> {
        let arguments: Vec<_> = arguments.iter().map(|(name, operand)| (name.as_str(), operand.0.clone())).collect();
        call(py, LONG, || self.0.launch(threads, &arguments))
    }
}

#[pyfunction]
fn on_late_error(py: Python<'_>, beside: Core<Tensor>, bytes: usize, undo: Py<PyAny>) -> PyResult<()> {
    let undo = move || Python::attach(|py| undo.call0(py).map_or_else(|error| error.write_unraisable(py, None), drop));
    if beside.may_fail_late() { call(py, LONG, || beside.on_late_error(bytes, undo)) } else { Ok(()) }
}

#[pyfunction]
fn find_cache_with(find: Py<PyAny>) {
    tuning::find_cache_with(move || {
        Python::attach(|py| {
            let folder = find.bind(py).call0().and_then(|folder| folder.extract());
            if folder.as_ref().is_err_and(|error| error.is_instance_of::<PyKeyboardInterrupt>(py)) {
                // SAFETY: it may be called at any time. Python raises the interrupt again once the product returns.
                unsafe { pyo3::ffi::PyErr_SetInterrupt() };
            }
            folder.ok()
        })
    });
}

functions! {
    also find_cache_with, on_late_error;
    classes Kernel;
    fn may_fail_late(tensor: Core<Tensor>) -> bool, 0 => Ok(tensor.may_fail_late());
    fn require(holds: Core<Tensor>, message: &str) -> (), holds.numel() => holds.require(message);
    fn half_products() -> bool, 0 => Ok(tapegrad::half_products());
    fn set_half_products(on: bool) -> bool, 0 => Ok(tapegrad::set_half_products(on));
    fn gpu_facts(device: Core<Device>) -> BTreeMap<&'static str, u64>, LONG => device.gpu_facts();
    fn lose_gpu(device: Core<Device>, silently: bool) -> (), LONG => device.lose(silently);
    fn matmul_tilings(device: Core<Device>) -> Vec<&'static str>, LONG => tuning::matmul_tilings(*device, false);
    fn cooperative_tilings(device: Core<Device>) -> Vec<&'static str>, LONG => tuning::matmul_tilings(*device, true);
    fn matmul_speeds(device: Core<Device>) -> BTreeMap<&'static str, f32>, LONG => tuning::matmul_speeds(*device);
    fn set_matmul_speeds(device: Core<Device>, speeds: BTreeMap<String, f32>) -> (), LONG => tuning::set_matmul_speeds(*device, speeds);
    fn force_matmul_tiling(device: Core<Device>, name: Option<&str>) -> (), LONG => tuning::force_matmul_tiling(*device, name);
    fn chosen_matmul_tiling(device: Core<Device>, batches: usize, rows: usize, depth: usize, columns: usize) -> &'static str, LONG =>
        tuning::chosen_matmul_tiling(*device, [batches, rows, depth, columns], false);
    fn chosen_half_tiling(device: Core<Device>, batches: usize, rows: usize, depth: usize, columns: usize) -> &'static str, LONG =>
        tuning::chosen_matmul_tiling(*device, [batches, rows, depth, columns], true);
}
