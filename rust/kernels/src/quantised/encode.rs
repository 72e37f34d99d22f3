//! Rounding weights into blocks. Each group tries several scales, and keeps the one with the least squared error.
//!
//! Every sum is in a fixed order and none is fused, so the bytes are the same on any machine.

use super::Format;
use crate::threads::for_parts;
use half::f16;
use std::array::from_fn;

/// Those that Q8_0 and Q4_K_M files are made of.
pub const ENCODED: [Format; 4] = [Format::Q8_0, Format::Q5_0, Format::Q4_K, Format::Q6_K];

/// Groups are fitted side by side, one in each lane. A large block is one or two such sets.
const SET: usize = 8;
type Lanes = [f32; SET];

/// Unlike the standard library's, it is sure to be inlined, and so compiled for the instruction set.
#[inline(always)]
fn lanes(value: impl Fn(usize) -> f32) -> Lanes {
    let mut values = [0.0; SET];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

#[inline(always)]
fn ratio(above: f32, below: f32) -> f32 {
    if below == 0.0 { 0.0 } else { above / below }
}

/// The whole number in the range that is nearest to `value`.
#[inline(always)]
fn nearest(value: f32, [lowest, highest]: [f32; 2]) -> f32 {
    // Adding it leaves no bit for a fraction.
    const SHIFT: f32 = 12_582_912.0;
    let value = if value > lowest { value } else { lowest };
    (if value < highest { value } else { highest }) + SHIFT - SHIFT
}

/// The value farthest from zero.
#[inline(always)]
fn extreme(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |found, value| if value.abs() > found.abs() { value } else { found })
}

/// Eight groups of `N` weights, and the range of their levels. One from 0 comes with an offset, which is subtracted.
struct Groups<const N: usize> {
    weights: [Lanes; N],
    range: [f32; 2],
}

#[derive(Clone, Copy)]
struct Fit {
    scales: Lanes,
    offsets: Lanes,
    errors: Lanes,
}

impl Fit {
    const NONE: Self = Self { scales: [0.0; SET], offsets: [0.0; SET], errors: [f32::INFINITY; SET] };

    #[inline(always)]
    fn improve(&mut self, other: Self) {
        let choose = |old: Lanes, new: Lanes| lanes(|g| if other.errors[g] < self.errors[g] { new[g] } else { old[g] });
        *self = Self {
            scales: choose(self.scales, other.scales),
            offsets: choose(self.offsets, other.offsets),
            errors: choose(self.errors, other.errors),
        };
    }
}

impl<const N: usize> Groups<N> {
    /// Any that `values` is too short for are zeros.
    #[inline(always)]
    fn new(values: &[f32], range: [f32; 2]) -> Self {
        Self { weights: from_fn(|i| lanes(|g| values.get(g * N + i).copied().unwrap_or(0.0))), range }
    }

    #[inline(always)]
    fn levels(&self, scales: Lanes, offsets: Lanes) -> [Lanes; N] {
        let (inverses, mut levels) = (lanes(|g| ratio(1.0, scales[g])), self.weights);
        for line in &mut levels {
            *line = lanes(|g| nearest((line[g] + offsets[g]) * inverses[g], self.range));
        }
        levels
    }

    #[inline(always)]
    fn judged(&self, levels: &[Lanes; N], scales: Lanes, offsets: Lanes) -> Fit {
        let mut errors = [0.0; SET];
        for (levels, weights) in levels.iter().zip(&self.weights) {
            let misses = lanes(|g| scales[g] * levels[g] - offsets[g] - weights[g]);
            errors = lanes(|g| errors[g] + misses[g] * misses[g]);
        }
        Fit { scales, offsets, errors }
    }

    /// The least-squares line through the weights against these levels. An offset cannot be negative.
    #[inline(always)]
    fn regression(&self, levels: &[Lanes; N]) -> Fit {
        let [mut l, mut ll, mut w, mut lw] = [[0.0; SET]; 4];
        for (level, weight) in levels.iter().zip(&self.weights) {
            (l, ll) = (lanes(|g| l[g] + level[g]), lanes(|g| ll[g] + level[g] * level[g]));
            (w, lw) = (lanes(|g| w[g] + weight[g]), lanes(|g| lw[g] + level[g] * weight[g]));
        }
        let free = lanes(|g| ratio(l[g] * lw[g] - ll[g] * w[g], N as f32 * ll[g] - l[g] * l[g]));
        let offsets = lanes(|g| if self.range[0] == 0.0 && free[g] > 0.0 { free[g] } else { 0.0 });
        self.judged(levels, lanes(|g| ratio(lw[g] + offsets[g] * l[g], ll[g])), offsets)
    }

    /// Starts from the scale that just reaches the outermost weights, and from some on either side of it.
    #[inline(always)]
    fn fit(&self) -> Fit {
        let of = |g: usize| self.weights.iter().map(move |line| line[g]);
        let (offsets, spans, steps) = match self.range {
            [0.0, highest] => {
                let offsets = lanes(|g| -of(g).fold(0.0, f32::min));
                (offsets, lanes(|g| of(g).fold(-offsets[g], f32::max) + offsets[g]), highest)
            }
            // The range reaches one further below zero than above.
            [lowest, _] => ([0.0; SET], lanes(|g| extreme(of(g))), lowest),
        };
        // Equal weights have no line through them.
        let reaching = lanes(|g| spans[g] / steps);
        let mut best = self.judged(&self.levels(reaching, offsets), reaching, offsets);
        for stretch in -6..=6 {
            let scales = lanes(|g| spans[g] / (steps + stretch as f32 / 6.0));
            best.improve(self.regression(&self.levels(scales, offsets)));
        }
        best
    }

