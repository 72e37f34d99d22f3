//! Binding operands to a shader.
//!
//! Operands on one buffer share its bindings, which is what lets an op run in place. A buffer too
//! large for one binding is bound only where the operands reach, as a row of equal windows; the
//! generated accessors pick the window, so no kernel has to know.

use super::{Access, Operand};
use crate::Result;
use crate::array::{Array, gpu_size};
use crate::device::gpu::{Binding, Gpu, GpuBuffer};
use smallvec::SmallVec;
use std::ops::Range;

/// The operands that lie on one buffer.
pub(super) struct Group<'a> {
    buffer: &'a GpuBuffer,
    bytes: Range<u64>,
    pub written: bool,
    pub element_size: usize,
    pub windows: usize,
}

impl Group<'_> {
    /// Where the array starts, in elements from the start of the first window.
    pub fn offset_of(&self, array: &Array) -> u32 {
        array.offset().saturating_sub(self.bytes.start as usize / self.element_size) as u32
    }
}

pub(super) struct Plan<'a> {
    pub gpu: &'static Gpu,
    pub groups: SmallVec<[Group<'a>; 8]>,
    /// Each operand's group, if it has an array.
    pub group_of: SmallVec<[usize; 10]>,
    /// A power of two.
    pub window_bytes: u64,
}

impl<'a> Plan<'a> {
    pub fn new(entry: &str, operands: &[Operand<'a>], uses_status: bool) -> Result<Self> {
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
                groups.push(Group {
                    buffer,
                    bytes: bytes.clone(),
                    written: false,
                    element_size: gpu_size(array.dtype()),
                    windows: 1,
                });
                groups.len() - 1
            });
            let group = &mut groups[number];
            group.bytes = group.bytes.start.min(bytes.start)..group.bytes.end.max(bytes.end);
            group.written |= matches!(operand.access, Access::Write(_));
            group_of.push(number);
        }

        let gpu = groups[0].buffer.gpu;
        let window_bytes = 1 << gpu.limits.max_storage_buffer_binding_size.min(1 << 31).ilog2();
        for group in &mut groups {
            if group.buffer.size() <= window_bytes {
                // The whole buffer, so that a cached bind group serves every view of it.
                group.bytes = 0..group.buffer.size();
            } else {
                let start =
                    group.bytes.start - group.bytes.start % u64::from(gpu.limits.min_storage_buffer_offset_alignment);
                group.bytes = start..group.bytes.end.max(start + 1).next_multiple_of(4);
                group.windows = (group.bytes.end - start).div_ceil(window_bytes) as usize;
            }
        }
        let needed = groups.iter().map(|group| group.windows).sum::<usize>() + usize::from(uses_status);
        let allowed = gpu.limits.max_storage_buffers_per_shader_stage as usize;
        ensure!(
            needed <= allowed,
            Memory,
            "{entry}: the tensors are too large for gpu:{}: they need {needed} bindings of {} MiB, and it has {allowed}",
            gpu.index,
            window_bytes >> 20
        );
        Ok(Self { gpu, groups, group_of, window_bytes })
    }

    /// Each group's windows, in order.
    pub fn bindings(&self) -> SmallVec<[Binding<'a>; 8]> {
        let mut bindings = SmallVec::new();
        for group in &self.groups {
            for start in group.bytes.clone().step_by(self.window_bytes as usize) {
                let bytes = start..group.bytes.end.min(start + self.window_bytes);
                bindings.push(Binding { buffer: group.buffer, bytes, written: group.written });
            }
        }
        bindings
    }
}
