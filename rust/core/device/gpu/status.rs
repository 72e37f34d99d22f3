//! A shader cannot raise, so it leaves four sticky words: failed, what, the value and its limit.
//! The optimizer writes nothing while they are set, and the next read-back raises and clears them.

use crate::{Error, Result};

pub(super) const BYTES: u64 = 16;

/// The codes are those of shaders/common.wgsl.
pub(super) fn check(bytes: &[u8]) -> Result<()> {
    let [failed, code, value, limit]: [i32; 4] = bytemuck::pod_read_unaligned(bytes);
    const LATE: &str = "(found on the GPU, in an op queued since the last read-back)";
    Err(match (failed, code) {
        (0, _) => return Ok(()),
        (_, 1) => Error::Index(format!("index {value} is out of range for a dimension of size {limit} {LATE}")),
        (_, 2) => Error::Index(format!("cross_entropy: target {value} is out of range for {limit} classes {LATE}")),
        _ => Error::Runtime(format!("an int64 result does not fit the 32 bits that it has on the GPU {LATE}")),
    })
}
