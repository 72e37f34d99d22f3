//! The instruction sets, and the choice among them at run time.

use fearless_simd::{self as fs, Level, Simd, SimdBase, SimdFloat};
use std::sync::LazyLock;

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Portable,
    Neon,
    Avx2,
    Avx512,
}

static CHOSEN: LazyLock<Result<Isa, String>> = LazyLock::new(|| {
    let available = Isa::available();
    let wanted = std::env::var("TAPEGRAD_ISA").unwrap_or_default();
    if wanted.is_empty() {
        return Ok(available[0]);
    }
    let found = available.iter().find(|isa| isa.name().eq_ignore_ascii_case(&wanted));
    found.copied().ok_or_else(|| {
        let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
        format!("TAPEGRAD_ISA is {wanted:?}, but this CPU runs only: {}", names.join(", "))
    })
});

impl Isa {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// What this CPU can run, best first.
    pub fn available() -> Vec<Isa> {
        let all = [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];
        all.into_iter().filter(|isa| isa.runs_here()).collect()
    }

    fn runs_here(self) -> bool {
        match self {
            Self::Portable => true,
            Self::Avx512 if cfg!(feature = "emulated-avx512") => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Level::new().as_avx512().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Level::new().as_avx2().is_some(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Level::new().as_neon().is_some(),
            _ => false,
        }
    }

    /// The set that `TAPEGRAD_ISA` names, else the best one; or why the variable is wrong.
    pub fn chosen() -> Result<Isa, &'static str> {
        CHOSEN.as_ref().copied().map_err(String::as_str)
    }

    /// The set in use. The portable one stands in when [`Isa::chosen`] is an error.
    #[inline]
    pub fn active() -> Isa {
        *CHOSEN.as_ref().unwrap_or(&Self::Portable)
    }
}

/// An instruction set as a type. Only `dispatch!` names the implementations.
pub(crate) trait Arch: Copy + Send + Sync + 'static {
    type Token: Simd;
    type Native: SimdFloat<Self::Token, Element = f32, Bits: SimdBase<Self::Token, Element = u32>>;
    const LANES: usize = <Self::Native as SimdBase<Self::Token>>::LEN;
    /// The matmul's register tile is this many rows by this many vectors.
    const TILE_ROWS: usize;
    const TILE_VECTORS: usize;
    const TILE_COLUMNS: usize = Self::TILE_VECTORS * Self::LANES;

    fn token() -> Self::Token;

    #[inline(always)]
    fn run<R>(body: impl FnOnce() -> R) -> R {
        Self::token().vectorize(body)
    }
}

/// No instruction set has more lanes.
pub(crate) const MAX_LANES: usize = 16;

macro_rules! arch {
    ($name:ident, $token:ty, $native:ident, $rows:literal x $vectors:literal) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl Arch for $name {
            type Token = $token;
            type Native = fs::$native<$token>;
            const TILE_ROWS: usize = $rows;
            const TILE_VECTORS: usize = $vectors;

            #[inline(always)]
            fn token() -> $token {
                // SAFETY: `dispatch!` names this type only when `Isa::active` is this set, and
                // that is always one which the CPU was seen to support.
                unsafe { <$token as Token>::assume() }
            }
        }
    };
}

trait Token {
    /// # Safety
    /// The CPU must support the instruction set.
    unsafe fn assume() -> Self;
}

impl Token for fs::Fallback {
    #[inline(always)]
    unsafe fn assume() -> Self {
        Self::new()
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! detected_tokens {
    ($($token:ty),*) => {$(
        impl Token for $token {
            #[inline(always)]
            unsafe fn assume() -> Self {
                // SAFETY: the caller's promise.
                unsafe { Self::assume_supported() }
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
detected_tokens!(fs::Avx2, fs::Avx512);
#[cfg(target_arch = "aarch64")]
detected_tokens!(fs::Neon);

// Each tile fills the register file: accumulators, one row of B and a broadcast of A.
arch!(Portable, fs::Fallback, f32x4, 4 x 2);
#[cfg(target_arch = "aarch64")]
arch!(Neon, fs::Neon, f32x4, 8 x 3);
#[cfg(target_arch = "x86_64")]
arch!(Avx2, fs::Avx2, f32x8, 6 x 2);
#[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
arch!(Avx512, fs::Avx512, f32x16, 8 x 3);
#[cfg(feature = "emulated-avx512")]
arch!(Avx512, fs::Fallback, f32x16, 8 x 3);
