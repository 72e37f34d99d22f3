//! Arrays that are still in their file, and writing arrays a piece at a time.

use super::at;
use crate::array::{Array, Shown, check_size};
use crate::{DType, Device, Error, Result};
use safetensors::Dtype as Tag;
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// The most bytes that are held at once on their way to or from a file.
pub(super) const PIECE: usize = 4 << 20;
pub(super) const MAX_RANK: usize = 64;

const TAGS: [(DType, Tag); 16] = [
    (DType::Bool, Tag::BOOL),
    (DType::U8, Tag::U8),
    (DType::I8, Tag::I8),
    (DType::I32, Tag::I32),
    (DType::I64, Tag::I64),
    (DType::F16, Tag::F16),
    (DType::BF16, Tag::BF16),
    (DType::F32, Tag::F32),
    (DType::F64, Tag::F64),
    (DType::I16, Tag::I16),
    (DType::U16, Tag::U16),
    (DType::U32, Tag::U32),
    (DType::U64, Tag::U64),
    (DType::F8E4M3, Tag::F8_E4M3),
    (DType::F8E5M2, Tag::F8_E5M2),
    (DType::C64, Tag::C64),
];

pub(super) fn tag_of(dtype: DType) -> Option<Tag> {
    TAGS.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1)
}

trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

/// An open file. It reads the same bytes even after a save has replaced the file under its name.
#[doc(hidden)]
pub struct Source {
    reader: Mutex<Box<dyn Seekable>>,
    pub(super) name: PathBuf,
    pub(super) len: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        Self::new(File::open(path).map_err(at(path))?, path)
    }

    /// Errors call it `name`.
    pub fn new(mut reader: impl Read + Seek + Send + 'static, name: &Path) -> Result<Arc<Self>> {
        let len = reader.seek(SeekFrom::End(0)).map_err(at(name))?;
        Ok(Arc::new(Self { reader: Mutex::new(Box::new(reader)), name: name.into(), len }))
    }

    pub(super) fn read_at(&self, start: u64, out: &mut [u8]) -> Result<()> {
        let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        reader.seek(SeekFrom::Start(start)).and_then(|_| reader.read_exact(out)).map_err(at(&self.name))
    }

    pub(super) fn refusal(&self, cause: impl Display) -> Error {
        Error::Value(format!("cannot load {}: {cause}", self.name.display()))
    }
}

/// An array in a file.
#[derive(Clone)]
#[doc(hidden)]
pub struct Stored {
    source: Arc<Source>,
    start: u64,
    byte_len: u64,
    tag: Tag,
    shape: Arc<[usize]>,
}

impl Stored {
    /// Refuses an array that does not lie inside the file, so that no read can allocate more than its length.
    pub(super) fn new(source: &Arc<Source>, start: u64, tag: Tag, shape: Vec<usize>) -> Result<Self> {
        if shape.len() > MAX_RANK {
            return Err(source.refusal(format!("it has a tensor of more than {MAX_RANK} dimensions")));
        }
        check_size(&shape).map_err(|error| source.refusal(error))?;
        let byte_len = (shape.iter().product::<usize>() as u128 * tag.bitsize() as u128).div_ceil(8);
        if u128::from(start) + byte_len > source.len.into() {
            let shape = Shown(&shape);
            return Err(source.refusal(format!("it is cut short: a tensor of shape {shape} runs past its end")));
        }
        Ok(Self { source: source.clone(), start, byte_len: byte_len as u64, tag, shape: shape.into() })
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn byte_len(&self) -> u64 {
        self.byte_len
    }

    /// Where it lies in the file.
    pub(super) fn span(&self) -> Range<u64> {
        self.start..self.start + self.byte_len
    }

    /// What safetensors calls its type.
    pub fn type_name(&self) -> String {
        self.tag.to_string()
    }

    /// An error if tapegrad has no such type.
    pub fn dtype(&self) -> Result<DType> {
        let lacking = || format!("it has a tensor of the type {}, which tapegrad does not have", self.tag);
        TAGS.iter().find(|pair| pair.1 == self.tag).map(|pair| pair.0).ok_or_else(|| self.source.refusal(lacking()))
    }

    /// The elements from number `first` on, as an array of that shape.
    pub fn part(&self, first: usize, shape: &[usize]) -> Result<Self> {
        check_size(shape)?;
        let fits = first.checked_add(shape.iter().product()).is_some_and(|end| end <= self.numel());
        ensure!(fits, Index, "{} from element {first} is not inside {}", Shown(shape), Shown(&self.shape));
        Self::new(&self.source, self.start + first as u64 * self.dtype()?.size() as u64, self.tag, shape.into())
    }

    /// Reads it straight into a new array on the CPU.
    pub fn read(&self) -> Result<Array> {
        let mut array = Array::empty(&self.shape, self.dtype()?, Device::Cpu)?;
        self.source.read_at(self.start, array.bytes_mut())?;
        if array.dtype() == DType::Bool {
            array.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(array)
    }
}

/// Gives so many elements, from that one on.
type Fetch = dyn Fn(usize, usize) -> Result<Array> + Send + Sync;

/// What a writer takes: an array on any device, one in another file, or one that is asked for as it is written.
#[derive(Clone)]
#[doc(hidden)]
pub enum Values {
    Array(Array),
    Stored(Stored),
    Remote(Vec<usize>, DType, Arc<Fetch>),
}

impl Values {
    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Array(array) => array.shape(),
            Self::Stored(stored) => stored.shape(),
            Self::Remote(shape, ..) => shape,
        }
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        match self {
            Self::Array(array) => Ok(array.dtype()),
            Self::Stored(stored) => stored.dtype(),
            Self::Remote(_, dtype, _) => Ok(*dtype),
        }
    }

    /// Gives `write` the elements as `dtype`, in row-major order.
    pub(super) fn write(&self, dtype: DType, write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (count, most) = (self.shape().iter().product::<usize>(), PIECE / dtype.size());
        let mut pieces = (0..count).step_by(most).map(|first| (first, most.min(count - first)));
        match self {
            Self::Array(array) => write_array(array, dtype, write),
            Self::Stored(stored) => {
                pieces.try_for_each(|(first, len)| write_array(&stored.part(first, &[len])?.read()?, dtype, write))
            }
            Self::Remote(_, _, fetch) => pieces.try_for_each(|(first, len)| {
                let piece = fetch(first, len)?;
                ensure!(piece.numel() == len, Runtime, "asked for {len} elements to write, but got {}", piece.numel());
                write_array(&piece, dtype, write)
            }),
        }
    }
}

fn write_array(array: &Array, dtype: DType, write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (count, most) = (array.numel(), PIECE / dtype.size());
    match array.shape().iter().position(|&size| size > 1) {
        _ if count == 0 => Ok(()),
        Some(dim) if count > most => {
            let size = array.shape()[dim];
            let rows = (most / (count / size)).max(1);
            let mut firsts = (0..size).step_by(rows);
            firsts.try_for_each(|first| write_array(&array.narrow(dim, first..size.min(first + rows)), dtype, write))
        }
        _ => {
            let _held = crate::array::hold([array], []);
            write(array.to_device(Device::Cpu)?.packed(dtype)?.bytes())
        }
    }
}
