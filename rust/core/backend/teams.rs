//! A workgroup as teams of threads, each with a job of its own: the host's side of shaders/teams.wgsl.

use super::launch::Launch;
use crate::device::gpu::Limits;

const THREADS: usize = 256;
/// The most that a thread adds up, which bounds its loop and its rounding error.
const MAX_STEPS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub lanes: usize,
    /// Whether neighbouring threads take neighbouring jobs, and not neighbouring parts of one.
    is_interleaved: bool,
}

impl Teams {
    /// The largest of at most this many threads.
    pub fn of(lanes: usize) -> Self {
        Self { lanes: 1 << lanes.clamp(1, THREADS).ilog2(), is_interleaved: false }
    }

    /// For jobs whose elements alternate in memory: a workgroup takes at least 16 of them, if there are so many.
    pub fn interleaved(lanes: usize, jobs: usize) -> Self {
        Self { is_interleaved: true, ..Self::of(lanes.min(THREADS / jobs.min(16))) }
    }

    /// How much a team should take of each of some sums, so that there are teams enough.
    pub fn span(self, sums: usize, len: usize, limits: &Limits) -> usize {
        // A kernel that waits on memory needs more threads than one that computes.
        let parts = (4 * limits.busy_threads / (sums * self.lanes)).min(len / (16 * self.lanes)).max(1);
        limits.piece(len, len.div_ceil(parts).min(MAX_STEPS * self.lanes), 1)
    }

    pub fn groups(self, jobs: usize) -> usize {
        jobs.div_ceil(THREADS / self.lanes)
    }

    pub fn pass(self, launch: &mut Launch) {
        launch.count("lanes", self.lanes).count("apart", if self.is_interleaved { THREADS / self.lanes } else { 1 });
    }

    /// A workgroup's share of jobs that each take `cost`.
    pub fn cost(self, cost: usize) -> usize {
        THREADS * cost.div_ceil(self.lanes)
    }
}
