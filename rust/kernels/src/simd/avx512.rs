//! AVX-512 as Skylake has it: F, BW, DQ and VL. `fearless_simd`'s own level starts at Ice Lake.

use super::Lanes;
use std::arch::is_x86_feature_detected;
use std::arch::x86_64::*;

pub(super) fn is_supported() -> bool {
    fearless_simd::Level::new().as_avx2().is_some()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

/// Whether the CPU also has AMX for bfloat16, and the kernel saves its registers.
#[cfg(target_os = "linux")]
pub(super) fn has_tiles() -> bool {
    const TILES_AND_BFLOAT16: u32 = 1 << 24 | 1 << 22;
    const TILE_STATE: u64 = 3 << 17;
    is_supported()
        && is_x86_feature_detected!("avx512bf16")
        && __cpuid_count(7, 0).edx & TILES_AND_BFLOAT16 == TILES_AND_BFLOAT16
        // SAFETY: AVX-512 comes with this instruction.
        && unsafe { _xgetbv(0) } & TILE_STATE == TILE_STATE
}

/// Compiles `body` for these instructions, and for those that come with AVX2.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,lzcnt,movbe,popcnt")]
pub(super) fn enabled<R>(body: impl FnOnce() -> R) -> R {
    body()
}

macro_rules! intrinsics {
    ($($name:ident($($argument:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($argument)*) -> $result {
            // SAFETY: `dispatch!` names AVX-512 only where `is_supported`. Loads and stores touch
            // only their slice.
            unsafe { $body }
        }
    )*};
}

/// The first `count` lanes.
#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1_u32 << count.min(16)) - 1) as u16
}

intrinsics! {
    words(lanes: __m512) -> __m512i = _mm512_castps_si512(lanes);
    floats(words: __m512i) -> __m512 = _mm512_castsi512_ps(words);
    pick(low: __m512, high: __m512, lanes: [i32; 16]) -> __m512 =
        _mm512_permutex2var_ps(low, _mm512_loadu_epi32(lanes.as_ptr()), high);
}

impl Lanes for __m512 {
    const LEN: usize = 16;
    type Mask = __mmask16;

    intrinsics! {
        splat(value: f32) -> Self = _mm512_set1_ps(value);
        load(from: &[f32]) -> Self = _mm512_loadu_ps(from[..16].as_ptr());
        store(self, to: &mut [f32]) -> () = _mm512_storeu_ps(to[..16].as_mut_ptr(), self);
        load_few(values: &[f32], padding: f32) -> Self =
            _mm512_mask_loadu_ps(_mm512_set1_ps(padding), first(values.len()), values.as_ptr());
        store_few(self, values: &mut [f32]) -> () = _mm512_mask_storeu_ps(values.as_mut_ptr(), first(values.len()), self);

        add(self, other: Self) -> Self = _mm512_add_ps(self, other);
        sub(self, other: Self) -> Self = _mm512_sub_ps(self, other);
        mul(self, other: Self) -> Self = _mm512_mul_ps(self, other);
        div(self, other: Self) -> Self = _mm512_div_ps(self, other);
        mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_ps(self, factor, addend);
        max(self, other: Self) -> Self = _mm512_max_ps(self, other);
        sqrt(self) -> Self = _mm512_sqrt_ps(self);
        floor(self) -> Self = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self);
        round(self) -> Self = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self);

        lt(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self, other);
        le(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self, other);
        eq(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self, other);
        is_nan(self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self, self);
        select(mask: __mmask16, yes: Self, no: Self) -> Self = _mm512_mask_blend_ps(mask, no, yes);

        sum(self) -> f32 = _mm512_reduce_add_ps(self);
        largest(self) -> f32 = _mm512_reduce_max_ps(self);

        wrapping_add(self, other: Self) -> Self = floats(_mm512_add_epi32(words(self), words(other)));
        and(self, other: Self) -> Self = _mm512_and_ps(self, other);
        or(self, other: Self) -> Self = _mm512_or_ps(self, other);
        xor(self, other: Self) -> Self = _mm512_xor_ps(self, other);
        shl(self, bits: u32) -> Self = floats(_mm512_sllv_epi32(words(self), _mm512_set1_epi32(bits as i32)));
        shr(self, bits: u32) -> Self = floats(_mm512_srlv_epi32(words(self), _mm512_set1_epi32(bits as i32)));
    }

    inlined! {
        all(mask: __mmask16) -> bool = mask == u16::MAX;
        even_lanes(self, next: Self) -> Self = pick(self, next, [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]);
        interleave(self, other: Self) -> (Self, Self) = (
            pick(self, other, [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]),
            pick(self, other, [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31]),
        );
    }
}
