//! Copying an image's sliding patches into columns, and adding columns back into an image.
//! With a matmul between them they are convolution, and each is the other's gradient.

use crate::threads::{for_parts, rows_per_task};
use std::ops::{AddAssign, Range};

/// A window that slides along one dimension, of which the padding reads as zeros.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub size: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Slide {
    /// How many places the window takes. It must fit at least once.
    pub fn places(&self) -> usize {
        (self.size + 2 * self.padding - self.dilation * (self.kernel - 1) - 1) / self.stride + 1
    }

    /// The places at which one tap of the kernel lies inside the image, and where it lies at the first.
    fn inside(&self, tap: usize) -> (Range<usize>, usize) {
        let reach = tap * self.dilation;
        let first = self.padding.saturating_sub(reach).div_ceil(self.stride);
        let end = (self.size + self.padding).saturating_sub(reach).div_ceil(self.stride).min(self.places());
        (first.min(end)..end, first * self.stride + reach - self.padding)
    }
}

/// Calls `visit(start in the image, range in the columns)` for each row of each tap of one plane.
#[inline(always)]
fn for_runs([down, across]: [Slide; 2], mut visit: impl FnMut(usize, Range<usize>)) {
    let (height, width) = (down.places(), across.places());
    for tap in 0..down.kernel * across.kernel {
        let ((rows, top), (columns, left)) = (down.inside(tap / across.kernel), across.inside(tap % across.kernel));
        for (step, row) in rows.enumerate().filter(|_| !columns.is_empty()) {
            let start = (tap * height + row) * width;
            visit((top + step * down.stride) * across.size + left, start + columns.start..start + columns.end);
        }
    }
}

/// The elements of one plane: (as an image, as columns).
fn plane_sizes([down, across]: [Slide; 2]) -> (usize, usize) {
    (down.size * across.size, down.kernel * across.kernel * down.places() * across.places())
}

/// From `[planes, height, width]` to `[planes, taps, places]`.
pub fn unfold<T: Copy + Default + Send + Sync>(slides: [Slide; 2], images: &[T], out: &mut [T]) {
    let ((image_len, columns_len), stride) = (plane_sizes(slides), slides[1].stride);
    let planes = rows_per_task(columns_len);
    for_parts([(out, planes * columns_len)], |task, [out]| {
        for (plane, columns) in (task * planes..).zip(out.chunks_exact_mut(columns_len)) {
            let image = &images[plane * image_len..][..image_len];
            if slides.iter().any(|slide| slide.padding > 0) {
                columns.fill(T::default());
            }
            for_runs(slides, |start, run| match stride {
                1 => columns[run.clone()].copy_from_slice(&image[start..][..run.len()]),
                _ => columns[run]
                    .iter_mut()
                    .zip(image[start..].iter().step_by(stride))
                    .for_each(|(to, from)| *to = *from),
            });
        }
    });
}

/// From `[planes, taps, places]` to `[planes, height, width]`, summing where patches overlap.
pub fn fold<T: Copy + Default + AddAssign + Send + Sync>(slides: [Slide; 2], columns: &[T], out: &mut [T]) {
    let ((image_len, columns_len), stride) = (plane_sizes(slides), slides[1].stride);
    let planes = rows_per_task(columns_len);
    for_parts([(out, planes * image_len)], |task, [out]| {
        out.fill(T::default());
        for (plane, image) in (task * planes..).zip(out.chunks_exact_mut(image_len)) {
            let columns = &columns[plane * columns_len..][..columns_len];
            for_runs(slides, |start, run| match stride {
                1 => image[start..].iter_mut().zip(&columns[run]).for_each(|(to, from)| *to += *from),
                _ => image[start..].iter_mut().step_by(stride).zip(&columns[run]).for_each(|(to, from)| *to += *from),
            });
        }
    });
}