    /// Rounds a fit to multiples of the units, up or down as suits each group. Gives those factors and the levels.
    #[inline(always)]
    fn in_units(&self, fit: &Fit, units: [f16; 2], range: [f32; 2]) -> ([Lanes; 2], [Lanes; N]) {
        let (units, mut best) = (units.map(f16::to_f32), Fit::NONE);
        let rounded = |values: Lanes, unit: f32, lean: f32| lanes(|g| nearest(ratio(values[g], unit) + lean, range));
        let times = |factors: Lanes, unit: f32| lanes(|g| factors[g] * unit);
        for leans in [[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5], [0.5, 0.5]] {
            let scales = times(rounded(fit.scales, units[0], leans[0]), units[0]);
            let offsets = times(rounded(fit.offsets, units[1], leans[1]), units[1]);
            best.improve(self.judged(&self.levels(scales, offsets), scales, offsets));
        }
        let factors = [rounded(best.scales, units[0], 0.0), rounded(best.offsets, units[1], 0.0)];
        (factors, self.levels(best.scales, best.offsets))
    }
}

/// As ggml rounds, to the bit.
#[inline(always)]
fn q8_0(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.chunks_exact(32).zip(out.chunks_exact_mut(34)) {
        let scale = extreme(values.iter().copied()).abs() / 127.0;
        block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        let inverse = ratio(1.0, scale);
        for (byte, value) in block[2..].iter_mut().zip(values) {
            *byte = (value * inverse).round() as i8 as u8;
        }
    }
}

#[inline(always)]
fn q5_0(values: &[f32], out: &mut [u8]) {
    let groups = Groups::<32>::new(values, [-16.0, 15.0]);
    let scales = groups.fit().scales.map(f16::from_f32);
    let levels = groups.levels(scales.map(f16::to_f32), [0.0; SET]);
    for (g, block) in out.chunks_exact_mut(22).enumerate() {
        let level = |i: usize| (levels[i][g] + 16.0) as u8;
        block[..2].copy_from_slice(&scales[g].to_le_bytes());
        block[2..6].copy_from_slice(&(0..32).map(|i| u32::from(level(i) >> 4) << i).sum::<u32>().to_le_bytes());
        block[6..].copy_from_slice(&from_fn::<_, 16, _>(|i| level(i) & 15 | level(i + 16) << 4));
    }
}

#[inline(always)]
fn q4_k(values: &[f32], block: &mut [u8]) {
    let groups = Groups::<32>::new(values, [0.0, 15.0]);
    let fit = groups.fit();
    let units = [fit.scales, fit.offsets].map(|each| f16::from_f32(extreme(each.into_iter()) / 63.0));
    let (factors, levels) = groups.in_units(&fit, units, [0.0, 63.0]);
    let [scales, offsets] = factors.map(|each| each.map(|factor| factor as u8));
    block[..4].copy_from_slice(units.map(f16::to_le_bytes).as_flattened());
    for g in 0..4 {
        block[4 + g] = scales[g] | scales[g + 4] >> 4 << 6;
        block[8 + g] = offsets[g] | offsets[g + 4] >> 4 << 6;
        block[12 + g] = scales[g + 4] & 15 | offsets[g + 4] << 4;
        for (byte, line) in block[16 + 32 * g..].iter_mut().zip(&levels) {
            *byte = (line[2 * g] + 16.0 * line[2 * g + 1]) as u8;
        }
    }
}

#[inline(always)]
fn q6_k(values: &[f32], block: &mut [u8]) {
    let halves = [0, 128].map(|first| Groups::<16>::new(&values[first..], [-32.0, 31.0]));
    let fits = [halves[0].fit(), halves[1].fit()];
    let unit = f16::from_f32(extreme(fits.iter().flat_map(|fit| fit.scales)) / -128.0);
    block.fill(0);
    block[208..].copy_from_slice(&unit.to_le_bytes());
    for (half, (groups, fit)) in halves.iter().zip(&fits).enumerate() {
        let ([scales, _], levels) = groups.in_units(fit, [unit, f16::ZERO], [-128.0, 127.0]);
        block[192 + SET * half..][..SET].copy_from_slice(&scales.map(|scale| scale as i8 as u8));
        for i in 0..128 {
            let level = (levels[i % 16][i / 16] + 32.0) as u8;
            block[64 * half + i % 64] |= (level & 15) << (i / 64 * 4);
            block[128 + 32 * half + i % 32] |= level >> 4 << (i / 32 * 2);
        }
    }
}

/// Rounds whole blocks of finite values, whose scales a float16 can hold, into one of the [`ENCODED`] formats.
pub fn encode(format: Format, values: &[f32], out: &mut [u8]) {
    const PER_TASK: usize = 16 * 256;
    assert!(values.len().is_multiple_of(format.sizes()[0]) && out.len() == format.bytes(values.len()));
    for_parts([(out, format.bytes(PER_TASK))], |task, [out]| {
        for (values, out) in values[task * PER_TASK..].chunks(256).zip(out.chunks_mut(format.bytes(256))) {
            dispatch!(A => vectorized!(A, match format {
                Format::Q8_0 => q8_0(values, out),
                Format::Q5_0 => q5_0(values, out),
                Format::Q4_K => q4_k(values, out),
                Format::Q6_K => q6_k(values, out),
                _ => unreachable!("{format:?} is only read"),
            }));
        }
    });
}
