//! The strided, batched matrix product.

#[cfg(all(target_arch = "x86_64", target_os = "linux", not(feature = "emulated-avx512")))]
mod amx;
mod blocked;
mod cblas;
mod deep;
mod dots;
pub(crate) mod gathered;
mod narrow;
mod pairs;
mod plain;
mod quantised;
mod schedule;
pub(crate) mod tile;

use crate::matrix::Matrix;
use crate::pointwise::{Op, apply_in_place};
use crate::simd::Arch;
use crate::{DType, Strided};
use blocked::{Blocked, Right};
use dots::Few;
use schedule::Sizes;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use crate::simd::has_bfloat16_products;
pub use cblas::blas;
pub use plain::plain_matmul;
pub use quantised::Quantised;

static BFLOAT16_ALLOWED: AtomicBool = AtomicBool::new(false);

/// Lets products round their operands to bfloat16, if the CPU [`has_bfloat16_products`]. Sums stay f32.
pub fn allow_bfloat16_products(allowed: bool) {
    BFLOAT16_ALLOWED.store(allowed, Relaxed);
}

thread_local! {
    static NEEDS_F32: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body`, whose products keep their operands' every bit whatever [`allow_bfloat16_products`] says.
pub fn in_full_precision<R>(body: impl FnOnce() -> R) -> R {
    let before = NEEDS_F32.replace(true);
    let result = body();
    NEEDS_F32.set(before);
    result
}

fn rounds_to_bfloat16() -> bool {
    BFLOAT16_ALLOWED.load(Relaxed) && !NEEDS_F32.get() && has_bfloat16_products()
}

/// What the product is added to.
#[derive(Clone, Copy, Default)]
pub enum Addend<T> {
    #[default]
    Nothing,
    /// One value for each column.
    Bias(T),
    /// What the output already holds.
    Output,
}

/// `out = activation(a · b + addend)`. Operands are `[batch..., rows, depth]` and
/// `[batch..., depth, columns]`, each in f32, bf16 or f16; the output is contiguous.
#[derive(Clone, Copy)]
pub struct Matmul<'a, B = Strided<'a>> {
    pub a: Strided<'a>,
    pub b: B,
    pub addend: Addend<&'a [f32]>,
    pub activation: Option<Op>,
}

/// A matrix in the tile's order, for a B that many products will share.
pub struct Packed<'a> {
    shape: [usize; 2],
    panels: &'a [f32],
}

impl<'a> Packed<'a> {
    /// How much room a matrix of this shape needs.
    pub fn len_for([depth, columns]: [usize; 2]) -> usize {
        depth * dispatch!(A => columns.next_multiple_of(A::TILE_COLUMNS))
    }

    pub fn new(b: Strided, room: &'a mut [f32]) -> Self {
        assert!(b.dtype.compute() == DType::F32 && b.len() > 0);
        dispatch!(A => blocked::pack_all::<A>(&b, room));
        Self { shape: [b.shape[0], b.shape[1]], panels: room }
    }
}

impl Matmul<'_> {
    fn sizes(&self, out_len: usize) -> Sizes {
        let (a, b, dims) = (self.a.shape, self.b.shape, self.a.shape.len() - 2);
        assert!(self.a.dtype.compute() == DType::F32 && self.b.dtype.compute() == DType::F32);
        assert!(a[..dims] == b[..b.len() - 2] && a[dims + 1] == b[dims]);
        let sizes = Sizes { batches: a[..dims].iter().product(), rows: a[dims], depth: b[dims], columns: b[dims + 1] };
        assert!(sizes.depth > 0 && out_len > 0 && out_len == sizes.batches * sizes.rows * sizes.columns);
        assert!(!matches!(self.addend, Addend::Bias(bias) if bias.len() != sizes.columns));
        sizes
    }

    /// No size may be 0.
    pub fn run(self, out: &mut [f32]) {
        let sizes = self.sizes(out.len());
        if let Some(few) = Few::of(&self, sizes) {
            return dispatch!(A => few.run::<A>(self, sizes, out));
        }
        let product = self.with_b(Right::Strided(self.b));
        if product.run_on_tiles(sizes, out) || self.run_on_blas(sizes, out).is_some() {
            return;
        }
        if let parts @ 2.. = self.depth_parts(sizes) {
            return self.run_in_parts(sizes, parts, out);
        }
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        if rounds_to_bfloat16() {
            return Blocked::run::<crate::simd::Bfloat16Pairs>(product, sizes, out);
        }
        dispatch!(A => Blocked::run::<A>(product, sizes, out));
    }

    /// [`Self::run`] from inside a task: in full precision, and never through a library with threads of its own.
    pub(crate) fn run_in_task(self, out: &mut [f32]) {
        dispatch!(A => Blocked::run::<A>(self.with_b(Right::Strided(self.b)), self.sizes(out.len()), out));
    }

    /// [`Self::run`], reading B from its packed form.
    pub fn run_packed(self, b: &Packed, out: &mut [f32]) {
        assert_eq!(self.b.shape, b.shape);
        dispatch!(A => Blocked::run::<A>(self.with_b(Right::Packed(b.panels)), self.sizes(out.len()), out));
    }
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", not(feature = "emulated-avx512"))))]
impl Matmul<'_, Right<'_>> {
    fn run_on_tiles(&self, _: Sizes, _: &mut [f32]) -> bool {
        false
    }
}

impl<'a, B> Matmul<'a, B> {
    fn with_b(&self, b: Right<'a>) -> Matmul<'a, Right<'a>> {
        Matmul { a: self.a, b, addend: self.addend, activation: self.activation }
    }

    /// # Safety
    /// That part of `out` must hold finished sums, in contiguous rows, and be the caller's alone.
    unsafe fn activate(&self, out: Matrix, rows: usize, columns: usize) {
        let Some(op) = self.activation else { return };
        for row in 0..rows {
            // SAFETY: the caller's promise.
            apply_in_place(op, unsafe { std::slice::from_raw_parts_mut(out.at(row, 0), columns) });
        }
    }
}
