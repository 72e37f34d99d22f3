//! Binding operands to a shader.
//!
//! Operands on one buffer share its bindings, which is what lets an op run in place. A buffer too
//! large for one binding is bound only where the operands reach, as a row of equal windows; the
//! generated accessors pick the window, so no kernel has to know.

use super::{Access, Operand, Width};
use crate::Result;
use crate::array::{Array, gpu_size};
use crate::device::gpu::{Binding, Gpu, GpuBuffer, Limits, Status};
use smallvec::SmallVec;
use std::ops::Range;

/// After the uniforms and the status words.
pub(super) const FIRST_SLOT: u32 = 2;

/// The operands that lie on one buffer.
pub(super) struct Group<'a> {
    buffer: &'a GpuBuffer,
    bytes: Range<u64>,
    pub written: bool,
    /// Bound as vectors of four, since every operand is taken in aligned quads of one size.
    pub is_wide: bool,
    /// Each is a power of two, so they are its bits.
    pub element_sizes: usize,
    pub windows: usize,
}

impl Group<'_> {
    /// Where the array starts, in elements from the start of the first window.
    pub fn offset_of(&self, array: &Array) -> u32 {
        array.offset().saturating_sub(self.bytes.start as usize / gpu_size(array.dtype())) as u32
    }

    /// What is bound, through windows of this size.
    fn bound(&self, window_bytes: u64, limits: &Limits) -> Range<u64> {
        if self.buffer.size() <= window_bytes {
            // The whole buffer, so that a cached bind group serves every view of it.
            return 0..self.buffer.size();
        }
        let start = self.bytes.start - self.bytes.start % limits.alignment;
        start..self.bytes.end.max(start + 1).next_multiple_of(16)
    }

    fn windows(&self, window_bytes: u64, limits: &Limits) -> usize {
        let bound = self.bound(window_bytes, limits);
        (bound.end - bound.start).div_ceil(window_bytes) as usize
    }
}

pub(super) struct Plan<'a> {
    pub gpu: &'static Gpu,
    pub groups: SmallVec<[Group<'a>; 8]>,
    /// Each operand's group, if it has an array.
    pub group_of: SmallVec<[usize; 10]>,
    /// A power of two.
    pub window_bytes: u64,
    pub status: Status,
    /// Whether the accessors report a position outside their operand.
    pub is_checked: bool,
}

/// The largest window.
pub(super) fn window_bytes(limits: &Limits) -> u64 {
    1 << limits.binding_bytes.ilog2()
}

impl<'a> Plan<'a> {
    pub fn new(entry: &str, operands: &[Operand<'a>], status: Status) -> Result<Self> {
        let (mut groups, group_of) = grouped(operands);
        let gpu = groups[0].buffer.gpu;
        let limits = &gpu.limits;
        let needed = |window_bytes| groups.iter().map(|group| group.windows(window_bytes, limits)).sum::<usize>();
        let allowed = limits.bindings - usize::from(status == Status::Written);
        let mut window_bytes = window_bytes(limits);
        if limits.is_tiny {
            let are_few = |&bytes: &u64| needed(bytes) <= allowed.min(3 * groups.len());
            let smaller = (limits.alignment.ilog2()..window_bytes.ilog2()).map(|power| 1 << power).find(are_few);
            window_bytes = smaller.unwrap_or(window_bytes);
        }
        let needed = needed(window_bytes);
        ensure!(
            needed <= allowed,
            Memory,
            "{entry}: the tensors are too large for gpu:{}: they need {needed} bindings of {} MiB, and it has {allowed}",
            gpu.index,
            window_bytes >> 20
        );
        for group in &mut groups {
            (group.windows, group.bytes) = (group.windows(window_bytes, limits), group.bound(window_bytes, limits));
        }
        let is_checked = limits.checks && needed < limits.bindings;
        let status = if is_checked { Status::Written } else { status };
        Ok(Self { gpu, groups, group_of, window_bytes, status, is_checked })
    }

    /// Each group's windows, in order.
    pub fn bindings(&self) -> SmallVec<[Binding<'a>; 8]> {
        let mut bindings = SmallVec::new();
        for group in &self.groups {
            for start in group.bytes.clone().step_by(self.window_bytes as usize) {
                let (slot, bytes) =
                    (FIRST_SLOT + bindings.len() as u32, start..group.bytes.end.min(start + self.window_bytes));
                bindings.push(Binding { slot, buffer: group.buffer, bytes, written: group.written });
            }
        }
        bindings
    }
}

fn grouped<'a>(operands: &[Operand<'a>]) -> (SmallVec<[Group<'a>; 8]>, SmallVec<[usize; 10]>) {
    let (mut groups, mut group_of) = (SmallVec::<[Group; 8]>::new(), SmallVec::new());
    for operand in operands {
        let Some(array) = operand.access.array() else {
            group_of.push(0);
            continue;
        };
        let buffer = array.gpu_buffer().expect("a GPU kernel was given a CPU array");
        let reach = array.extent().1;
        let bytes = reach.start as u64..reach.end as u64;
        let number = groups.iter().position(|group| std::ptr::eq(group.buffer, buffer)).unwrap_or_else(|| {
            let bytes = bytes.clone();
            groups.push(Group { buffer, bytes, written: false, is_wide: true, element_sizes: 0, windows: 1 });
            groups.len() - 1
        });
        let group = &mut groups[number];
        group.bytes = group.bytes.start.min(bytes.start)..group.bytes.end.max(bytes.end);
        group.written |= matches!(operand.access, Access::Write(_));
        group.element_sizes |= gpu_size(array.dtype());
        group.is_wide &= operand.width == Width::AlignedQuads && group.element_sizes.is_power_of_two();
        group_of.push(number);
    }
    (groups, group_of)
}
