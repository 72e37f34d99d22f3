//! Sums that are taken in parts.

use crate::array::Array;
use crate::backend::matmul::gpu::sum_parts;
use crate::backend::matmul::tilings::Sizes;
use crate::{DType, Result};

/// Has `find` write `parts` arrays like `out`, one after the other, and adds them up into `out`.
pub(super) fn in_parts(parts: usize, out: &Array, find: impl FnOnce(&Array) -> Result<()>) -> Result<()> {
    if parts == 1 {
        return find(out);
    }
    let partials = Array::empty(&[parts, out.numel()], DType::F32, out.device())?;
    find(&partials)?;
    sum_parts(&partials, Sizes { batches: 1, rows: 1, depth: parts, columns: out.numel() }, out)
}
