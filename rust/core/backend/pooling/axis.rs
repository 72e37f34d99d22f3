//! Where pooling's windows lie.

/// The windows along one axis. Counting from the start of the padding, window `w` covers from `w · step / per`
/// to `(w · step + reach) / per`, both rounded outwards. Sliding windows have a `per` of 1.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Axis {
    pub size: usize,
    pub windows: usize,
    pub step: usize,
    pub reach: usize,
    pub per: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Axis {
    /// The first position of a window that is not padding, and how many such it has.
    pub(crate) fn span(&self, window: usize) -> (usize, usize) {
        let scaled = window.saturating_mul(self.step);
        let (start, end) = (scaled / self.per, scaled.saturating_add(self.reach).div_ceil(self.per));
        let first = start + self.padding.saturating_sub(start).next_multiple_of(self.dilation) - self.padding;
        (first, end.saturating_sub(self.padding).min(self.size).saturating_sub(first).div_ceil(self.dilation))
    }

    /// The most positions that a window has.
    pub(super) fn longest(&self) -> usize {
        (0..self.windows).map(|window| self.span(window).1).max().unwrap_or(0)
    }

    /// Each window's `member`th position. A short window repeats its last, which does not change its maximum.
    pub(super) fn positions(&self, member: usize) -> Vec<usize> {
        let spans = (0..self.windows).map(|window| self.span(window));
        spans.map(|(first, count)| first + member.min(count - 1) * self.dilation).collect()
    }
}
