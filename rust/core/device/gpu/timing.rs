//! Timing a GPU's work: by the host's clock, to choose between kernels, and by timestamp queries, for the profiler.
//! A dispatch that is timed so gets a pass of its own, since Metal and most phones can read the clock only at the edges
//! of one.

use super::stream::MAX_DISPATCHES;
use super::{Gpu, GpuBuffer};
use crate::{Error, Result};
use std::thread;
use std::time::{Duration, Instant};
use wgpu::BufferUsages as Usage;

/// When a dispatch ran.
pub(crate) struct Timing {
    /// What the dispatch was tagged with.
    pub tag: u64,
    pub entry: String,
    /// The GPU's clock is set so that nothing starts before it was submitted.
    pub start: Instant,
    pub duration: Duration,
}

struct Submitted {
    ticks: wgpu::Buffer,
    dispatches: Vec<(u64, String)>,
    at: Instant,
}

pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    open: Vec<(u64, String)>,
    submitted: Vec<Submitted>,
}

impl Timer {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let (ty, count) = (wgpu::QueryType::Timestamp, 2 * MAX_DISPATCHES as u32);
        Ok(Self {
            queries: gpu.device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count }),
            resolved: gpu.create_buffer(8 * u64::from(count), Usage::QUERY_RESOLVE | Usage::COPY_SRC)?,
            open: Vec::new(),
            submitted: Vec::new(),
        })
    }

    /// The queries for the next dispatch's pass.
    pub fn writes(&mut self, tag: u64, entry: &str) -> wgpu::ComputePassTimestampWrites<'_> {
        let first = 2 * self.open.len() as u32;
        self.open.push((tag, entry.into()));
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    /// Ends a batch, and keeps its times where the host can read them. Without memory for that, they are dropped.
    pub fn resolve(&mut self, gpu: &Gpu, encoder: &mut wgpu::CommandEncoder) {
        let dispatches = std::mem::take(&mut self.open);
        let bytes = 16 * dispatches.len() as u64;
        if bytes > 0
            && let Ok(ticks) = gpu.create_buffer(bytes, Usage::MAP_READ | Usage::COPY_DST)
        {
            encoder.resolve_query_set(&self.queries, 0..2 * dispatches.len() as u32, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &ticks, 0, bytes);
            self.submitted.push(Submitted { ticks, dispatches, at: Instant::now() });
        }
    }

    fn finish(self, gpu: &Gpu) -> Result<Vec<Timing>> {
        let period = f64::from(gpu.queue.get_timestamp_period());
        let elapsed = |from: u64, to: u64| Duration::from_nanos((to.saturating_sub(from) as f64 * period) as u64);
        let mut found = Vec::new();
        for Submitted { ticks, dispatches, at } in self.submitted {
            let pairs = gpu.read_mapped(&ticks, ticks.size(), bytemuck::pod_collect_to_vec::<u8, [u64; 2]>)?;
            found.extend(dispatches.into_iter().zip(pairs).map(|(dispatch, pair)| (dispatch, pair, at)));
        }
        let Some(&(_, [origin, _], first)) = found.first() else { return Ok(Vec::new()) };
        let earliest = found.iter().filter_map(|&(_, [start, _], at)| at.checked_sub(elapsed(origin, start)));
        let zero = earliest.fold(first, Instant::max);
        let timing = |((tag, entry), [start, end], _): (_, [u64; 2], _)| Timing {
            tag,
            entry,
            start: zero + elapsed(origin, start),
            duration: elapsed(start, end),
        };
        Ok(found.into_iter().map(timing).collect())
    }
}

impl Gpu {
    /// Waits for the tagged dispatches, and forgets them. An error that a shader left stays for the next read-back.
    pub fn take_timings(&self) -> Result<Vec<Timing>> {
        self.with_stream(|stream| {
            if stream.timer.is_some() {
                stream.submit(self, |_, _| {})?;
            }
            stream.timer.take().map_or(Ok(Vec::new()), |timer| timer.finish(self))
        })
    }

    /// How long what `queue` queues takes on an idle GPU. This too leaves a shader's error where it is.
    pub fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let finish = || self.with_stream(|stream| stream.submit(self, |_, _| {})).and_then(|()| self.wait(None));
        finish()?;
        let start = Instant::now();
        queue()?;
        finish().map(|()| start.elapsed())
    }

    /// Runs work that is no part of the program's, and leaves it out of the counts of dispatches and uploads, and of
    /// the peak of memory. It gets a thread of its own, which is in no profiler's span, and whose dispatches no
    /// recording keeps.
    pub fn aside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let (before, peak) = (self.counters(), self.pool.stats().peak_bytes);
        let outcome = thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, work).ok()?.join().ok());
        let outcome = outcome.unwrap_or_else(|| Err(Error::Runtime("a thread of the GPU's did not finish".into())));
        self.pool.restore_peak(peak);
        self.with_stream(|stream| {
            (stream.counters.dispatches, stream.counters.uploads) = (before.dispatches, before.uploads);
            outcome
        })
    }
}

impl GpuBuffer {
    /// Its first bytes, a multiple of four. Unlike a read-back, this neither raises nor clears a shader's error.
    pub fn peek(&self, len: usize) -> Result<Vec<u8>> {
        let (gpu, len) = (self.gpu, len as u64);
        let staging = gpu.create_buffer(len, Usage::MAP_READ | Usage::COPY_DST)?;
        gpu.with_stream(|stream| {
            stream
                .submit(gpu, |encoder, _| encoder.copy_buffer_to_buffer(&self.allocation.raw, 0, &staging, 0, len))?;
            gpu.read_mapped(&staging, len, <[u8]>::to_vec)
        })
    }
}
