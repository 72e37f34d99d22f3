//! Matrices in ggml's block formats.

use crate::convert::{Core, LONG, call, exception};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use tapegrad::{Tensor, ops, profile};

type T = Core<Tensor>;

#[pyclass(module = "tapegrad._core", frozen)]
struct Quantised(ops::Quantised);

#[pymethods]
impl Quantised {
    #[new]
    fn new(format: &str, rows: usize, columns: usize) -> PyResult<Self> {
        ops::Quantised::new(format, [rows, columns]).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn formats() -> BTreeMap<&'static str, (usize, usize)> {
        ops::Quantised::formats().map(|(name, sizes)| (name, sizes.into())).collect()
    }

    fn encode(&self, py: Python<'_>, values: T) -> PyResult<T> {
        let _span = profile::span("quantise");
        call(py, LONG, || self.0.encode(&values).map(Core))
    }

    fn decode(&self, py: Python<'_>, words: T, ids: Option<T>) -> PyResult<T> {
        let _span = profile::span("dequantise");
        call(py, words.numel(), || self.0.decode(&words, ids.as_deref()).map(Core))
    }

    fn linear(&self, py: Python<'_>, input: T, words: T, bias: Option<T>) -> PyResult<T> {
        let _span = profile::span("quantised_linear");
        call(py, words.numel().saturating_mul(8), || self.0.linear(&input, &words, bias.as_deref()).map(Core))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Quantised>()
}
