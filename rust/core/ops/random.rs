//! Random tensors and dropout. A seed gives the same uniform numbers and masks on every device.

use super::check_float;
use super::primitive::{Arrays, Backward, Inputs, Primitive, Specs, Tensors};
use crate::autograd::{Grads, Spec, grads};
use crate::backend::random::{draw, dropout};
use crate::device::gpu::undo;
use crate::{DType, Device, Result, Tensor};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tapegrad_kernels::random::{Distribution, Dropout, threefry};

/// A stream of draws. Its whole state is one number, which advances once a call.
pub struct Generator(AtomicU64);

fn scramble(domain: u64, value: u64) -> u64 {
    let [low, high] = threefry(domain, value);
    u64::from(high) << 32 | u64::from(low)
}

impl Generator {
    /// The same seed gives the same stream.
    pub fn new(seed: u64) -> Self {
        // Scrambled, so that the streams of neighbouring seeds do not run into each other.
        Self(AtomicU64::new(scramble(0, seed)))
    }

    /// The one that ops use unless given another. It starts from a random seed.
    pub fn global() -> &'static Generator {
        static GLOBAL: LazyLock<Generator> = LazyLock::new(|| Generator::new(RandomState::new().hash_one(0)));
        &GLOBAL
    }

    /// Starts the stream again, as [`new`](Self::new) would.
    pub fn seed(&self, seed: u64) {
        self.set_state(Self::new(seed).state());
    }

    /// Where the stream has got to, for a checkpoint.
    pub fn state(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Goes on from a [`state`](Self::state).
    pub fn set_state(&self, state: u64) {
        self.note_change();
        self.0.store(state, Relaxed);
    }

    /// Draws that follow a GPU's error are made again, since on the CPU they would never have been made.
    fn note_change(&self) {
        if std::ptr::eq(self, Self::global()) {
            let state = self.state();
            undo::once_a_check(move || Self::global().0.store(state, Relaxed));
        }
    }

    fn next_key(&self) -> u64 {
        self.note_change();
        Self::key_at(self.0.fetch_add(1, Relaxed))
    }

    pub(crate) fn key_at(state: u64) -> u64 {
        scramble(1, state)
    }

    /// f32 numbers, uniform on [0, 1).
    pub fn rand(&self, shape: &[usize], device: Device) -> Result<Tensor> {
        draw(Distribution::Uniform, self.next_key(), shape, device).map(Tensor::from)
    }

    /// f32 numbers from the standard normal.
    pub fn randn(&self, shape: &[usize], device: Device) -> Result<Tensor> {
        draw(Distribution::Normal, self.next_key(), shape, device).map(Tensor::from)
    }

    /// A mask, unless nothing is to be dropped.
    pub(super) fn dropout(&self, probability: f64) -> Result<Option<Dropout>> {
        ensure!(
            (0.0..=1.0).contains(&probability),
            Value,
            "dropout probability has to be between 0 and 1, but got {probability}"
        );
        Ok((probability > 0.0).then(|| Dropout::new(probability, self.next_key())))
    }
}

impl Tensor {
    /// Zeroes each element with the given probability, and scales the rest to keep the mean.
    pub fn dropout(&self, probability: f64) -> Result<Tensor> {
        Generator::global().dropout(probability)?.map_or_else(|| Ok(self.clone()), |mask| self.drop_by(mask))
    }

    pub(super) fn drop_by(&self, mask: Dropout) -> Result<Tensor> {
        Masking(mask).apply(&[Some(self)])
    }
}

/// The mask is drawn again from its key, so it is its own gradient.
struct Masking(Dropout);

impl Primitive for Masking {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn infer(&mut self, x: &Inputs) -> Result<Specs> {
        check_float("dropout", &x[0]).map(|()| [Spec::of(&x[0])].into())
    }

    fn has_kernel(&self, x: &Inputs) -> bool {
        x[0].dtype().compute() == DType::F32
    }

    fn composite(&self, x: &Inputs) -> Result<Tensors> {
        let kept = Tensor::ones(x[0].shape(), DType::F32, x[0].device())?.drop_by(Dropout { scale: 1.0, ..self.0 })?;
        Ok([x.tensor(0).mul(kept)?.mul(self.0.scale)?].into())
    }

    fn compute(&mut self, x: &Inputs, _: &[Spec]) -> Result<Arrays> {
        Ok([dropout(&x[0], self.0)?].into())
    }

    fn backward(&self, pass: &Backward) -> Result<Grads> {
        grads![pass; pass.grad().drop_by(self.0)?]
    }
}
