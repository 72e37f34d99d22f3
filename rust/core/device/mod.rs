//! Devices, their buffers and pools.

mod arena;
pub(crate) mod gpu;
pub(crate) mod host;
mod pool;

use crate::{Error, Result};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use gpu::{Adapter, AdapterKind, GpuCounters, adapters};
pub use pool::MemoryStats;
pub(crate) use pool::allocated_by_this_thread;

/// Where a tensor lives. GPUs are numbered as [`adapters`] lists them, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    #[default]
    /// The host's own memory and cores.
    Cpu,
    /// The adapter at this place in [`adapters`].
    Gpu(usize),
    /// Nowhere: a tensor here has a shape and a type, but no values and no memory.
    Meta,
}

impl Device {
    /// A hardware GPU if there is one, else the CPU; never a software adapter.
    pub fn best() -> Result<Device> {
        let hardware = adapters()?.iter().position(|adapter| adapter.kind != AdapterKind::Software);
        Ok(hardware.map_or(Device::Cpu, Device::Gpu))
    }

    /// Whether it is one of the adapters.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Gpu(_))
    }

    /// Waits for all queued work, and returns any error that it met.
    pub fn synchronize(self) -> Result<()> {
        match self {
            Self::Cpu | Self::Meta => Ok(()),
            Self::Gpu(index) => gpu::Gpu::get(index)?.synchronize(),
        }
    }

    /// What its pool holds, and has handed out.
    pub fn memory_stats(self) -> Result<MemoryStats> {
        Ok(match self {
            Self::Cpu => host::stats(),
            Self::Meta => MemoryStats::default(),
            Self::Gpu(index) => gpu::Gpu::get(index)?.pool.stats(),
        })
    }

    /// Gives the pool's idle buffers back to the system.
    pub fn empty_pool(self) -> Result<()> {
        match self {
            Self::Cpu => host::empty_pool(),
            Self::Meta => {}
            Self::Gpu(index) => gpu::Gpu::get(index)?.empty_pool()?,
        }
        Ok(())
    }

    /// Starts the peak of [`Self::memory_stats`] again from what is live.
    pub fn reset_peak_memory(self) -> Result<()> {
        match self {
            Self::Cpu => host::POOL.reset_peak(),
            Self::Meta => {}
            Self::Gpu(index) => gpu::Gpu::get(index)?.pool.reset_peak(),
        }
        Ok(())
    }

    pub(crate) fn gpu(self) -> Result<&'static gpu::Gpu> {
        match self {
            Self::Cpu => bail!(Value, "expected a GPU, but got the CPU"),
            Self::Meta => bail!(Value, "expected a GPU, but got the meta device"),
            Self::Gpu(index) => gpu::Gpu::get(index),
        }
    }

    /// A GPU's limits and features, for reports.
    #[doc(hidden)]
    pub fn gpu_facts(self) -> Result<BTreeMap<&'static str, u64>> {
        Ok(self.gpu()?.facts())
    }

    /// Loses a GPU for the rest of the process, for tests.
    #[doc(hidden)]
    pub fn lose(self, silently: bool) -> Result<()> {
        self.gpu().map(|gpu| gpu.lose(silently))
    }

    /// What has been asked of a GPU so far. All zeros for the CPU.
    #[doc(hidden)]
    pub fn gpu_counters(self) -> Result<GpuCounters> {
        Ok(match self {
            Self::Cpu | Self::Meta => GpuCounters::default(),
            Self::Gpu(index) => gpu::Gpu::get(index)?.counters(),
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Meta => f.write_str("meta"),
            Self::Gpu(index) => write!(f, "gpu:{index}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("gpu:").and_then(|index| index.parse().ok())) {
            ("cpu" | "cpu:0", _) => Ok(Self::Cpu),
            ("meta", _) => Ok(Self::Meta),
            ("gpu", _) => Ok(Self::Gpu(0)),
            (_, Some(index)) => Ok(Self::Gpu(index)),
            _ if name.starts_with("cuda") => {
                bail!(Runtime, "unknown device {name:?}: tapegrad has no CUDA, and reaches any GPU as \"gpu\"")
            }
            _ => bail!(Runtime, "unknown device {name:?}: use \"cpu\", \"gpu\", \"gpu:N\" or \"meta\""),
        }
    }
}

/// Locks without regard to poisoning: no state here is left half-changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
