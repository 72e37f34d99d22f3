//! Pooled buffers in a GPU's memory.

use super::{Gpu, fork};
use crate::Result;
use crate::device::pool::{Lease, size_class};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many buffers have gone back to a driver. Cached bind groups and recordings would keep them alive.
pub(super) static RELEASED: AtomicU64 = AtomicU64::new(0);

pub(super) const IDLE: u64 = 0;
pub(super) static NEXT_LOAN: AtomicU64 = AtomicU64::new(IDLE + 1);

#[derive(Default)]
pub(super) struct Usage {
    /// A number that is new each time that the pool lends the buffer, or [`IDLE`].
    pub loan: AtomicU64,
    /// The number of the last batch that used it.
    pub last_batch: AtomicU64,
}

pub(crate) struct Allocation {
    pub(super) raw: wgpu::Buffer,
    pub(super) id: u64,
    pub(super) usage: Arc<Usage>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        RELEASED.fetch_add(1, Relaxed);
    }
}

/// Holds arbitrary bytes, and returns to the pool when dropped. Commands run in order, so it can
/// be handed out again while earlier ones that use it are still queued.
pub(crate) struct GpuBuffer {
    pub gpu: &'static Gpu,
    pub(super) allocation: ManuallyDrop<Allocation>,
    lease: Lease,
}

impl GpuBuffer {
    pub fn new(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let limit = gpu.limits.buffer_bytes;
        ensure!(
            bytes as u64 <= limit,
            Memory,
            "a tensor of {bytes} bytes is more than gpu:{}'s limit of {limit}",
            gpu.index
        );
        let class = size_class(bytes);
        let (allocation, lease) = gpu.pool.take(class, || {
            use wgpu::BufferUsages as For;
            let create = || gpu.create_buffer(limit.min(class as u64), For::STORAGE | For::COPY_SRC | For::COPY_DST);
            let raw =
                create().or_else(|_| gpu.with_stream(|stream| stream.release_buffers(gpu)).and_then(|()| create()))?;
            Ok(Allocation { raw, id: NEXT_ID.fetch_add(1, Relaxed), usage: Arc::default() })
        })?;
        allocation.usage.loan.store(NEXT_LOAN.fetch_add(1, Relaxed), Relaxed);
        Ok(Self { gpu, allocation: ManuallyDrop::new(allocation), lease })
    }

    pub fn size(&self) -> u64 {
        self.allocation.raw.size()
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // A forked child leaks it, since the driver there is not fit to be called.
        if !fork::is_child() {
            let id = self.allocation.id;
            self.allocation.usage.loan.store(IDLE, Relaxed);
            // Ranked by age, the same buffers serve the same ops at every step, and so do their bind groups.
            // SAFETY: the field is never used again.
            self.gpu.pool.give_ranked(unsafe { ManuallyDrop::take(&mut self.allocation) }, self.lease, id);
        }
    }
}

impl Gpu {
    pub(super) fn create_buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = create(&self.device, size, usage);
        ensure!(
            pollster::block_on(scope.pop()).is_none(),
            Memory,
            "out of memory: could not allocate {size} bytes on gpu:{}, where tensors hold {}",
            self.index,
            self.pool.stats().live_bytes
        );
        self.buffers_created.fetch_add(1, Relaxed);
        Ok(buffer)
    }
}

pub(super) fn create(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}
