//! Dimension arguments, which count from the end when negative.

use crate::Result;
use crate::array::Dims;

/// A zero-dimensional tensor takes 0 and -1, as in PyTorch.
pub(super) fn wrap_dim(name: &str, dim: isize, rank: usize) -> Result<usize> {
    let count = rank.max(1) as isize;
    ensure!(
        (-count..count).contains(&dim),
        Index,
        "{name}: dimension {dim} is out of range: expected {} to {}",
        -count,
        count - 1
    );
    Ok(dim.rem_euclid(count) as usize)
}

/// For ops that need the dimension to exist.
pub(super) fn existing_dim(name: &str, dim: isize, rank: usize) -> Result<usize> {
    ensure!(rank > 0, Index, "{name}: a zero-dimensional tensor has no dimension {dim}");
    wrap_dim(name, dim, rank)
}

/// Distinct dimensions, in the order given.
pub(super) fn wrap_dims(name: &str, dims: &[isize], rank: usize) -> Result<Dims> {
    let mut wrapped = Dims::new();
    for &dim in dims {
        let dim = wrap_dim(name, dim, rank)?;
        ensure!(!wrapped.contains(&dim), Runtime, "{name}: dimension {dim} appears more than once");
        wrapped.push(dim);
    }
    wrapped.retain(|dim| *dim < rank);
    Ok(wrapped)
}
