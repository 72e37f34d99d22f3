//! Free buffers, kept by size class, so that a steady training step allocates nothing.

use crate::Result;
use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// A device's memory, in bytes and counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by tensors now.
    pub live_bytes: usize,
    /// The most that they have held.
    pub peak_bytes: usize,
    /// Free, and kept for reuse.
    pub pooled_bytes: usize,
    /// Buffers handed out so far.
    pub allocations: usize,
    /// Those of them that the pool could not supply.
    pub system_allocations: usize,
}

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

/// A count of the bytes that this thread has taken from any pool. It wraps.
pub(crate) fn allocated_by_this_thread() -> usize {
    ALLOCATED.get()
}

/// 32 classes to each doubling, so that little of a buffer is waste; but none nearer than 32 bytes.
fn class_shift(bytes: usize) -> usize {
    (bytes.ilog2() as usize - 5).max(5)
}

pub(crate) fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(256);
    bytes.next_multiple_of(1 << class_shift(bytes))
}

fn class_number(size: usize) -> usize {
    (class_shift(size) - 5) * 32 + (size >> class_shift(size))
}

/// The cap on all that is held. It leaves room for a step whose sizes peak at different times.
pub(super) fn most_held(peak: usize) -> usize {
    peak + peak / 2 + (16 << 20)
}

/// What was asked of the pool, and what it lent. The surplus still counts as pooled.
#[derive(Clone, Copy)]
pub(crate) struct Lease {
    size: usize,
    capacity: usize,
}

struct Idle<B> {
    buffer: B,
    size: usize,
    /// The allocation count when it was freed.
    since: usize,
    rank: u64,
}

pub(crate) struct Pool<B> {
    classes: Mutex<Vec<VecDeque<Idle<B>>>>,
    live: AtomicUsize,
    peak: AtomicUsize,
    pooled: AtomicUsize,
    allocations: AtomicUsize,
    misses: AtomicUsize,
}

impl<B> Pool<B> {
    pub const fn new() -> Self {
        Self {
            classes: Mutex::new(Vec::new()),
            live: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            pooled: AtomicUsize::new(0),
            allocations: AtomicUsize::new(0),
            misses: AtomicUsize::new(0),
        }
    }

    /// Never blocks: after a fork the lock's holder may not exist. Callers go without the pool.
    fn classes(&self) -> Option<MutexGuard<'_, Vec<VecDeque<Idle<B>>>>> {
        (0..64).find_map(|_| self.classes.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
    }

    /// A buffer of at least `size`, a [`size_class`]: the one freed last, which is
    /// the warmest, or a new one. Batches of changing lengths share buffers up to half as large again.
    pub fn take(&self, size: usize, create: impl Fn() -> Result<B>) -> Result<(B, Lease)> {
        let nearest = |classes: &mut [VecDeque<_>]| {
            classes
                .iter_mut()
                .take(class_number(size + size / 2) + 1)
                .skip(class_number(size))
                .find_map(VecDeque::pop_back)
        };
        let (buffer, capacity) = if let Some(idle) = self.classes().and_then(|mut classes| nearest(&mut classes)) {
            self.pooled.fetch_sub(size, Relaxed);
            (idle.buffer, idle.size)
        } else {
            let needed = self.live.load(Relaxed) + size;
            let peak = self.peak.load(Relaxed).max(needed);
            self.shrink_to(most_held(peak) - needed);
            self.misses.fetch_add(1, Relaxed);
            let buffer = create().or_else(|_| {
                self.shrink_to(0);
                create()
            });
            (buffer?, size)
        };
        ALLOCATED.set(ALLOCATED.get().wrapping_add(size));
        self.allocations.fetch_add(1, Relaxed);
        let live = self.live.fetch_add(size, Relaxed) + size;
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
        Ok((buffer, Lease { size, capacity }))
    }

    pub fn give(&self, buffer: B, lease: Lease) {
        self.give_ranked(buffer, lease, 0);
    }

    /// Within a class, the lowest rank is lent first.
    pub fn give_ranked(&self, buffer: B, Lease { size, capacity }: Lease, rank: u64) {
        self.live.fetch_sub(size, Relaxed);
        if let Some(mut classes) = self.classes() {
            let class = class_number(capacity);
            if classes.len() <= class {
                classes.resize_with(class + 1, VecDeque::new);
            }
            let (idle, since) = (&mut classes[class], self.allocations.load(Relaxed));
            let place = idle.len() - idle.iter().rev().take_while(|other| other.rank < rank).count();
            idle.insert(place, Idle { buffer, size: capacity, since, rank });
            self.pooled.fetch_add(size, Relaxed);
        } else {
            self.pooled.fetch_sub(capacity - size, Relaxed);
        }
    }

    /// Releases the longest-idle buffers until no more than `bytes` are pooled.
    pub fn shrink_to(&self, bytes: usize) {
        let Some(mut classes) = self.classes() else { return };
        while self.pooled.load(Relaxed) > bytes {
            let oldest = classes.iter_mut().filter(|class| !class.is_empty()).min_by_key(|class| class[0].since);
            let Some(idle) = oldest.and_then(VecDeque::pop_front) else { break };
            self.pooled.fetch_sub(idle.size, Relaxed);
        }
    }

    /// Releases every idle buffer of these sizes.
    pub fn release(&self, sizes: RangeInclusive<usize>) {
        let Some(mut classes) = self.classes() else { return };
        let wanted = classes.iter_mut().take(class_number(*sizes.end()) + 1).skip(class_number(*sizes.start()));
        self.pooled.fetch_sub(wanted.flat_map(|class| class.drain(..)).map(|idle| idle.size).sum(), Relaxed);
    }

    pub fn reset_peak(&self) {
        self.restore_peak(0);
    }

    pub fn restore_peak(&self, peak: usize) {
        self.peak.store(self.live.load(Relaxed).max(peak), Relaxed);
    }

    pub fn stats(&self) -> MemoryStats {
        MemoryStats {
            live_bytes: self.live.load(Relaxed),
            peak_bytes: self.peak.load(Relaxed),
            pooled_bytes: self.pooled.load(Relaxed),
            allocations: self.allocations.load(Relaxed),
            system_allocations: self.misses.load(Relaxed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_fit_waste_little_and_have_their_own_numbers() {
        let sizes: Vec<_> = (256..100_000).map(|bytes| (bytes, size_class(bytes))).collect();
        assert!(sizes.iter().all(|&(bytes, size)| bytes <= size && size <= bytes + (bytes / 32).max(31)));
        assert!(sizes.windows(2).all(|w| (w[0].1 == w[1].1) == (class_number(w[0].1) == class_number(w[1].1))));
    }

    #[test]
    fn a_somewhat_smaller_request_reuses_a_buffer() {
        let pool = Pool::new();
        let ((), lease) = pool.take(3 << 20, || Ok(())).unwrap();
        pool.give((), lease);
        assert_eq!(pool.take(1 << 20, || Ok(())).unwrap().1.capacity, 1 << 20);
        assert_eq!(pool.take(2 << 20, || Ok(())).unwrap().1.capacity, 3 << 20);
        assert_eq!((pool.stats().live_bytes, pool.stats().pooled_bytes), (3 << 20, 1 << 20));
    }

    #[test]
    fn changing_sizes_do_not_fill_the_pool() {
        let pool = Pool::new();
        for megabytes in 1..500 {
            let ((), lease) = pool.take(size_class(megabytes << 20), || Ok(())).unwrap();
            pool.give((), lease);
            let stats = pool.stats();
            assert!(stats.pooled_bytes <= stats.peak_bytes * 3 / 2 + (16 << 20));
        }
    }
}
