//! The instruction sets, and the choice among them at run time.

use super::{Lanes, Pair, Vector};
use fearless_simd::{self as fs, Level, Simd};
use std::sync::LazyLock;

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// Plain code, for any CPU.
    Portable,
    /// Arm's 128-bit vectors.
    Neon,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL, as on Skylake.
    Avx512,
    /// AVX-512, with AMX's tiles for products with bfloat16 or quantised weights.
    Amx,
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
    /// What `TAPEGRAD_ISA` calls it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Amx => "amx",
        }
    }

    /// What this CPU can run, best first.
    pub fn available() -> Vec<Isa> {
        let all = [Self::Amx, Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];
        all.into_iter().filter(|isa| isa.runs_here()).collect()
    }

    fn runs_here(self) -> bool {
        match self {
            Self::Portable => true,
            Self::Avx512 if cfg!(feature = "emulated-avx512") => true,
            #[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
            Self::Avx512 => super::avx512::is_supported(),
            #[cfg(all(target_arch = "x86_64", target_os = "linux", not(feature = "emulated-avx512")))]
            Self::Amx => super::avx512::has_tiles(),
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
    type Native: Lanes;
    /// The same set on a [`Pair`] of registers, where that is faster.
    type Paired: Arch;
    const LANES: usize = Self::Native::LEN;
    /// The matmul's register tile is this many rows by this many vectors.
    const TILE_ROWS: usize;
    const TILE_VECTORS: usize;
    const TILE_COLUMNS: usize = Self::TILE_VECTORS * Self::LANES;

    /// Whether the tile takes each lane for two bfloat16s.
    const PAIRS: bool = false;

    /// Compiles `body` for the instruction set.
    fn run<R>(body: impl FnOnce() -> R) -> R;

    /// The tile's one operation.
    #[inline(always)]
    fn accumulate(a: Vector<Self>, b: Vector<Self>, sums: Vector<Self>) -> Vector<Self> {
        a.mul_add(b, sums)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Paired<A>(A);

impl<A: Arch> Arch for Paired<A> {
    type Native = Pair<A::Native>;
    type Paired = Self;
    const TILE_ROWS: usize = 1;
    const TILE_VECTORS: usize = 1;

    #[inline(always)]
    fn run<R>(body: impl FnOnce() -> R) -> R {
        A::run(body)
    }
}

macro_rules! arch {
    ($name:ident, $native:ty, $paired:ty, $rows:literal x $vectors:literal, |$body:ident| $run:expr) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl Arch for $name {
            type Native = $native;
            type Paired = $paired;
            const TILE_ROWS: usize = $rows;
            const TILE_VECTORS: usize = $vectors;

            #[inline(always)]
            fn run<R>($body: impl FnOnce() -> R) -> R {
                $run
            }
        }
    };
}

// Each tile fills the register file: accumulators, one row of B and a broadcast of A.
arch!(Portable, fs::f32x4<fs::Fallback>, Self, 4 x 2, |body| fs::Fallback::new().vectorize(body));
#[cfg(target_arch = "aarch64")]
arch!(Neon, fs::f32x4<fs::Neon>, Paired<Self>, 8 x 3, |body| super::lanes::neon().vectorize(body));
#[cfg(target_arch = "x86_64")]
arch!(Avx2, fs::f32x8<fs::Avx2>, Paired<Self>, 6 x 2, |body| super::lanes::avx2().vectorize(body));
#[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
arch!(Avx512, std::arch::x86_64::__m512, Paired<Self>, 8 x 3, |body| {
    // SAFETY: `dispatch!` names this type only when the CPU was seen to support it.
    unsafe { super::avx512::enabled(body) }
});
#[cfg(feature = "emulated-avx512")]
arch!(Avx512, fs::f32x16<fs::Fallback>, Paired<Self>, 8 x 3, |body| fs::Fallback::new().vectorize(body));
