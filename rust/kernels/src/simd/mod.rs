//! Vector code written once and compiled for each instruction set.
//!
//! A kernel is generic over [`Arch`], is entered through `dispatch!`, and does its vector work
//! inside [`Arch::run`]. Everything it calls there must be `#[inline(always)]`, closures included:
//! a function left out of line is compiled without the instruction set.

/// Writes one-line methods that are always inlined.
macro_rules! inlined {
    ($($name:ident($($argument:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($argument)*) -> $result {
            $body
        }
    )*};
}

mod arch;
#[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
mod avx512;
mod lanes;
mod math;
mod pairs;
mod vector;
mod wide;
mod words;

pub(crate) use crate::real::Real;
pub use arch::Isa;
pub(crate) use arch::*;
pub(crate) use lanes::MAX_LANES;
#[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
pub(crate) use lanes::avx2;
#[cfg(target_arch = "aarch64")]
pub(crate) use lanes::neon;
use lanes::{Lanes, Pair};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use pairs::Bfloat16Pairs;
pub use pairs::has_bfloat16_products;
pub(crate) use vector::*;
pub(crate) use words::*;

/// Evaluates `$body` with `$A` naming the active instruction set.
macro_rules! dispatch {
    ($A:ident => $body:expr) => {
        match $crate::Isa::active() {
            #[cfg(any(target_arch = "x86_64", feature = "emulated-avx512"))]
            $crate::Isa::Avx512 | $crate::Isa::Amx => {
                type $A = $crate::simd::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => {
                type $A = $crate::simd::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => {
                type $A = $crate::simd::Neon;
                $body
            }
            _ => {
                type $A = $crate::simd::Portable;
                $body
            }
        }
    };
}

/// `dispatch!` for a kernel with no matmul tile in it, which runs on [`Arch::Paired`] vectors.
macro_rules! dispatch_paired {
    ($A:ident => $body:expr) => {
        dispatch!(Single => {
            type $A = <Single as $crate::simd::Arch>::Paired;
            $body
        })
    };
}

/// Compiles `$body` for the active set's vectors of bytes, with `$simd` as `fearless_simd`'s token for them.
macro_rules! dispatch_bytes {
    ($simd:ident => $body:expr) => {
        match $crate::Isa::active() {
            #[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
            $crate::Isa::Avx2 | $crate::Isa::Avx512 | $crate::Isa::Amx => dispatch_bytes!($crate::simd::avx2(), $simd => $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => dispatch_bytes!($crate::simd::neon(), $simd => $body),
            _ => dispatch_bytes!(fearless_simd::Fallback::new(), $simd => $body),
        }
    };
    ($token:expr, $simd:ident => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    }};
}

/// Compiles `$body` for the instruction set `$A`.
macro_rules! vectorized {
    ($A:ident, $body:expr) => {
        <$A as $crate::simd::Arch>::run(
            #[inline(always)]
            || $body,
        )
    };
}

/// Runs `$body` for each vector's worth of `$len` elements, with `$at` a [`Chunk`].
/// The body is compiled twice, so that whole vectors pay nothing for the ragged end.
macro_rules! for_chunks {
    ($A:ident, $at:ident in $len:expr, $body:block) => {{
        let (len, lanes) = ($len, <$A as $crate::simd::Arch>::LANES);
        let mut start = 0;
        while start + lanes <= len {
            let $at = $crate::simd::Chunk::<$A>::new(start, lanes);
            $body
            start += lanes;
        }
        if start < len {
            let $at = $crate::simd::Chunk::<$A>::new(start, len - start);
            $body
        }
    }};
}

macro_rules! prefetches {
    ($($(#[$doc:meta])* $name:ident: $hint:ident, $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name<T>(address: *const T) {
            // SAFETY: a prefetch never faults, and every x86-64 has it.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::$hint }>(address.cast());
            }
            // SAFETY: a prefetch never faults.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!($instruction, in(reg) address, options(nostack, readonly, preserves_flags));
            }
            let _ = address;
        }
    )*};
}

prefetches! {
    /// Asks for the cache line at any address, valid or not.
    prefetch: _MM_HINT_T0, "prfm pldl1keep, [{0}]";
    /// [`prefetch`], into the second-level cache.
    prefetch_far: _MM_HINT_T1, "prfm pldl2keep, [{0}]";
}
