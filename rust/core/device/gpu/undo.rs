//! The host's half of the rule that nothing which lasts is changed after an error.
//!
//! A GPU reports a failed check at the next read-back, and by then the program has run on. On the device, writes to
//! older tensors are stopped (backend/launch/gate.rs). On the host, what goes with them, such as a count of steps, is
//! logged while any check is unconfirmed, and taken back if one has failed.
//!
//! Time is told in the eras of `array::next_era`: each check begins one, and every tensor knows the one it was made in.

use super::{Gpu, fork};
use crate::Result;
use crate::device::lock;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most memory that a log keeps alive. A program that never reads anything back is then made to wait, once.
const MAX_BYTES: usize = 64 << 20;
/// Roughly what a change costs by itself.
const CHANGE_BYTES: usize = 128;

struct Change {
    /// The last check that was queued before it.
    after: u64,
    /// The era of the tensor that it goes with. One that is younger than the failure is left as it is.
    born: u64,
    undo: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct Log {
    /// The last check that was queued, and the last whose outcome has been read.
    latest: u64,
    confirmed: u64,
    changes: Vec<Change>,
    bytes: usize,
    /// What read-backs have left for [`finish`], each with the check that failed, if any.
    settled: Vec<(Vec<Change>, Option<u64>)>,
}

impl Log {
    fn push(&mut self, born: u64, bytes: usize, undo: impl FnOnce() + Send + 'static) {
        self.changes.push(Change { after: self.latest, born, undo: Box::new(undo) });
        self.bytes += CHANGE_BYTES + bytes;
    }

    /// An era as a shader is given it. It counts from the last read-back, so every step passes the same numbers.
    fn relative(&self, era: u64) -> u32 {
        era.saturating_sub(self.confirmed).min(u32::MAX.into()) as u32
    }
}

static LOGS: Mutex<Vec<Log>> = Mutex::new(Vec::new());
/// Whether a check has been queued since [`once_a_check`] last logged.
static IS_NEW_CHECK: AtomicBool = AtomicBool::new(false);

fn with_log<T>(gpu: usize, work: impl FnOnce(&mut Log) -> T) -> T {
    let mut logs = lock(&LOGS);
    let len = logs.len().max(gpu + 1);
    logs.resize_with(len, Log::default);
    work(&mut logs[gpu])
}

impl Gpu {
    /// Comes before a dispatch that can fail, and begins `era`. Returns the stamp that its failure must leave.
    pub fn note_check(&self, era: u64) -> Result<u32> {
        self.bound_log()?;
        IS_NEW_CHECK.store(true, Relaxed);
        Ok(with_log(self.index, |log| {
            log.latest = log.latest.max(era);
            log.relative(era).max(1)
        }))
    }

    /// The greatest stamp that does not stop writes to a tensor of this era.
    pub fn birth(&self, era: u64) -> u32 {
        with_log(self.index, |log| log.relative(era))
    }

    /// Whether the next read-back could find that a check has failed.
    pub fn has_unconfirmed_check(&self) -> bool {
        !fork::is_child() && with_log(self.index, |log| log.latest > log.confirmed)
    }

    /// Whether a check that has already been queued could stop writes to a tensor of this era.
    pub fn may_stop(&self, era: u64) -> bool {
        with_log(self.index, |log| log.latest > log.confirmed.max(era))
    }

    /// Comes before a change that goes with a tensor of the era `born`. `undo` keeps `bytes` alive.
    pub fn on_late_error(&self, born: u64, bytes: usize, undo: impl FnOnce() + Send + 'static) -> Result<()> {
        if !self.has_unconfirmed_check() {
            return Ok(());
        }
        with_log(self.index, |log| log.push(born, bytes, undo));
        self.bound_log()
    }

    fn bound_log(&self) -> Result<()> {
        let is_full = !fork::is_child() && with_log(self.index, |log| log.bytes > MAX_BYTES);
        if is_full { self.synchronize() } else { Ok(()) }
    }
}

/// For the one state that belongs to no tensor, the default generator's. Only its first change after a check is logged.
pub(crate) fn once_a_check(undo: impl FnOnce() + Clone + Send + 'static) {
    if IS_NEW_CHECK.load(Relaxed) && IS_NEW_CHECK.swap(false, Relaxed) && !fork::is_child() {
        let mut logs = lock(&LOGS);
        logs.iter_mut().filter(|log| log.latest > log.confirmed).for_each(|log| log.push(0, 0, undo.clone()));
    }
}

/// A read-back has found this stamp, or 0 if every check passed.
pub(super) fn settle(gpu: usize, stamp: u32) {
    with_log(gpu, |log| {
        let failure = (stamp != 0).then(|| log.confirmed + u64::from(stamp));
        log.settled.push((std::mem::take(&mut log.changes), failure));
        (log.confirmed, log.bytes) = (log.latest, 0);
    });
}

/// Comes after a read-back, with no lock held, since both undoing a change and dropping it may run Python.
pub(super) fn finish(gpu: usize) {
    let settled = if fork::is_child() { Vec::new() } else { with_log(gpu, |log| std::mem::take(&mut log.settled)) };
    for (changes, failure) in settled {
        let is_due = |change: &Change| failure.is_some_and(|failure| change.born < failure && failure <= change.after);
        changes.into_iter().rev().filter(is_due).for_each(|change| (change.undo)());
    }
}
