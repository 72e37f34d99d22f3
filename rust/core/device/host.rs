//! Pooled buffers in the CPU's memory.

use super::arena::{self, Arena, Cut};
use super::pool::{Lease, MemoryStats, Pool, most_held, size_class};
use crate::Result;
use memmap2::{MmapOptions, MmapRaw};
use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

const CACHE_LINE: usize = 64;

pub(super) static POOL: Pool<Allocation> = Pool::new();

static ARENA: Arena = Arena::new();

pub(crate) fn live_bytes() -> usize {
    POOL.stats().live_bytes
}

pub(super) fn stats() -> MemoryStats {
    let stats = POOL.stats();
    MemoryStats { pooled_bytes: stats.pooled_bytes + ARENA.idle_bytes(), ..stats }
}

pub(super) fn empty_pool() {
    POOL.shrink_to(0);
    ARENA.trim();
}

/// It starts as zeros, so that no kernel sees uninitialised memory. Only small ones come from the C library, which
/// never gives back the holes that batches of changing sizes leave in its heap.
pub(super) enum Allocation {
    Heap(NonNull<u8>, Layout),
    Cut(Cut),
    Mapped(MmapRaw, usize),
}

// SAFETY: it owns plain bytes.
unsafe impl Send for Allocation {}
// SAFETY: it only hands out a raw pointer to them.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn new(size: usize) -> Result<Self> {
        let made = match size {
            _ if size < *arena::SIZES.start() => Self::on_heap(size),
            _ if size > *arena::SIZES.end() => Self::mapped(size),
            _ => Self::cut(size).or_else(|| Self::mapped(size)),
        };
        made.is_none().then(empty_pool);
        made.ok_or_else(|| crate::Error::Memory(format!("out of memory: could not allocate {size} bytes on the cpu")))
    }

    fn on_heap(size: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size, CACHE_LINE).ok()?;
        // SAFETY: the size is not 0.
        NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).map(|start| Self::Heap(start, layout))
    }

    fn cut(size: usize) -> Option<Self> {
        let MemoryStats { live_bytes, pooled_bytes, peak_bytes, .. } = POOL.stats();
        if live_bytes + pooled_bytes + size > peak_bytes + peak_bytes / 64 + (8 << 20) {
            POOL.release(arena::SIZES);
        }
        ARENA.cut(size, map).map(Self::Cut)
    }

    fn mapped(size: usize) -> Option<Self> {
        let MemoryStats { live_bytes, pooled_bytes, peak_bytes, system_allocations, .. } = stats();
        if live_bytes + pooled_bytes + size > most_held(peak_bytes.max(live_bytes + size)) {
            POOL.release(arena::SIZES);
            ARENA.trim();
        }
        // Buffers start at different places in a page, or the streams of one kernel would share cache sets.
        let skipped = system_allocations % 16 * 5 * CACHE_LINE % 4096;
        Some(Self::Mapped(map(size + skipped)?, skipped))
    }
}

fn map(len: usize) -> Option<MmapRaw> {
    let map = MmapRaw::from(MmapOptions::new().len(len).map_anon().ok()?);
    // Large pages spare it most of its page faults and address translations.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Some(map)
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Self::Heap(start, layout) = *self {
            // SAFETY: `on_heap` allocated it with this layout.
            unsafe { alloc::dealloc(start.as_ptr(), layout) }
        }
    }
}

/// Memory on a cache line, holding arbitrary bytes. It returns to the pool when dropped.
pub(crate) struct HostBuffer(ManuallyDrop<Allocation>, Lease);

impl HostBuffer {
    pub fn new(bytes: usize) -> Result<Self> {
        ensure!(bytes < usize::MAX / 4, Memory, "out of memory: could not allocate {bytes} bytes on the cpu");
        let size = size_class(bytes);
        POOL.take(size, || Allocation::new(size)).map(|(allocation, lease)| Self(ManuallyDrop::new(allocation), lease))
    }

    pub fn start(&self) -> *mut u8 {
        match &*self.0 {
            Allocation::Heap(start, _) => start.as_ptr(),
            Allocation::Cut(cut) => cut.start,
            Allocation::Mapped(map, skipped) => map.as_mut_ptr().wrapping_add(*skipped),
        }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: the field is never used again.
        POOL.give(unsafe { ManuallyDrop::take(&mut self.0) }, self.1);
    }
}
