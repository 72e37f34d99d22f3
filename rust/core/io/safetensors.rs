//! The safetensors format: a length, a JSON header, and the tensors' bytes.

use super::at;
use super::atomic::write_atomically;
use crate::array::Array;
use crate::{DType, Device, Error, Result};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

const _: () = assert!(cfg!(target_endian = "little"), "the format is little-endian");

#[derive(Default)]
pub struct TensorFile {
    pub arrays: BTreeMap<String, Array>,
    pub metadata: HashMap<String, String>,
}

const TAGS: [(DType, Dtype); 9] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::I8, Dtype::I8),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

impl TensorFile {
    /// Replaces the file atomically.
    pub fn save(&self, path: &Path) -> Result<()> {
        write_atomically(path, |out| self.write(out, path))
    }

    /// Writes one array at a time, so that a model on a GPU is never whole in host memory.
    /// Errors call the destination `name`.
    pub fn write(&self, out: &mut dyn Write, name: &Path) -> Result<()> {
        let unwritable = |cause: &dyn Display| Error::Value(format!("cannot write {}: {cause}", name.display()));
        // Widest first, which keeps every array aligned.
        let mut arrays: Vec<_> = self.arrays.iter().collect();
        arrays.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
        let (mut infos, mut end) = (Vec::new(), 0_usize);
        for &(key, array) in &arrays {
            let &(_, dtype) =
                TAGS.iter().find(|tag| tag.0 == array.dtype()).ok_or_else(|| unwritable(&array.dtype()))?;
            let start = end;
            end = end.saturating_add(array.numel().saturating_mul(array.dtype().size()));
            infos.push((key.clone(), TensorInfo { dtype, shape: array.shape().into(), data_offsets: (start, end) }));
        }
        let header = Metadata::new(Some(self.metadata.clone()), infos).map_err(|error| unwritable(&error))?;
        let mut header = serde_json::to_vec(&header).map_err(|error| unwritable(&error))?;
        // No reader would take more.
        ensure!(
            header.len() < 99_000_000,
            Value,
            "cannot write {}: its names and plain values take over 99 MB",
            name.display()
        );
        header.resize(header.len().next_multiple_of(8), b' ');
        out.write_all(&(header.len() as u64).to_le_bytes()).and_then(|()| out.write_all(&header)).map_err(at(name))?;
        for (_, array) in arrays {
            out.write_all(array.to_device(Device::Cpu)?.packed(array.dtype())?.bytes()).map_err(at(name))?;
        }
        Ok(())
    }

    /// Reads every array, onto the CPU.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&std::fs::read(path).map_err(at(path))?, path)
    }

    /// Errors call the source `name`.
    pub fn parse(bytes: &[u8], name: &Path) -> Result<Self> {
        let unreadable = |cause| Error::Value(format!("{} is not a whole safetensors file: {cause}", name.display()));
        let (header_len, header) = SafeTensors::read_metadata(bytes).map_err(unreadable)?;
        let mut file = Self { metadata: header.metadata().clone().unwrap_or_default(), ..Self::default() };
        for (key, info) in header.tensors() {
            let Some(&(dtype, _)) = TAGS.iter().find(|tag| tag.1 == info.dtype) else {
                bail!(Value, "{}: {key} has the type {}, which tapegrad does not have", name.display(), info.dtype);
            };
            let data = &bytes[8 + header_len..][info.data_offsets.0..info.data_offsets.1];
            file.arrays.insert(key, Array::from_bytes(data, dtype, &info.shape)?);
        }
        Ok(file)
    }
}
