//! Values in and out: another library's memory, and files.

use crate::convert::{Core, LONG, Shape};
use pyo3::prelude::*;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use tapegrad::io::{self, TensorFile};
use tapegrad::{Array, DType, Tensor};

type Named = BTreeMap<String, Core<Tensor>>;

/// The caller vouches that `owner` keeps the aligned, writable memory at `address` alive.
#[pyfunction]
fn from_address(address: usize, dtype: Core<DType>, shape: Shape, strides: Shape, owner: Py<PyAny>) -> Core<Tensor> {
    let start = std::ptr::with_exposed_provenance_mut(address);
    // SAFETY: the package calls this only with what a live array has just said of itself. Dropping
    // the owner never waits for the GIL: PyO3 defers that until a thread has it.
    Core(unsafe { Array::from_foreign(start, dtype.0, &shape.0, &strides.0, Box::new(owner)) }.into())
}

functions! {
    also from_address;
    fn save_safetensors(path: PathBuf, tensors: Named, metadata: HashMap<String, String>) -> (), LONG => {
        let arrays = tensors.into_iter().map(|(name, tensor)| (name, tensor.array())).collect();
        io::save_safetensors(&path, &TensorFile { arrays, metadata })
    };
    fn load_safetensors(path: PathBuf) -> (Named, HashMap<String, String>), LONG => {
        let file = io::load_safetensors(&path)?;
        Ok((file.arrays.into_iter().map(|(name, array)| (name, Core(array.into()))).collect(), file.metadata))
    };
}
