//! The queue. Dispatches collect in one open pass, which is submitted when a result is read or
//! when it has grown costly enough to worry the driver's watchdog.

use super::buffer::{self, GpuBuffer, RELEASED};
use super::pipeline::{Pipeline, PipelineSource};
use super::{Gpu, status};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// The most uniform data that one dispatch may have.
pub(super) const UNIFORM_BYTES: usize = 512;
/// Roughly the arithmetic operations in one submission: a tenth of a second on a weak GPU.
pub(crate) const MAX_COST: u64 = 10_000_000_000;
const MAX_DISPATCHES: usize = 256;
const MAX_BATCHES_IN_FLIGHT: usize = 8;
const MAX_BIND_GROUPS: usize = 8192;

/// What has been asked of a GPU so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuCounters {
    pub dispatches: u64,
    pub submissions: u64,
    pub pipelines: u64,
    pub uploads: u64,
    pub read_backs: u64,
}

pub(crate) struct Binding<'a> {
    pub buffer: &'a GpuBuffer,
    pub bytes: Range<u64>,
    pub written: bool,
}

pub(crate) struct Dispatch<'a> {
    /// Equal for any two dispatches whose source would be equal.
    pub key: &'a [usize],
    pub source: &'a dyn Fn() -> PipelineSource,
    pub uses_status: bool,
    pub bindings: &'a [Binding<'a>],
    pub uniforms: &'a [u32],
    pub grid: [u32; 2],
    pub cost: u64,
}

/// The pass comes first, so that it is dropped before its encoder.
struct Batch {
    pass: wgpu::ComputePass<'static>,
    encoder: wgpu::CommandEncoder,
    cost: u64,
}

pub(super) struct Stream {
    batch: Option<Batch>,
    /// The open batch's uniforms, which are sent just before it.
    uniforms: Vec<u8>,
    uniform_buffer: wgpu::Buffer,
    pub status: wgpu::Buffer,
    pub staging: Option<wgpu::Buffer>,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    pipelines: FxHashMap<Box<[usize]>, Pipeline>,
    bind_groups: FxHashMap<SmallVec<[u64; 16]>, wgpu::BindGroup>,
    releases_seen: u64,
    pub counters: GpuCounters,
}

impl Stream {
    pub fn new(device: &wgpu::Device) -> Self {
        use wgpu::BufferUsages as Usage;
        Self {
            batch: None,
            uniforms: Vec::new(),
            uniform_buffer: buffer::create(
                device,
                (MAX_DISPATCHES * UNIFORM_BYTES) as u64,
                Usage::UNIFORM | Usage::COPY_DST,
            ),
            status: buffer::create(device, status::BYTES, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST),
            staging: None,
            in_flight: VecDeque::new(),
            pipelines: FxHashMap::default(),
            bind_groups: FxHashMap::default(),
            releases_seen: 0,
            counters: GpuCounters::default(),
        }
    }

    /// Whether a command that has not been submitted uses the buffer.
    pub fn is_pending(&self, buffer: &GpuBuffer) -> bool {
        buffer.allocation.last_batch.load(Relaxed) > self.counters.submissions
    }

    /// Submits the open batch, followed by whatever `append` records.
    pub fn submit(&mut self, gpu: &Gpu, append: impl FnOnce(&mut wgpu::CommandEncoder, &Self)) -> Result<()> {
        let mut encoder = match self.batch.take() {
            Some(Batch { pass, encoder, .. }) => {
                drop(pass);
                gpu.queue.write_buffer(&self.uniform_buffer, 0, &self.uniforms);
                self.uniforms.clear();
                encoder
            }
            None => gpu.device.create_command_encoder(&Default::default()),
        };
        append(&mut encoder, self);
        self.in_flight.extend(gpu.queue.submit([encoder.finish()]));
        self.counters.submissions += 1;
        if self.in_flight.len() > MAX_BATCHES_IN_FLIGHT {
            gpu.wait(self.in_flight.pop_front())?;
        }
        Ok(())
    }

    fn record(&mut self, gpu: &Gpu, dispatch: &Dispatch) -> Result<()> {
        if !self.pipelines.contains_key(dispatch.key) {
            let pipeline = Pipeline::compile(&gpu.device, dispatch, self.counters.pipelines)?;
            self.pipelines.insert(dispatch.key.into(), pipeline);
            self.counters.pipelines += 1;
        }
        let pipeline = &self.pipelines[dispatch.key];

        let releases = RELEASED.load(Relaxed);
        if std::mem::replace(&mut self.releases_seen, releases) != releases || self.bind_groups.len() > MAX_BIND_GROUPS
        {
            self.bind_groups.clear();
        }
        let mut key = SmallVec::from_slice(&[pipeline.number]);
        for Binding { buffer, bytes, .. } in dispatch.bindings {
            key.extend([buffer.allocation.id, bytes.start << 32 | bytes.end]);
            buffer.allocation.last_batch.store(self.counters.submissions + 1, Relaxed);
        }
        let bind_group = self.bind_groups.entry(key).or_insert_with(|| {
            let mut entries = vec![entry(0, &self.uniform_buffer, 0..UNIFORM_BYTES as u64)];
            entries.extend(dispatch.uses_status.then(|| entry(1, &self.status, 0..status::BYTES)));
            entries.extend(
                (2..)
                    .zip(dispatch.bindings)
                    .map(|(slot, binding)| entry(slot, &binding.buffer.allocation.raw, binding.bytes.clone())),
            );
            gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.layout,
                entries: &entries,
            })
        });

        let batch = self.batch.get_or_insert_with(|| {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            Batch { pass: encoder.begin_compute_pass(&Default::default()).forget_lifetime(), encoder, cost: 0 }
        });
        let offset = self.uniforms.len();
        self.uniforms.extend_from_slice(bytemuck::cast_slice(dispatch.uniforms));
        self.uniforms.resize(offset + UNIFORM_BYTES, 0);
        batch.pass.set_pipeline(&pipeline.raw);
        batch.pass.set_bind_group(0, &*bind_group, &[offset as u32]);
        batch.pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], 1);
        batch.cost += dispatch.cost;
        self.counters.dispatches += 1;
        if batch.cost >= MAX_COST || self.uniforms.len() == MAX_DISPATCHES * UNIFORM_BYTES {
            self.submit(gpu, |_, _| {})?;
        }
        Ok(())
    }
}

fn entry(binding: u32, buffer: &wgpu::Buffer, bytes: Range<u64>) -> wgpu::BindGroupEntry<'_> {
    let range =
        wgpu::BufferBinding { buffer, offset: bytes.start, size: wgpu::BufferSize::new(bytes.end - bytes.start) };
    wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
}

impl Gpu {
    pub fn dispatch(&self, dispatch: &Dispatch) -> Result<()> {
        assert!(size_of_val(dispatch.uniforms) <= UNIFORM_BYTES);
        self.with_stream(|stream| stream.record(self, dispatch))
    }

    /// Waits for one submission, or for all.
    pub(super) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let waited = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        waited.map(drop).map_err(|error| Error::Runtime(format!("gpu:{} stopped answering: {error}", self.index)))
    }
}
