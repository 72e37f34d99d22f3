//! A workgroup as teams of threads, each with a job of its own: the host's side of shaders/teams.wgsl.

use super::launch::Launch;

const THREADS: usize = 256;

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
