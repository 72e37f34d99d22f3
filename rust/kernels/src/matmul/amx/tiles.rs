//! The tile registers: four hold 32 x 32 sums, two a square of A and two a square of B.

use super::packing::{SQUARE, SQUARE_WORDS};
use crate::matrix::Matrix;
use crate::simd::prefetch_far;
use std::arch::asm;
use std::sync::LazyLock;

/// Linux gives a process the room to save its tiles only when asked.
pub(super) fn are_permitted() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_ulong = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_ulong = 18;
    // SAFETY: the call takes no pointer.
    static PERMITTED: LazyLock<bool> =
        LazyLock::new(|| unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0);
    *PERMITTED
}

/// Memory that the next task will read, fetched a little at each step so that it comes during the arithmetic.
pub(super) struct Ahead {
    start: *const u8,
    stride: usize,
    /// The bytes that are wanted of each run, and how far the first has been fetched.
    len: usize,
    at: usize,
    runs: usize,
    lines_a_step: usize,
}

impl Ahead {
    pub const NOTHING: Self = Self::new(std::ptr::null(), 0, 0, 0);

    pub const fn new(start: *const u8, len: usize, stride: usize, runs: usize) -> Self {
        // A run seldom starts where a cache line does.
        Self { start, stride, len: len + 63, at: 0, runs, lines_a_step: 0 }
    }

    pub fn spread_over(&mut self, steps: usize) {
        self.lines_a_step = (self.runs * self.len.div_ceil(64)).div_ceil(steps);
    }

    #[inline(always)]
    fn step(&mut self) {
        for _ in 0..self.lines_a_step {
            if self.runs == 0 {
                return;
            }
            prefetch_far(self.start.wrapping_add(self.at));
            self.at += 64;
            if self.at >= self.len {
                (self.start, self.at, self.runs) = (self.start.wrapping_add(self.stride), 0, self.runs - 1);
            }
        }
    }
}

/// `out = a · b + addend`, for a packed strip of each and up to a square of the result.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub a: &'a [f32],
    pub b: &'a [f32],
    pub terms: [usize; 2],
    pub rows: usize,
    pub columns: usize,
    pub addend: Option<Matrix>,
    pub out: Matrix,
}

/// While it lives, the thread's eight tiles are each 16 rows of 64 bytes.
pub(super) struct Tiles(());

impl Drop for Tiles {
    fn drop(&mut self) {
        // SAFETY: they were configured. Released, they cost a switch of threads nothing.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

macro_rules! load {
    ($tile:literal, $from:expr, $stride:expr) => {
        asm!(concat!("tileloadd tmm", $tile, ", [{} + {}]"), in(reg) $from, in(reg) $stride, options(nostack, readonly))
    };
}

macro_rules! product {
    ($sums:literal, $a:literal, $b:literal) => {
        asm!(concat!("tdpbf16ps tmm", $sums, ", tmm", $a, ", tmm", $b), options(nostack, nomem))
    };
}

/// Runs an instruction's macro on each tile of sums, with its place in a square.
macro_rules! each_quarter {
    ($instruction:ident, $square:expr) => {{
        let (square, stride) = ($square, 4 * $square.row_stride);
        $instruction!(0, square.at(0, 0), stride);
        $instruction!(1, square.at(0, 16), stride);
        $instruction!(2, square.at(16, 0), stride);
        $instruction!(3, square.at(16, 16), stride);
    }};
}

macro_rules! store {
    ($tile:literal, $to:expr, $stride:expr) => {
        asm!(concat!("tilestored [{} + {}], tmm", $tile), in(reg) $to, in(reg) $stride, options(nostack))
    };
}

impl Tiles {
    /// # Safety
    /// The CPU must have AMX, and it must be permitted.
    pub unsafe fn new() -> Self {
        let mut config = [0_u8; 64];
        config[0] = 1;
        for tile in 0..8 {
            (config[16 + 2 * tile], config[48 + tile]) = (64, 16);
        }
        // SAFETY: the caller's promise.
        unsafe { asm!("ldtilecfg [{}]", in(reg) config.as_ptr(), options(nostack, readonly)) };
        Self(())
    }

    /// # Safety
    /// The addend and `out` must be valid at the block's size.
    pub unsafe fn multiply(&self, block: Block, ahead: &mut Ahead) {
        // SAFETY: the caller's promise. A ragged block goes through a whole square.
        unsafe {
            if block.rows == SQUARE && block.columns == SQUARE {
                return self.whole(block, ahead);
            }
            let mut room = [0.0; SQUARE * SQUARE];
            let room = Matrix::rows(room.as_mut_ptr(), SQUARE);
            let copy = |from: Matrix, to: Matrix| {
                (0..block.rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), block.columns));
            };
            block.addend.inspect(|&addend| copy(addend, room));
            self.whole(Block { addend: Some(room), out: room, ..block }, ahead);
            copy(room, block.out);
        }
    }

    /// # Safety
    /// The addend and `out` must be valid for a square.
    unsafe fn whole(&self, block: Block, ahead: &mut Ahead) {
        // SAFETY: the caller's promise, and the tiles are configured.
        unsafe {
            match block.addend {
                Some(addend) => each_quarter!(load, addend),
                None => asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nomem)),
            }
            let [of_a, of_b] = block.terms.map(|terms| terms * SQUARE_WORDS);
            let is_tall = block.rows > 16;
            for (a, b) in block.a.chunks_exact(of_a).zip(block.b.chunks_exact(of_b)) {
                let (a, b) = (a.as_ptr(), b.as_ptr());
                // The smaller terms go first, and each product keeps one side of the last.
                step::<true, true>(a.add(of_a - SQUARE_WORDS), b, is_tall);
                for term in (0..block.terms[0] - 1).rev() {
                    step::<true, false>(a.add(term * SQUARE_WORDS), b, is_tall);
                }
                if block.terms[1] == 2 {
                    step::<false, true>(a, b.add(SQUARE_WORDS), is_tall);
                }
                ahead.step();
            }
            each_quarter!(store, block.out);
        }
    }
}

/// Adds the product of two squares, loading those that are new as late as it can: a tile that is in use cannot be loaded.
///
/// # Safety
/// The tiles must be configured, and both squares readable.
#[inline(always)]
unsafe fn step<const NEW_A: bool, const NEW_B: bool>(a: *const f32, b: *const f32, is_tall: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        if NEW_A {
            load!(4, a, 64_usize);
        }
        if NEW_B {
            load!(6, b, 64_usize);
        }
        product!(0, 4, 6);
        if NEW_B {
            load!(7, b.add(SQUARE_WORDS / 2), 64_usize);
        }
        product!(1, 4, 7);
        if is_tall {
            if NEW_A {
                load!(5, a.add(SQUARE_WORDS / 2), 64_usize);
            }
            product!(2, 5, 6);
            product!(3, 5, 7);
        }
    }
}
