//! wgpu's command buffers serve only once. So a thread encodes a recording's next ones while the GPU runs the last.

use super::status::Tally;
use super::stream::{Command, UNIFORM_BYTES};
use crate::{Error, Result};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Builder, JoinHandle};

pub(super) struct Commands {
    pub batches: Vec<Vec<Command>>,
    /// Those of all the commands. A batch first copies its own to `bound_uniforms`, where the bind groups look.
    pub uniforms: wgpu::Buffer,
    pub bound_uniforms: wgpu::Buffer,
    pub tally: Tally,
}

impl Commands {
    fn encode(&self, device: &wgpu::Device) -> Vec<wgpu::CommandBuffer> {
        let (mut encoded, mut start) = (Vec::new(), 0);
        for batch in &self.batches {
            let mut encoder = device.create_command_encoder(&Default::default());
            let bytes = (batch.len() * UNIFORM_BYTES) as u64;
            encoder.copy_buffer_to_buffer(&self.uniforms, start, &self.bound_uniforms, 0, bytes);
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (place, command) in batch.iter().enumerate() {
                command.encode(&mut pass, place * UNIFORM_BYTES);
            }
            self.tally.record(pass);
            encoded.push(encoder.finish());
            start += bytes;
        }
        encoded
    }
}

pub(super) struct Encoder(Option<(Receiver<Vec<wgpu::CommandBuffer>>, JoinHandle<()>)>);

impl Encoder {
    pub fn new(device: wgpu::Device, commands: Commands) -> Result<Self> {
        let (sender, receiver) = sync_channel(0);
        let work = move || while sender.send(commands.encode(&device)).is_ok() {};
        let thread = Builder::new().name("tapegrad-encoder".into()).spawn(work);
        let thread = thread.map_err(|error| Error::Runtime(format!("could not start a thread: {error}")))?;
        Ok(Self(Some((receiver, thread))))
    }

    /// A command buffer for each batch.
    pub fn take(&self) -> Result<Vec<wgpu::CommandBuffer>> {
        let encoded = self.0.as_ref().and_then(|(receiver, _)| receiver.recv().ok());
        encoded.ok_or_else(|| Error::Runtime("a recorded step could not be encoded".into()))
    }
}

impl Drop for Encoder {
    /// Waits for the thread, so that the buffers are free, and no call into the driver outlives the run.
    fn drop(&mut self) {
        if let Some((receiver, thread)) = self.0.take() {
            drop(receiver);
            _ = thread.join();
        }
    }
}
