//! Counter-based random numbers: element `i` of a draw is Threefry-2x32-20 of `i` under the
//! draw's key. shaders/threefry.wgsl computes the same, so both devices draw the same values.

use crate::threads::{GRAIN, for_parts};

/// The block cipher of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
#[inline(always)]
pub fn threefry(key: u64, counter: u64) -> [u32; 2] {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1BD1_1BDA];
    let (mut a, mut b) = ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    // Unrolled by hand, so that loops over this function vectorise.
    macro_rules! rounds {
        ($group:literal: $($rotation:literal)*) => {
            $(
                a = a.wrapping_add(b);
                b = b.rotate_left($rotation) ^ a;
            )*
            a = a.wrapping_add(keys[$group % 3]);
            b = b.wrapping_add(keys[($group + 1) % 3]).wrapping_add($group);
        };
    }
    rounds!(1: 13 15 26 6);
    rounds!(2: 17 29 16 24);
    rounds!(3: 13 15 26 6);
    rounds!(4: 17 29 16 24);
    rounds!(5: 13 15 26 6);
    [a, b]
}

/// A multiple of 2^-24 in [0, 1).
#[inline(always)]
fn unit(bits: u32) -> f32 {
    (bits >> 8) as i32 as f32 / 16_777_216.0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// On [0, 1).
    Uniform,
    Normal,
}

pub fn fill(distribution: Distribution, key: u64, out: &mut [f32]) {
    for_parts([(out, GRAIN)], |task, [out]| {
        let first = (task * GRAIN) as u64;
        dispatch!(A => vectorized!(A, match distribution {
            Distribution::Uniform => {
                for (i, value) in out.iter_mut().enumerate() {
                    *value = unit(threefry(key, first + i as u64)[0]);
                }
            }
            Distribution::Normal => {
                for (block, values) in out.chunks_mut(256).enumerate() {
                    let mut turns = [0.0; 256];
                    for (i, (value, turn)) in values.iter_mut().zip(&mut turns).enumerate() {
                        let [a, b] = threefry(key, first + (block * 256 + i) as u64);
                        (*value, *turn) = (1.0 - unit(a), unit(b));
                    }
                    // Box and Muller's transform.
                    for (value, turn) in values.iter_mut().zip(turns) {
                        *value = (-2.0 * value.ln()).sqrt() * (std::f32::consts::TAU * turn).cos();
                    }
                }
            }
        }))
    });
}

/// One draw of a dropout mask. It is never stored: the backward pass draws it again.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    pub key: u64,
    /// An element is dropped when its top 24 random bits are below this.
    pub threshold: u32,
    pub scale: f64,
}

impl Dropout {
    pub fn new(probability: f64, key: u64) -> Self {
        let scale = if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 };
        Self { key, threshold: (probability * 16_777_216.0).round() as u32, scale }
    }

    /// What element `index` is multiplied by.
    #[inline(always)]
    pub fn factor(&self, index: u64) -> f32 {
        if threefry(self.key, index)[0] >> 8 < self.threshold { 0.0 } else { self.scale as f32 }
    }

    pub fn apply(self, input: &[f32], out: &mut [f32]) {
        assert_eq!(input.len(), out.len());
        for_parts([(out, GRAIN)], |task, [out]| {
            let (first, dropout) = (task * GRAIN, self);
            let input = &input[first..][..out.len()];
            dispatch!(A => vectorized!(A, {
                for (i, (result, value)) in out.iter_mut().zip(input).enumerate() {
                    *result = value * dropout.factor((first + i) as u64);
                }
            }));
        });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn threefry_gives_the_published_answers() {
        assert_eq!(super::threefry(0, 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(super::threefry(u64::MAX, u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
        assert_eq!(super::threefry(0x0370_7344_1319_8a2e, 0x85a3_08d3_243f_6a88), [0xc492_3a9c, 0x483d_f7a0]);
    }
}
