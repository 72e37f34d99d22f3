//! Matrices in ggml's block formats, whose rows are cut into blocks of 32 or 256 weights.
//!
//! In every format a weight is `scale · level + offset`: a small integer, and two numbers that a group of 16 or 32
//! shares. So a format only has to be unpacked into those, and all else is written once.

#[cfg(all(target_arch = "x86_64", not(feature = "emulated-avx512")))]
mod avx512;
mod dots;
mod encode;
mod unpack;

use crate::pack::read_widened;
use crate::simd::{Arch, Vector};
use crate::threads::{GRAIN, for_parts};
use std::ops::Range;

pub use encode::{ENCODED, encode};
use unpack::{PIECE, Piece};

pub(crate) use dots::MAX_VECTORS;

/// How many bytes before their turn blocks are asked for.
const AHEAD: usize = 4096;

macro_rules! formats {
    ($($format:ident: $weights:literal in $bytes:literal, groups of $group:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types)]
        pub enum Format { $($format),* }

        impl Format {
            pub const ALL: &[Self] = &[$(Self::$format),*];

            /// ggml's.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$format => stringify!($format)),* }
            }

            /// A block's weights and bytes, and the weights of a group.
            pub const fn sizes(self) -> [usize; 3] {
                match self { $(Self::$format => [$weights, $bytes, $group]),* }
            }
        }
    };
}

formats! {
    Q4_0: 32 in 18, groups of 32;
    Q4_1: 32 in 20, groups of 32;
    Q5_0: 32 in 22, groups of 32;
    Q5_1: 32 in 24, groups of 32;
    Q8_0: 32 in 34, groups of 32;
    Q2_K: 256 in 84, groups of 16;
    Q3_K: 256 in 110, groups of 16;
    Q4_K: 256 in 144, groups of 32;
    Q5_K: 256 in 176, groups of 32;
    Q6_K: 256 in 210, groups of 16;
    IQ4_NL: 32 in 18, groups of 32;
    IQ4_XS: 256 in 136, groups of 32;
}

impl Format {
    /// Of so many weights, which are whole blocks.
    pub const fn bytes(self, weights: usize) -> usize {
        weights / self.sizes()[0] * self.sizes()[1]
    }
}

/// A matrix in blocks.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    pub(crate) format: Format,
    pub(crate) shape: [usize; 2],
    pub(crate) bytes: &'a [u8],
}

impl<'a> Blocks<'a> {
    pub fn new(format: Format, shape: [usize; 2], bytes: &'a [u8]) -> Self {
        assert!(shape[1].is_multiple_of(format.sizes()[0]));
        Self { format, shape, bytes: &bytes[..shape[0] * format.bytes(shape[1])] }
    }

    /// The blocks that hold some columns of a row.
    #[inline(always)]
    pub(crate) fn covering(&self, row: usize, columns: &Range<usize>) -> &'a [u8] {
        let [weights, bytes, _] = self.format.sizes();
        let (first, shift) = (row * self.shape[1], weights.trailing_zeros());
        &self.bytes[((first + columns.start) >> shift) * bytes..((first + columns.end + weights - 1) >> shift) * bytes]
    }

    /// Writes some rows and columns to `to`, with no gaps. The columns are whole vectors.
    pub(crate) fn decode<A: Arch>(&self, rows: Range<usize>, columns: &Range<usize>, to: &mut [f32]) {
        assert!(columns.start.is_multiple_of(A::LANES) && columns.end.is_multiple_of(A::LANES));
        let ([weights, _, group], mut piece) = (self.format.sizes(), Piece::EMPTY);
        for (row, to) in rows.zip(to.chunks_exact_mut(columns.len())) {
            for first in (columns.start & !(weights - 1)..columns.end).step_by(PIECE) {
                let wanted = columns.start.max(first)..columns.end.min(first + PIECE);
                piece.unpack(self.format, self.covering(row, &wanted));
                let (piece, to) = (&piece, &mut to[wanted.start - columns.start..wanted.end - columns.start]);
                vectorized!(A, {
                    for (at, to) in (wanted.start - first..).step_by(A::LANES).zip(to.chunks_exact_mut(A::LANES)) {
                        // SAFETY: these weights were just unpacked.
                        unsafe { piece.weights::<A>(at, at >> group.trailing_zeros()) }.store(to);
                    }
                });
            }
        }
    }

    /// Fills each row of `out` with the row that `choose` names for it.
    pub fn decode_rows(&self, choose: impl Fn(usize) -> usize + Sync, out: &mut [f32]) {
        let (width, per_task) = (self.shape[1], (4 * GRAIN).div_ceil(self.shape[1]));
        for_parts([(out, per_task * width)], |task, [out]| {
            for (to, row) in out.chunks_exact_mut(width).zip((task * per_task..).map(&choose)) {
                dispatch!(A => self.decode::<A>(row..row + 1, &(0..width), to));
            }
        });
    }
}

impl Piece {
    /// The vector that starts at `at`, which lies in that group. The product is exact, so fusing it changes no bit.
    ///
    /// # Safety
    /// Both must lie inside the piece.
    #[inline(always)]
    unsafe fn weights<A: Arch>(&self, at: usize, group: usize) -> Vector<A> {
        // SAFETY: the caller's promise.
        unsafe {
            let (scale, offset) = (*self.scales.get_unchecked(group), *self.offsets.get_unchecked(group));
            read_widened::<A, i8>(self.levels.as_ptr().add(at)).mul_add(Vector::splat(scale), Vector::splat(offset))
        }
    }
}
