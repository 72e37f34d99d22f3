//! `tapegrad._core`: conversions and object identity between Python and the core. No maths.

#[macro_use]
mod convert;

mod autograd;
mod exchange;
mod files;
mod gpu;
mod modes;
mod ops;
mod optim;
mod quantised;
mod replay;
mod reserve;
mod runtime;
mod selection;
mod tensor;
mod types;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    tapegrad::Isa::chosen().map_err(PyImportError::new_err)?;
    tapegrad::blas().map_err(PyImportError::new_err)?;
    // SAFETY: Python's threads get PyTorch's rule: those that write the same elements get unspecified numbers. No
    // kernel's memory safety rests on a value that it reads.
    unsafe { tapegrad::allow_races() };
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    types::register(module)?;
    tensor::register(module)?;
    autograd::register(module)?;
    exchange::register(module)?;
    files::register(module)?;
    gpu::register(module)?;
    modes::register(module)?;
    ops::register(module)?;
    quantised::register(module)?;
    selection::register(module)?;
    optim::register(module)?;
    replay::register(module)?;
    runtime::register(module)
}
