//! The safetensors format: a length, a JSON header, and the tensors' bytes.

use super::at;
use super::atomic::write_atomically;
use crate::array::Array;
use crate::{DType, Device, Error, Result};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

const _: () = assert!(cfg!(target_endian = "little"), "the format is little-endian");

#[derive(Default)]
pub struct TensorFile {
    pub arrays: BTreeMap<String, Array>,
    pub metadata: HashMap<String, String>,
}

fn tag(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

/// Writes atomically, and one array at a time, so that a model on a GPU is never whole in host memory.
pub fn save_safetensors(path: &Path, file: &TensorFile) -> Result<()> {
    let unwritable = |cause: &dyn std::fmt::Display| Error::Value(format!("cannot write {}: {cause}", path.display()));
    // Widest first, which keeps every array aligned.
    let mut arrays: Vec<_> = file.arrays.iter().collect();
    arrays.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
    let mut end = 0;
    let describe = |&(name, array): &(&String, &Array)| {
        let start = end;
        end += array.numel() * array.dtype().size();
        (
            name.clone(),
            TensorInfo { dtype: tag(array.dtype()), shape: array.shape().into(), data_offsets: (start, end) },
        )
    };
    let header = Metadata::new(Some(file.metadata.clone()), arrays.iter().map(describe).collect())
        .map_err(|error| unwritable(&error))?;
    let mut header = serde_json::to_vec(&header).map_err(|error| unwritable(&error))?;
    header.resize(header.len().next_multiple_of(8), b' ');
    write_atomically(path, |out| {
        out.write_all(&(header.len() as u64).to_le_bytes()).and_then(|()| out.write_all(&header)).map_err(at(path))?;
        for (_, array) in arrays {
            out.write_all(array.to_device(Device::Cpu)?.packed(array.dtype())?.bytes()).map_err(at(path))?;
        }
        Ok(())
    })
}

/// Reads every array, onto the CPU.
pub fn load_safetensors(path: &Path) -> Result<TensorFile> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::Value(format!("{} is not a whole safetensors file: {cause}", path.display()))
    };
    let bytes = std::fs::read(path).map_err(at(path))?;
    let (header_len, header) = SafeTensors::read_metadata(&bytes).map_err(|error| unreadable(&error))?;
    let mut file = TensorFile { metadata: header.metadata().clone().unwrap_or_default(), ..Default::default() };
    for (name, info) in header.tensors() {
        let Some(dtype) = DType::ALL.into_iter().find(|&dtype| tag(dtype) == info.dtype) else {
            bail!(Value, "{}: {name} has the type {}, which tapegrad does not have", path.display(), info.dtype);
        };
        let data = &bytes[8 + header_len..][info.data_offsets.0..info.data_offsets.1];
        file.arrays.insert(name, Array::from_bytes(data, dtype, &info.shape)?);
    }
    Ok(file)
}
