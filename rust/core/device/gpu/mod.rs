//! One open wgpu device: its buffers, pipelines and queue.

mod adapter;
mod buffer;
mod pipeline;
mod status;
mod stream;
mod transfer;

use super::lock;
use super::pool::Pool;
use crate::{Error, Result};
use std::sync::{Arc, Mutex, OnceLock};

pub use adapter::{Adapter, AdapterKind, adapters};
pub(crate) use buffer::GpuBuffer;
pub(crate) use pipeline::PipelineSource;
pub use stream::GpuCounters;
pub(crate) use stream::{Binding, Dispatch, MAX_COST};

pub(crate) struct Gpu {
    pub index: usize,
    pub limits: wgpu::Limits,
    device: wgpu::Device,
    queue: wgpu::Queue,
    pub(super) pool: Pool<buffer::Allocation>,
    stream: Mutex<stream::Stream>,
    /// Set for good once the driver has lost or refused work, since no later result could be trusted.
    fault: Arc<OnceLock<String>>,
}

impl Gpu {
    /// Opens the adapter on first use.
    pub fn get(index: usize) -> Result<&'static Gpu> {
        let all = adapters()?;
        ensure!(!all.is_empty(), Runtime, "{}", adapter::NO_ADAPTER);
        let Some(adapter) = all.get(index) else {
            bail!(Runtime, "there is no gpu:{index}: the last one is gpu:{}", all.len() - 1);
        };
        let opened = adapter.opened.get_or_init(|| Gpu::open(index, &adapter.handle));
        opened
            .as_ref()
            .map_err(|cause| Error::Runtime(format!("could not open gpu:{index} ({}): {cause}", adapter.name)))
    }

    fn open(index: usize, adapter: &wgpu::Adapter) -> std::result::Result<Gpu, String> {
        let mut limits = adapter.limits();
        // Shaders count elements in 32 bits.
        limits.max_buffer_size = limits.max_buffer_size.min(u32::MAX.into());
        let descriptor = wgpu::DeviceDescriptor { required_limits: limits.clone(), ..Default::default() };
        let (device, queue) =
            pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string())?;
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| _ = on_error.set(error.to_string())));
        device.set_device_lost_callback(move |_, cause| _ = on_loss.set(format!("the device was lost: {cause}")));
        let stream = Mutex::new(stream::Stream::new(&device));
        Ok(Gpu { index, limits, device, queue, pool: Pool::new(), stream, fault })
    }

    fn check(&self) -> Result<()> {
        adapters()?;
        match self.fault.get() {
            Some(cause) => {
                bail!(Runtime, "gpu:{} failed, and cannot be used again in this process: {cause}", self.index)
            }
            None => Ok(()),
        }
    }

    fn with_stream<T>(&self, work: impl FnOnce(&mut stream::Stream) -> Result<T>) -> Result<T> {
        self.check()?;
        let result = work(&mut lock(&self.stream));
        self.check()?;
        result
    }

    pub fn counters(&self) -> GpuCounters {
        lock(&self.stream).counters
    }
}
