//! A few vectors against a matrix in blocks, which is all that generating text asks. Each block is read once.

use super::{AHEAD, Blocks, PIECE, Piece};
use crate::simd::{Arch, Vector, prefetch_far};
use std::ops::Range;

/// The most vectors that go as dot products.
pub(crate) const MAX_VECTORS: usize = 8;

impl Blocks<'_> {
    /// Calls `found` with each of these rows, and its product with each vector. They start at a multiple of 4.
    pub(crate) fn dots<A: Arch>(&self, rows: Range<usize>, vectors: &[&[f32]], mut found: impl FnMut(usize, &[f32])) {
        let (depth, mut piece) = (self.shape[1], Piece::EMPTY);
        #[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
        let rows = {
            use super::avx512::{ROWS, dots};
            let (mut first, len) = (rows.start, self.format.bytes(depth));
            while let ([vector], 16, true) = (vectors, A::LANES, first + ROWS <= rows.end)
                // SAFETY: only AVX-512 has so many lanes.
                && let Some(sums) = unsafe { dots(self.format, &self.bytes[first * len..][..ROWS * len], vector) }
            {
                sums.chunks(1).enumerate().for_each(|(row, sum)| found(first + row, sum));
                first += ROWS;
            }
            first..rows.end
        };
        for row in rows {
            let mut totals = [0.0; MAX_VECTORS];
            for first in (0..depth).step_by(PIECE) {
                let span = first..depth.min(first + PIECE);
                let blocks = self.covering(row, &span);
                piece.unpack(self.format, blocks);
                for (some, totals) in vectors.chunks(4).zip(totals.chunks_mut(4)) {
                    // A short last four takes its last vector again.
                    let part = |number: usize| &some[number.min(some.len() - 1)][span.clone()];
                    match (some.len(), self.format.sizes()[2]) {
                        (1, 16) => add_dots::<A, 16, 1, 4>(&piece, blocks, [part(0)], totals),
                        (1, _) => add_dots::<A, 32, 1, 4>(&piece, blocks, [part(0)], totals),
                        (_, 16) => add_dots::<A, 16, 4, 2>(&piece, blocks, [0, 1, 2, 3].map(part), totals),
                        _ => add_dots::<A, 32, 4, 2>(&piece, blocks, [0, 1, 2, 3].map(part), totals),
                    }
                }
            }
            found(row, &totals[..vectors.len()]);
        }
    }
}

/// Each vector's sum goes in `CHAINS` parts, which do not wait for each other. The blocks after `blocks` are fetched meanwhile.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn add_dots<A: Arch, const GROUP: usize, const VECTORS: usize, const CHAINS: usize>(
    piece: &Piece,
    blocks: &[u8],
    vectors: [&[f32]; VECTORS],
    totals: &mut [f32],
) {
    let len = vectors[0].len();
    assert!(len <= PIECE && vectors.iter().all(|vector| vector.len() == len));
    let bytes_a_step = 64 * blocks.len() / len;
    vectorized!(A, {
        let mut sums = [[Vector::<A>::zero(); CHAINS]; VECTORS];
        macro_rules! add {
            ($first:expr, $count:literal) => {
                for step in 0..$count / A::LANES {
                    let at = $first * 32 + step * A::LANES;
                    // SAFETY: `at` is a whole vector before the end of the piece, and of each vector. They start at a multiple of 4.
                    unsafe {
                        let weights = piece.weights::<A>(at, $first * (32 / GROUP) + step * A::LANES / GROUP);
                        for v in 0..VECTORS {
                            let values = Vector::read(vectors[v].as_ptr().add(at));
                            sums[v][step % CHAINS] = values.mul_add(weights, sums[v][step % CHAINS]);
                        }
                    }
                }
            };
        }
        for pair in 0..len / 64 {
            prefetch_far(blocks.as_ptr().wrapping_add(AHEAD + pair * bytes_a_step));
            add!(2 * pair, 64);
        }
        if len % 64 >= 32 {
            add!(len / 64 * 2, 32);
        }
        for v in 0..VECTORS {
            for chain in 1..CHAINS {
                sums[v][0] += sums[v][chain];
            }
            totals[v] += sums[v][0].sum();
        }
    });
}
