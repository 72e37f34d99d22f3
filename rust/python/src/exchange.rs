//! Values in and out: another library's memory, and files.

use crate::convert::{Core, LONG, Shape};
use pyo3::prelude::*;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use tapegrad::io::TensorFile;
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

type Metadata = HashMap<String, String>;

fn file(tensors: Named, metadata: Metadata) -> TensorFile {
    TensorFile { arrays: tensors.into_iter().map(|(name, tensor)| (name, tensor.array())).collect(), metadata }
}

fn contents(file: TensorFile) -> (Named, Metadata) {
    (file.arrays.into_iter().map(|(name, array)| (name, Core(array.into()))).collect(), file.metadata)
}

functions! {
    also from_address;
    fn save_safetensors(path: PathBuf, tensors: Named, metadata: Metadata) -> (), LONG => file(tensors, metadata).save(&path);
    fn load_safetensors(path: PathBuf) -> (Named, Metadata), LONG => TensorFile::load(&path).map(contents);
    fn safetensors_to_bytes(tensors: Named, metadata: Metadata) -> Vec<u8>, LONG => {
        let mut bytes = Vec::new();
        file(tensors, metadata).write(&mut bytes, "the tensors".as_ref()).map(|()| bytes)
    };
    fn safetensors_from_bytes(data: &[u8], name: PathBuf) -> (Named, Metadata), LONG => TensorFile::parse(data, &name).map(contents);
    fn make_complex(real: Core<Tensor>, imaginary: Core<Tensor>) -> Core<Tensor>, 0 => Tensor::complex(&real, &imaginary).map(Core);
    fn complex_parts(input: Core<Tensor>) -> (Core<Tensor>, Core<Tensor>), 0 =>
        input.complex_parts().map(|(real, imaginary)| (Core(real), Core(imaginary)));
}
