//! The device's half of the rule that nothing which lasts is changed after an error: once a check has failed, no
//! tensor that is older than that check is edited in place. Younger ones are computed as usual, so that a table or a
//! layer that happened to be built in the failed step is sound. device/gpu/undo.rs has the host's half.

use super::{Access, Launch};
use crate::Result;
use crate::array::next_era;
use crate::device::gpu::{Gpu, Status};

/// What follows the header, given how the status words are bound.
pub(super) fn wgsl(status: Status) -> &'static str {
    match status {
        Status::Unused => "",
        Status::Read => "\nfn is_stopped() -> bool { return status.x > p.born; }",
        Status::Written => "\nfn is_stopped() -> bool { return atomicLoad(&status[0]) > p.born; }",
    }
}

impl Launch<'_> {
    /// Lets the shader call `fail`. Without this, that does nothing.
    pub fn status(&mut self, used: bool) -> &mut Self {
        self.can_fail = used;
        self
    }

    /// For every shader that may edit a tensor in place. It must not do so if `is_stopped()`.
    pub fn gated(&mut self) -> &mut Self {
        self.is_gated = true;
        self
    }

    pub(super) fn status_needed(&self) -> Status {
        match (self.can_fail, self.is_gated) {
            (true, _) => Status::Written,
            (_, true) => Status::Read,
            _ => Status::Unused,
        }
    }

    /// Passes the stamp that `fail` leaves, and the age of the oldest tensor that is edited in place.
    pub(super) fn pass_gate(&mut self, gpu: &Gpu) -> Result<()> {
        // Without a check of its own it can only stray, and then nothing since the last read-back is trusted.
        let stamp = if self.can_fail { gpu.note_check(next_era())? } else { 1 };
        let edited = self.operands.iter().filter_map(|operand| match operand.access {
            Access::Write(array) if array.version() > 0 => Some(array.era()),
            _ => None,
        });
        let born = edited.min().map_or(u32::MAX, |era| gpu.birth(era));
        self.u32("stamp", stamp).u32("born", born);
        Ok(())
    }
}
