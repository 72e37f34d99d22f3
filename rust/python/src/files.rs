//! Tensor files, and replacing any file atomically.

use crate::convert::{Core, LONG, Shape, call, call_back};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tapegrad::io::{self, Frge, Source, TensorFile, Values};
use tapegrad::{DType, Tensor};

type Named = BTreeMap<String, Core<Values>>;
type Metadata = BTreeMap<String, String>;
/// The fields of [`Frge`], in order.
type FrgeFields<T> = (i64, i64, u64, String, Vec<(String, T)>, u32, Vec<T>);

/// A tensor that is still in its file.
#[pyclass(module = "tapegrad._core", frozen)]
struct Stored(io::Stored);

#[pymethods]
impl Stored {
    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.shape().into()
    }

    #[getter]
    fn dtype(&self) -> Option<Core<DType>> {
        self.0.dtype().ok().map(Core)
    }

    #[getter]
    fn type_name(&self) -> String {
        self.0.type_name()
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.byte_len()
    }

    fn numel(&self) -> usize {
        self.0.numel()
    }

    fn part(&self, py: Python<'_>, first: usize, shape: Shape) -> PyResult<Self> {
        call(py, 0, || self.0.part(first, &shape.0).map(Self))
    }

    fn read(&self, py: Python<'_>) -> PyResult<Core<Tensor>> {
        call(py, LONG, || self.0.read().map(|array| Core(array.into())))
    }
}

impl FromPyObject<'_, '_> for Core<Values> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyTuple>() {
            let (shape, dtype, fetch): (Shape, Core<DType>, Py<PyAny>) = object.extract()?;
            let fetch = move |first: usize, count: usize| {
                call_back(|py| Ok(fetch.bind(py).call1((first, count))?.extract::<Core<Tensor>>()?.array()))
            };
            return Ok(Core(Values::Remote(shape.0.to_vec(), dtype.0, Arc::new(fetch))));
        }
        Ok(Core(match object.cast::<Stored>() {
            Ok(stored) => Values::Stored(stored.get().0.clone()),
            Err(_) => Values::Array(object.extract::<Core<Tensor>>()?.array()),
        }))
    }
}

/// A safetensors file of which only the header has been read.
#[pyclass(module = "tapegrad._core", frozen)]
struct OpenTensorFile(io::OpenTensorFile);

#[pymethods]
impl OpenTensorFile {
    #[getter]
    fn tensors<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.arrays.iter().map(|(name, stored)| (name, Stored(stored.clone()))).into_py_dict(py)
    }

    #[getter]
    fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    #[getter]
    fn has_checksums(&self) -> bool {
        self.0.has_checksums()
    }

    fn verify(&self, py: Python<'_>) -> PyResult<()> {
        call(py, LONG, || self.0.verify())
    }
}

/// A file that is written under a temporary name.
#[pyclass(module = "tapegrad._core")]
struct Replacement(Option<io::Replacement>);

#[pymethods]
impl Replacement {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        call(py, LONG, || io::Replacement::new(&path).map(|replacement| Self(Some(replacement))))
    }

    #[getter]
    fn temporary(&self) -> std::ffi::OsString {
        self.0.as_ref().map(|replacement| replacement.temporary().into()).unwrap_or_default()
    }

    fn commit(&mut self, py: Python<'_>) -> PyResult<()> {
        call(py, LONG, || self.0.take().map_or(Ok(()), io::Replacement::commit))
    }

    fn discard(&mut self) {
        self.0 = None;
    }
}

fn file(tensors: Named, metadata: Metadata) -> TensorFile {
    TensorFile { arrays: tensors.into_iter().map(|(name, values)| (name, values.0)).collect(), metadata }
}

fn converted<A, B>(parameters: Vec<(String, A)>, moments: Vec<A>, convert: fn(A) -> B) -> (Vec<(String, B)>, Vec<B>) {
    let parameters = parameters.into_iter().map(|(name, values)| (name, convert(values)));
    (parameters.collect(), moments.into_iter().map(convert).collect())
}

/// About how many bytes Python's objects for this JSON would take.
fn footprint(json: &str) -> u64 {
    let (mut bytes, mut in_string, mut total) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', true) => in_string = false,
            (b'"', false) => (in_string, total) = (true, total + 64),
            (b'[' | b'{', false) => total += 96,
            (b',', false) => total += 32,
            _ => {}
        }
    }
    total
}

functions! {
    classes Stored, OpenTensorFile, Replacement;
    fn save_safetensors(path: PathBuf, tensors: Named, metadata: Metadata) -> (), LONG => file(tensors, metadata).save(&path);
    fn save_safetensors_with_checksums(path: PathBuf, tensors: Named, metadata: Metadata) -> (), LONG =>
        file(tensors, metadata).save_with_checksums(&path);
    fn safetensors_to_bytes(tensors: Named, metadata: Metadata) -> Vec<u8>, LONG => {
        let mut bytes = Cursor::new(Vec::new());
        file(tensors, metadata).write_with_checksums(&mut bytes, "the tensors".as_ref()).map(|()| bytes.into_inner())
    };
    fn json_footprint(text: &str) -> u64, text.len() => Ok(footprint(text));
    fn open_safetensors(path: PathBuf) -> OpenTensorFile, LONG =>
        io::OpenTensorFile::new(Source::open(&path)?).map(OpenTensorFile);
    fn open_safetensors_bytes(data: PyBackedBytes, name: PathBuf) -> OpenTensorFile, LONG =>
        io::OpenTensorFile::new(Source::new(Cursor::new(data), &name)?).map(OpenTensorFile);
    fn save_frge(path: PathBuf, fields: FrgeFields<Core<Values>>) -> (), LONG => {
        let (step, optimizer_step, generator, config, parameters, optimizer_entries, moments) = fields;
        let (parameters, moments) = converted(parameters, moments, |values| values.0);
        Frge { step, optimizer_step, generator, config, parameters, optimizer_entries, moments }.save(&path)
    };
    fn open_frge(path: PathBuf) -> FrgeFields<Stored>, LONG => {
        let file = Frge::open(Source::open(&path)?)?;
        let (parameters, moments) = converted(file.parameters, file.moments, Stored);
        Ok((file.step, file.optimizer_step, file.generator, file.config, parameters, file.optimizer_entries, moments))
    };
    fn rename(source: PathBuf, destination: PathBuf) -> (), LONG => io::rename(&source, &destination);
    fn remove_temporaries(folder: PathBuf, idle_seconds: f64) -> (), LONG =>
        io::remove_temporaries(&folder, Duration::try_from_secs_f64(idle_seconds.max(0.0)).unwrap_or(Duration::MAX));
}
