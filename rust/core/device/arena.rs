//! Large mappings that buffers of middling size are cut from.
//!
//! When a batch has another length than the last, no idle buffer has its sizes. Given back here, the old ones merge
//! and are cut anew, with no call to the system and no page fault.

use memmap2::MmapRaw;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard};

pub(super) const SIZES: RangeInclusive<usize> = 16 << 10..=128 << 20;
const LEAST_SEGMENT: usize = 32 << 20;
/// Buffers start at different places in a page, or the streams of one kernel would share cache sets.
const GAP: usize = 5 * 64;

struct Segment {
    map: MmapRaw,
    /// The free runs' lengths, by their offsets.
    free: BTreeMap<usize, usize>,
    /// How far it has ever been used, and how much is in use.
    touched: usize,
    lent: usize,
}

impl Segment {
    fn cut(&mut self, len: usize) -> Option<usize> {
        // The lowest that fits keeps the rest of the segment untouched.
        let (&offset, &room) = self.free.iter().find(|&(_, &room)| room >= len)?;
        self.free.remove(&offset);
        self.free.extend((room > len).then_some((offset + len, room - len)));
        (self.touched, self.lent) = (self.touched.max(offset + len), self.lent + len);
        Some(offset)
    }

    fn merge(&mut self, offset: usize, len: usize) {
        let end = offset + len + self.free.remove(&(offset + len)).unwrap_or(0);
        let before = self.free.range(..offset).next_back().filter(|&(start, room)| start + room == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        self.free.insert(start, end - start);
        self.lent -= len;
    }
}

pub(super) struct Arena(Mutex<Vec<Segment>>);

/// It returns to its arena when dropped.
pub(super) struct Cut {
    pub start: *mut u8,
    len: usize,
    arena: &'static Arena,
}

impl Arena {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Gives up in the end: after a fork the lock's holder may not exist.
    fn segments(&self) -> Option<MutexGuard<'_, Vec<Segment>>> {
        (0..4096).find_map(|_| self.0.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
    }

    /// `size` is whole cache lines, and `map` makes a new segment.
    pub fn cut(&'static self, size: usize, map: impl FnOnce(usize) -> Option<MmapRaw>) -> Option<Cut> {
        let (mut segments, len) = (self.segments()?, size + GAP);
        let from = |segment: &mut Segment| {
            let offset = (segment.map.len() - segment.lent >= len).then(|| segment.cut(len))??;
            Some(Cut { start: segment.map.as_mut_ptr().wrapping_add(offset), len, arena: self })
        };
        segments.iter_mut().find_map(from).or_else(|| {
            let room = LEAST_SEGMENT.max(4 * len);
            segments.push(Segment { map: map(room)?, free: [(0, room)].into(), touched: 0, lent: 0 });
            from(segments.last_mut()?)
        })
    }

    /// Those that have been used, and are free.
    pub fn idle_bytes(&self) -> usize {
        self.segments().map_or(0, |segments| segments.iter().map(|segment| segment.touched - segment.lent).sum())
    }

    /// Gives the system the segments that are wholly free.
    pub fn trim(&self) {
        self.segments().iter_mut().for_each(|segments| segments.retain(|segment| segment.lent > 0));
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        let Some(mut segments) = self.arena.segments() else { return };
        let offset_in = |segment: &Segment| self.start.addr().wrapping_sub(segment.map.as_ptr().addr());
        let own = segments
            .iter_mut()
            .find(|segment| offset_in(segment) < segment.map.len())
            .expect("a segment outlives its cuts");
        own.merge(offset_in(own), self.len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_never_overlap_and_merge_again() {
        static ARENA: Arena = Arena::new();
        let map = |len| memmap2::MmapMut::map_anon(len).ok().map(MmapRaw::from);
        let (mut cuts, mut state) = (Vec::new(), 1_u32);
        for _ in 0..2000 {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            cuts.push(ARENA.cut((state >> 16) as usize * 64, map).unwrap());
            if cuts.len() > 40 {
                cuts.swap_remove((state >> 8) as usize % 40);
            }
            cuts.sort_by_key(|cut| cut.start);
            assert!(cuts.windows(2).all(|pair| pair[0].start.addr() + pair[0].len <= pair[1].start.addr()));
        }
        cuts.clear();
        assert!(ARENA.segments().unwrap().iter().all(|segment| segment.free == [(0, LEAST_SEGMENT)].into()));
        assert!(ARENA.idle_bytes() > 0);
        ARENA.trim();
        assert_eq!(ARENA.idle_bytes(), 0);
    }
}
