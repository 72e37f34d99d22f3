//! Attention's result, by a running softmax over tiles of keys.

use super::*;
use crate::scratch::with_scratch;
use crate::threads::{self, Divided};

impl Attention<'_> {
    /// Writes the result to `out`, and to `stats` each query's peak score and the reciprocal of
    /// its softmax's mass. A query that sees no key gets zeros.
    pub fn forward(self, out: Strided, stats: &mut [f32]) {
        let sizes = self.sizes();
        check(&out, &sizes.result_shape());
        dispatch!(A => self.forward_on::<A>(&sizes, &out, Divided::new(stats)));
    }

    fn forward_on<A: Arch>(&self, sizes: &Sizes, out: &Strided, stats: Divided<f32>) {
        let width = block_width::<A>();
        let per_task = 4 * width;
        let parts = sizes.queries.div_ceil(per_task);
        threads::run(sizes.batches * sizes.heads * parts, &|task| {
            let (batch, head, first) =
                (task / parts / sizes.heads, task / parts % sizes.heads, task % parts * per_task);
            with_scratch(
                [sizes.key_size, sizes.value_size, KEYS, KEYS, 1, 1].map(|rows| rows * width),
                |mut buffers| {
                    for first in (first..sizes.queries.min(first + per_task)).step_by(width) {
                        let block = Block::new::<A>(sizes, batch, head, first);
                        // SAFETY: the block lies inside the checked sizes, and is this task's alone.
                        vectorized!(A, unsafe {
                            let stats = stats.part(2 * block.first_row, 2 * block.queries.len());
                            self.forward_block::<A>(sizes, &block, &mut buffers, out, stats);
                        });
                    }
                },
            );
        });
    }

    /// # Safety
    /// The block must exist, and its rows of `out` must be this task's alone.
    #[inline(always)]
    unsafe fn forward_block<A: Arch>(
        &self,
        sizes: &Sizes,
        block: &Block,
        buffers: &mut [&mut [f32]; 6],
        out: &Strided,
        stats: &mut [f32],
    ) {
        let [queries, result, scores, factors, peaks, masses] = buffers;
        let width = block_width::<A>();
        let shared_head = block.head / (sizes.heads / sizes.shared_heads);
        let (key, value) =
            (head_matrix(&self.key, block.batch, shared_head), head_matrix(&self.value, block.batch, shared_head));
        // SAFETY: the caller's promise.
        unsafe { block.pack_transposed::<A>(&self.query, queries) };
        scale_all(queries, self.options.scale);
        result.fill(0.0);
        // Not minus infinity, which a fully masked tile would subtract from itself.
        peaks.fill(f32::MIN);
        masses.fill(0.0);

        let visible = self.options.visible_keys(block.queries.clone(), sizes.keys);
        for first in visible.clone().step_by(KEYS) {
            let keys = first..visible.end.min(first + KEYS);
            let scores = &mut scores[..keys.len() * width];
            // SAFETY: these keys exist, and the buffers were sized for a whole tile.
            unsafe {
                multiply::<A>(
                    [keys.len(), sizes.key_size, width],
                    key.from(first, 0),
                    tile::<A>(queries),
                    tile::<A>(scores),
                    false,
                );
                self.finish_scores::<A>(block, keys.clone(), scores, &mut []);
            }
            for at in (0..width).step_by(A::LANES) {
                let old_peak = Vector::<A>::load(&peaks[at..]);
                let (mut peak, mut mass) = (old_peak, Vector::<A>::zero());
                for row in scores.chunks_exact(width) {
                    peak = peak.max(Vector::load(&row[at..]));
                }
                for row in scores.chunks_exact_mut(width) {
                    let weight = (Vector::load(&row[at..]) - peak).exp_negative();
                    weight.store(&mut row[at..]);
                    mass += weight;
                }
                if first > visible.start {
                    let shrink = (old_peak - peak).exp_negative();
                    mass = Vector::load(&masses[at..]).mul_add(shrink, mass);
                    scale_column::<A>(result, at, shrink);
                }
                peak.store(&mut peaks[at..]);
                mass.store(&mut masses[at..]);
            }
            if let Some(dropout) = self.options.dropout {
                dropout_factors::<A>(dropout, sizes, block, keys.clone(), factors);
                for (weight, factor) in scores.iter_mut().zip(factors.iter()) {
                    *weight *= factor;
                }
            }
            let values = value.from(first, 0).transposed();
            // SAFETY: as above.
            unsafe {
                multiply::<A>([sizes.value_size, keys.len(), width], values, tile::<A>(scores), tile::<A>(result), true)
            };
        }

        for at in (0..width).step_by(A::LANES) {
            let (mass, zero) = (Vector::<A>::load(&masses[at..]), Vector::<A>::zero());
            let reciprocal = Vector::select(mass.eq(zero), zero, Vector::splat(1.0) / mass);
            reciprocal.store(&mut masses[at..]);
            scale_column::<A>(result, at, reciprocal);
        }
        for (query, stats) in stats.chunks_exact_mut(2).enumerate() {
            (stats[0], stats[1]) = (peaks[query], masses[query]);
        }
        // SAFETY: the caller's promise.
        unsafe { block.unpack_transposed::<A>(result, out) };
    }
}

#[inline(always)]
fn scale_column<A: Arch>(tile: &mut [f32], at: usize, factor: Vector<A>) {
    for row in tile.chunks_exact_mut(block_width::<A>()) {
        (Vector::load(&row[at..]) * factor).store(&mut row[at..]);
    }
}
