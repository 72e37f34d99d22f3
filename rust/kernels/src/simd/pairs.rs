//! The bfloat16 dot-product instructions, as an instruction set for the matmul's tile alone.

use super::{Arch, Isa, Vector};

/// Whether the instruction set in use comes with bfloat16 dot products.
pub fn has_bfloat16_products() -> bool {
    match Isa::active() {
        #[cfg(all(target_arch = "x86_64", feature = "emulated-bfloat16"))]
        Isa::Avx2 | Isa::Avx512 | Isa::Amx => super::Isa::available().contains(&Isa::Avx2),
        #[cfg(all(target_arch = "x86_64", not(any(feature = "emulated-avx512", feature = "emulated-bfloat16"))))]
        Isa::Avx512 | Isa::Amx => std::arch::is_x86_feature_detected!("avx512bf16"),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => std::arch::is_aarch64_feature_detected!("bf16"),
        _ => false,
    }
}

macro_rules! pairs_on {
    ($base:ty, $feature:literal, |$a:ident, $b:ident, $sums:ident| $accumulate:expr) => {
        /// Named only where [`has_bfloat16_products`].
        #[derive(Clone, Copy)]
        pub(crate) struct Bfloat16Pairs;

        impl Arch for Bfloat16Pairs {
            type Native = <$base as Arch>::Native;
            type Paired = <$base as Arch>::Paired;
            const TILE_ROWS: usize = <$base>::TILE_ROWS;
            const TILE_VECTORS: usize = <$base>::TILE_VECTORS;
            const PAIRS: bool = true;

            #[inline(always)]
            fn run<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = $feature)]
                unsafe fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: the CPU was seen to have these instructions.
                unsafe { enabled(body) }
            }

            #[inline(always)]
            fn accumulate($a: Vector<Self>, $b: Vector<Self>, $sums: Vector<Self>) -> Vector<Self> {
                $accumulate
            }
        }
    };
}

// The features after the first are those of the base, whose functions have to inline here.
#[cfg(all(target_arch = "x86_64", not(any(feature = "emulated-avx512", feature = "emulated-bfloat16"))))]
pairs_on!(super::Avx512, "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,lzcnt,movbe,popcnt", |a, b, sums| {
    use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
    // SAFETY: both types are 512 plain bits, and the CPU was seen to have the instruction.
    let found = unsafe {
        let pairs = |vector: Vector<Self>| std::mem::transmute::<__m512, __m512bh>(vector.0);
        _mm512_dpbf16_ps(sums.0, pairs(a), pairs(b))
    };
    Vector(found)
});

// As the instruction does: the odd product is added first, and each sum is rounded.
#[cfg(all(target_arch = "x86_64", any(feature = "emulated-avx512", feature = "emulated-bfloat16")))]
pairs_on!(super::Avx2, "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave", |a, b, sums| {
    let odd = |vector: Vector<Self>| (vector.bits() >> 16 << 16).floats();
    let even = |vector: Vector<Self>| (vector.bits() << 16).floats();
    even(a).mul_add(even(b), odd(a).mul_add(odd(b), sums))
});

#[cfg(target_arch = "aarch64")]
pairs_on!(super::Neon, "bf16,neon", |a, b, sums| {
    use std::arch::aarch64::float32x4_t;
    // Rust has no stable intrinsic for it.
    #[inline]
    #[target_feature(enable = "bf16,neon")]
    unsafe fn bfdot(a: float32x4_t, b: float32x4_t, mut sums: float32x4_t) -> float32x4_t {
        // SAFETY: it touches only these registers.
        unsafe {
            std::arch::asm!("bfdot {0:v}.4s, {1:v}.8h, {2:v}.8h", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
        }
        sums
    }
    // SAFETY: the CPU was seen to have the instruction.
    Vector(fearless_simd::SimdFrom::simd_from(super::lanes::neon(), unsafe {
        bfdot(a.0.into(), b.0.into(), sums.0.into())
    }))
});
