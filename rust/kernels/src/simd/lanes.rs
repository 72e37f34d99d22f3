//! What the kernels need of a vector register, and three ways to supply it: `fearless_simd`, a
//! pair of narrower registers, and the intrinsics in `avx512.rs`.

use fearless_simd::{self as fs, Select, SimdBase, SimdFloat, SimdMask};
use std::ops::{BitAnd, BitOr};

/// Lanes of f32. Its functions may be called only where the CPU has their instructions, which
/// holds inside `dispatch!`.
pub(crate) trait Lanes: Copy {
    const LEN: usize;
    type Mask: Copy + BitOr<Output = Self::Mask> + BitAnd<Output = Self::Mask>;

    fn splat(value: f32) -> Self;
    fn load(from: &[f32]) -> Self;
    fn store(self, to: &mut [f32]);

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn round(self) -> Self;

    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    fn is_nan(self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    fn all(mask: Self::Mask) -> bool;

    fn sum(self) -> f32;
    fn largest(self) -> f32;
    fn even_lanes(self, next: Self) -> Self;
    fn interleave(self, other: Self) -> (Self, Self);

    // These take each lane for a u32.
    fn wrapping_add(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn shl(self, bits: u32) -> Self;
    fn shr(self, bits: u32) -> Self;

    /// Loads up to `LEN` values, with `padding` in the other lanes.
    #[inline(always)]
    fn load_few(values: &[f32], padding: f32) -> Self {
        let mut padded = [padding; MAX_LANES];
        padded[..values.len()].copy_from_slice(values);
        Self::load(&padded)
    }

    /// Stores the first lanes to up to `LEN` values.
    #[inline(always)]
    fn store_few(self, values: &mut [f32]) {
        let (mut lanes, mut done) = ([0.0; MAX_LANES], 0);
        self.store(&mut lanes);
        // Copies of fixed sizes compile to single moves.
        for size in [16, 8, 4, 2, 1] {
            if size <= Self::LEN && values.len() & size != 0 {
                values[done..][..size].copy_from_slice(&lanes[done..][..size]);
                done += size;
            }
        }
    }

    /// Transposes the first `LEN` vectors.
    #[inline(always)]
    fn transpose(lines: &mut [Self; MAX_LANES]) {
        // A perfect shuffle, repeated once for each bit of the lane number, is a transpose.
        for _ in 0..Self::LEN.ilog2() {
            let before = *lines;
            for i in 0..Self::LEN / 2 {
                (lines[2 * i], lines[2 * i + 1]) = before[i].interleave(before[i + Self::LEN / 2]);
            }
        }
    }
}

/// No register has more lanes.
pub(crate) const MAX_LANES: usize = 16;

macro_rules! fearless_lanes {
    ($vector:ty, $simd:ty, $token:expr $(, $own:item)*) => {
        fearless_lanes!(@with inlined, $vector, $simd, $token $(, $own)*);
    };
    (@with $define:ident, $vector:ty, $simd:ty, $token:expr $(, $own:item)*) => {
        impl Lanes for $vector {
            const LEN: usize = <Self as SimdBase<$simd>>::LEN;
            type Mask = <Self as SimdBase<$simd>>::Mask;
            $define! {
                splat(value: f32) -> Self = SimdBase::splat($token, value);
                load(from: &[f32]) -> Self = Self::from_slice($token, &from[..<Self as Lanes>::LEN]);
                store(self, to: &mut [f32]) -> () = self.store_slice(&mut to[..<Self as Lanes>::LEN]);
                add(self, other: Self) -> Self = self + other;
                sub(self, other: Self) -> Self = self - other;
                mul(self, other: Self) -> Self = self * other;
                div(self, other: Self) -> Self = self / other;
                mul_add(self, factor: Self, addend: Self) -> Self = SimdFloat::mul_add(self, factor, addend);
                max(self, other: Self) -> Self = SimdBase::max(self, other);
                sqrt(self) -> Self = SimdFloat::sqrt(self);
                floor(self) -> Self = SimdFloat::floor(self);
                round(self) -> Self = self.round_ties_even();
                lt(self, other: Self) -> Self::Mask = self.simd_lt(other);
                le(self, other: Self) -> Self::Mask = self.simd_le(other);
                eq(self, other: Self) -> Self::Mask = self.simd_eq(other);
                is_nan(self) -> Self::Mask = SimdFloat::is_nan(self);
                select(mask: Self::Mask, yes: Self, no: Self) -> Self = mask.select(yes, no);
                all(mask: Self::Mask) -> bool = mask.all_true();
                sum(self) -> f32 = self.reduce_sum();
                largest(self) -> f32 = self.reduce_max();
                even_lanes(self, next: Self) -> Self = self.unzip_low(next);
                interleave(self, other: Self) -> (Self, Self) = SimdBase::interleave(self, other);
                wrapping_add(self, other: Self) -> Self = Self::from_bits(self.to_bits() + other.to_bits());
                and(self, other: Self) -> Self = Self::from_bits(self.to_bits() & other.to_bits());
                or(self, other: Self) -> Self = Self::from_bits(self.to_bits() | other.to_bits());
                xor(self, other: Self) -> Self = Self::from_bits(self.to_bits() ^ other.to_bits());
                shl(self, bits: u32) -> Self = Self::from_bits(self.to_bits() << bits);
                shr(self, bits: u32) -> Self = Self::from_bits(self.to_bits() >> bits);
            }
            $($own)*
        }
    };
}

fearless_lanes!(fs::f32x4<fs::Fallback>, fs::Fallback, fs::Fallback::new());

/// Inlined into every kernel, sixteen plain lanes keep the compiler busy for over nine minutes.
#[cfg(feature = "emulated-avx512")]
macro_rules! called {
    ($($name:ident($($argument:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(never)]
        fn $name($($argument)*) -> $result {
            $body
        }
    )*};
}
#[cfg(feature = "emulated-avx512")]
fearless_lanes!(@with called, fs::f32x16<fs::Fallback>, fs::Fallback, fs::Fallback::new());

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub(crate) fn neon() -> fs::Neon {
    // SAFETY: `dispatch!` names NEON only when the CPU was seen to support it.
    unsafe { fs::Neon::assume_supported() }
}

#[cfg(target_arch = "aarch64")]
fearless_lanes!(fs::f32x4<fs::Neon>, fs::Neon, neon());

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn avx2() -> fs::Avx2 {
    // SAFETY: `dispatch!` names AVX2 only when the CPU was seen to support it.
    unsafe { fs::Avx2::assume_supported() }
}

#[cfg(target_arch = "x86_64")]
fearless_lanes!(
    fs::f32x8<fs::Avx2>,
    fs::Avx2,
    avx2(),
    #[inline(always)]
    fn load_few(values: &[f32], padding: f32) -> Self {
        use std::arch::x86_64::*;
        // SAFETY: as in `avx2`, and the mask reads only the slice.
        let loaded = unsafe {
            let mask = _mm256_cmpgt_epi32(
                _mm256_set1_epi32(values.len().min(8) as i32),
                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
            );
            _mm256_blendv_ps(
                _mm256_set1_ps(padding),
                _mm256_maskload_ps(values.as_ptr(), mask),
                _mm256_castsi256_ps(mask),
            )
        };
        fs::SimdFrom::simd_from(avx2(), loaded)
    },
    /// Half the shuffles of the general way, whose every round crosses the vector's halves.
    #[inline(always)]
    fn transpose(lines: &mut [Self; MAX_LANES]) {
        use std::arch::x86_64::*;
        let mut rows: [__m256; 8] = [lines[0].into(); 8];
        for (row, &line) in rows.iter_mut().zip(&*lines) {
            *row = line.into();
        }
        // SAFETY: as in `avx2`.
        unsafe {
            let before = rows;
            for i in 0..4 {
                rows[i] = _mm256_permute2f128_ps::<0x20>(before[i], before[i + 4]);
                rows[i + 4] = _mm256_permute2f128_ps::<0x31>(before[i], before[i + 4]);
            }
            for _ in 0..2 {
                let before = rows;
                for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                    rows[to] = _mm256_unpacklo_ps(before[from], before[from + 2]);
                    rows[to + 1] = _mm256_unpackhi_ps(before[from], before[from + 2]);
                }
            }
        }
        for (line, row) in lines.iter_mut().zip(rows) {
            *line = fs::SimdFrom::simd_from(avx2(), row);
        }
    }
);

/// Two registers, or their masks, as one. A long chain of dependent operations, as in `exp`, then
/// has a second one to fill its waits.
#[derive(Clone, Copy)]
pub(crate) struct Pair<T>(T, T);

impl<T: BitOr<Output = T>> BitOr for Pair<T> {
    type Output = Self;
    inlined! { bitor(self, other: Self) -> Self = Pair(self.0 | other.0, self.1 | other.1); }
}

impl<T: BitAnd<Output = T>> BitAnd for Pair<T> {
    type Output = Self;
    inlined! { bitand(self, other: Self) -> Self = Pair(self.0 & other.0, self.1 & other.1); }
}

macro_rules! on_both {
    ($result:ty: $($name:ident($($other:ident),*)),*) => {
        inlined! {$(
            $name(self $(, $other: Self)*) -> $result = Pair(self.0.$name($($other.0),*), self.1.$name($($other.1),*));
        )*}
    };
}

impl<L: Lanes> Lanes for Pair<L> {
    const LEN: usize = 2 * L::LEN;
    type Mask = Pair<L::Mask>;
    on_both!(Self: add(other), sub(other), mul(other), div(other), mul_add(factor, addend), max(other));
    on_both!(Self: sqrt(), floor(), round(), wrapping_add(other), and(other), or(other), xor(other));
    on_both!(Self::Mask: lt(other), le(other), eq(other), is_nan());
    inlined! {
        splat(value: f32) -> Self = Pair(L::splat(value), L::splat(value));
        load(from: &[f32]) -> Self = Pair(L::load(from), L::load(&from[L::LEN..]));
        select(mask: Self::Mask, yes: Self, no: Self) -> Self =
            Pair(L::select(mask.0, yes.0, no.0), L::select(mask.1, yes.1, no.1));
        all(mask: Self::Mask) -> bool = L::all(mask.0 & mask.1);
        sum(self) -> f32 = self.0.add(self.1).sum();
        largest(self) -> f32 = self.0.max(self.1).largest();
        even_lanes(self, next: Self) -> Self = Pair(self.0.even_lanes(self.1), next.0.even_lanes(next.1));
        shl(self, bits: u32) -> Self = Pair(self.0.shl(bits), self.1.shl(bits));
        shr(self, bits: u32) -> Self = Pair(self.0.shr(bits), self.1.shr(bits));
    }

    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        self.0.store(to);
        self.1.store(&mut to[L::LEN..]);
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let (low, high) = (self.0.interleave(other.0), self.1.interleave(other.1));
        (Pair(low.0, low.1), Pair(high.0, high.1))
    }

    #[inline(always)]
    fn load_few(values: &[f32], padding: f32) -> Self {
        let (low, high) = values.split_at(values.len().min(L::LEN));
        Pair(L::load_few(low, padding), L::load_few(high, padding))
    }

    #[inline(always)]
    fn store_few(self, values: &mut [f32]) {
        let (low, high) = values.split_at_mut(values.len().min(L::LEN));
        self.0.store_few(low);
        self.1.store_few(high);
    }
}
