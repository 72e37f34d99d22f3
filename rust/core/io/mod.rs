//! Tensors in files.

mod atomic;
mod safetensors;

pub use self::safetensors::TensorFile;

use crate::Error;
use std::path::Path;

fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |source| Error::Io { path: path.into(), source }
}
