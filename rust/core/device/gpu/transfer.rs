//! Copies between the host and a GPU, in pieces, so that staging memory stays small.

use super::buffer::{self, GpuBuffer};
use super::stream::Stream;
use super::{Gpu, status};
use crate::{Error, Result};
use std::sync::mpsc;

const PIECE: usize = 16 << 20;

impl GpuBuffer {
    /// Writes `data` at the start of the buffer.
    pub fn upload(&self, data: &[u8]) -> Result<()> {
        let (gpu, raw) = (self.gpu, &self.allocation.raw);
        gpu.with_stream(|stream| {
            stream.counters.uploads += 1;
            // A queue write runs before the open batch, which may still use this recycled buffer.
            if stream.is_pending(self) {
                stream.submit(gpu, |_, _| {})?;
            }
            let (words, rest) = data.split_at(data.len() & !3);
            for (number, piece) in words.chunks(PIECE).enumerate() {
                gpu.queue.write_buffer(raw, (number * PIECE) as u64, piece);
                if piece.len() == PIECE {
                    stream.submit(gpu, |_, _| {})?;
                }
            }
            if !rest.is_empty() {
                let mut word = [0; 4];
                word[..rest.len()].copy_from_slice(rest);
                gpu.queue.write_buffer(raw, words.len() as u64, &word);
            }
            Ok(())
        })
    }

    /// Fills `out` from byte `start` on, once all queued work is done.
    pub fn download(&self, start: usize, out: &mut [u8]) -> Result<()> {
        self.gpu.with_stream(|stream| {
            let mut pieces = (start..).step_by(PIECE).zip(out.chunks_mut(PIECE));
            pieces.try_for_each(|(start, piece)| self.gpu.read_back(stream, Some((self, start)), piece))
        })
    }
}

impl Gpu {
    pub fn synchronize(&self) -> Result<()> {
        self.with_stream(|stream| self.read_back(stream, None, &mut []))
    }

    /// Reads the status words with the data, and clears them.
    fn read_back(&self, stream: &mut Stream, source: Option<(&GpuBuffer, usize)>, out: &mut [u8]) -> Result<()> {
        let skipped = source.map_or(0, |(_, start)| start % 4);
        let len = (skipped + out.len()).next_multiple_of(4) as u64;
        let total = status::BYTES + len;
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = stream.staging.take().filter(|staging| staging.size() >= total);
        let staging = staging.unwrap_or_else(|| buffer::create(&self.device, total.next_multiple_of(1 << 16), usage));
        stream.counters.read_backs += 1;
        stream.submit(self, |encoder, stream| {
            encoder.copy_buffer_to_buffer(&stream.status, 0, &staging, 0, status::BYTES);
            encoder.clear_buffer(&stream.status, 0, None);
            if let Some((buffer, start)) = source {
                encoder.copy_buffer_to_buffer(
                    &buffer.allocation.raw,
                    (start - skipped) as u64,
                    &staging,
                    status::BYTES,
                    len,
                );
            }
        })?;

        let unreadable =
            |cause: &dyn std::fmt::Display| Error::Runtime(format!("could not read from gpu:{}: {cause}", self.index));
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, ..total, move |outcome| _ = sender.send(outcome));
        self.wait(None)?;
        mapped.try_recv().map_err(|error| unreadable(&error))?.map_err(|error| unreadable(&error))?;
        let view = staging.get_mapped_range(..total).map_err(|error| unreadable(&error))?;
        let (words, data) = view.split_at(status::BYTES as usize);
        out.copy_from_slice(&data[skipped..][..out.len()]);
        let outcome = status::check(words);
        drop(view);
        staging.unmap();
        stream.staging = Some(staging);
        outcome
    }
}
