//! Free buffers, kept by size class, so that a steady training step allocates nothing.

use crate::Result;
use std::cell::Cell;
use std::collections::VecDeque;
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

/// Eight classes to each doubling, so that at most an eighth of a buffer is waste.
pub(crate) fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(256);
    bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
}

const DOUBLING: usize = 8;

fn class_number(size: usize) -> usize {
    let shift = size.ilog2() as usize - 3;
    shift * DOUBLING + (size >> shift) % DOUBLING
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
    /// The part of that which is in lent buffers.
    surplus: AtomicUsize,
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
            surplus: AtomicUsize::new(0),
            allocations: AtomicUsize::new(0),
            misses: AtomicUsize::new(0),
        }
    }

    /// Never blocks: after a fork the lock's holder may not exist. Callers go without the pool.
    fn classes(&self) -> Option<MutexGuard<'_, Vec<VecDeque<Idle<B>>>>> {
        (0..64).find_map(|_| self.classes.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
    }

    /// The idle buffer in the first of these classes that has one. It is the one freed last, which is the warmest.
    fn pop(&self, mut numbers: impl Iterator<Item = usize>) -> Option<Idle<B>> {
        let mut classes = self.classes()?;
        numbers.find_map(|number| classes.get_mut(number)?.pop_back())
    }

    /// A buffer of at least `size`, a [`size_class`]. Batches of changing lengths share buffers up to half as large
    /// again. Once more is held than was ever needed they share larger ones, or a new one replaces a smaller, so
    /// that each length does not come to have buffers of its own.
    pub fn take(&self, size: usize, create: impl Fn() -> Result<B>) -> Result<(B, Lease)> {
        let (class, needed) = (class_number(size), self.live.load(Relaxed) + size);
        let peak = self.peak.load(Relaxed).max(needed);
        let is_full = needed + self.pooled.load(Relaxed) > peak + peak / 32 + (16 << 20);
        let reach =
            if is_full && self.surplus.load(Relaxed) + 3 * size < peak / 4 { 2 * DOUBLING } else { DOUBLING / 2 };
        let (buffer, capacity) = if let Some(idle) = self.pop(class..=class + reach) {
            self.pooled.fetch_sub(size, Relaxed);
            self.surplus.fetch_add(idle.size - size, Relaxed);
            (idle.buffer, idle.size)
        } else {
            if let Some(replaced) = is_full.then(|| self.pop((class - DOUBLING..class).rev())).flatten() {
                self.pooled.fetch_sub(replaced.size, Relaxed);
            }
            // The cap on all that is held. It leaves room for a step whose sizes peak at different times.
            self.shrink_to((peak - needed) + peak / 2 + (16 << 20));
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
        self.surplus.fetch_sub(capacity - size, Relaxed);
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

    pub fn reset_peak(&self) {
        self.peak.store(self.live.load(Relaxed), Relaxed);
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
        assert!(sizes.iter().all(|&(bytes, size)| bytes <= size && size <= bytes + bytes / 8));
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
    fn passes_of_changing_lengths_share_one_set_of_buffers() {
        let pool = Pool::new();
        let ((), _weights) = pool.take(512 << 20, || Ok(())).unwrap();
        for tokens in [140, 170, 256, 200, 110, 230, 90, 256] {
            let widths = [576, 576, 192, 1536].repeat(60).into_iter();
            let leases: Vec<_> =
                widths.map(|width| pool.take(size_class(4 * tokens * width), || Ok(())).unwrap()).collect();
            leases.into_iter().for_each(|((), lease)| pool.give((), lease));
        }
        let stats = pool.stats();
        assert!(stats.live_bytes + stats.pooled_bytes <= stats.peak_bytes * 11 / 10);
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
