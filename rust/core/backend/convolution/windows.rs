//! Where a convolution's taps fall: the host's side of shaders/convolution_windows.wgsl.

use crate::backend::launch::Launch;
use tapegrad_kernels::convolution::Convolution;
use tapegrad_kernels::patches::Slide;

/// Along one axis.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    slide: Slide,
    /// The sizes of the image that is read, and of the other one.
    source: usize,
    pub out_size: usize,
    /// Of one phase.
    pub places: usize,
    pub taps: usize,
    pitch: usize,
    tap_pitch: usize,
    pub phases: usize,
    pub spread: usize,
    period: usize,
}

impl Axis {
    fn forward(slide: Slide) -> Self {
        let Slide { size: source, kernel: taps, stride: pitch, dilation: tap_pitch, .. } = slide;
        let places = slide.places();
        Self { slide, source, out_size: places, places, taps, pitch, tap_pitch, phases: 1, spread: 1, period: 1 }
    }

    fn transposed(slide: Slide) -> Self {
        let Slide { size, kernel, stride, dilation, .. } = slide;
        let period = (1..stride).find(|taps| (taps * dilation).is_multiple_of(stride)).unwrap_or(stride);
        Self {
            slide,
            source: slide.places(),
            out_size: size,
            places: size.div_ceil(stride),
            taps: kernel.div_ceil(period),
            pitch: 1,
            tap_pitch: period * dilation / stride,
            phases: stride.min(size),
            spread: stride,
            period,
        }
    }

    /// Of the taps' pitch, modulo their period.
    fn inverse(self) -> usize {
        (0..self.period).find(|times| times * self.tap_pitch % self.period == 1).unwrap_or(0)
    }
}

/// A convolution, or the gradient of its input, as sums over windows of a source.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub is_transposed: bool,
    pub images: usize,
    pub groups: usize,
    /// A group's channels in the source, and in the other image.
    pub channels: usize,
    pub rows: usize,
    /// (down, across).
    pub axes: [Axis; 2],
}

impl Windows {
    pub fn new(sizes: &Convolution, is_transposed: bool) -> Self {
        let Convolution { batch: images, groups, inputs, outputs, slides } = *sizes;
        let (channels, rows) = if is_transposed { (outputs, inputs) } else { (inputs, outputs) };
        let axes = slides.map(if is_transposed { Axis::transposed } else { Axis::forward });
        Self { is_transposed, images, groups, channels, rows, axes }
    }

    /// The product of a size over both axes.
    pub fn area(&self, size: impl Fn(&Axis) -> usize) -> usize {
        self.axes.iter().map(size).product()
    }

    /// Whether each window is just the pixel at its own place.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|Axis { slide, .. }| (slide.kernel, slide.stride, slide.padding) == (1, 1, 0))
    }

    pub fn pass(&self, launch: &mut Launch) {
        launch.flag("TRANSPOSED", self.is_transposed).count("images", self.images);
        launch.count("groups", self.groups).count("channels", self.channels);
        let mut pass = |name, size: fn(Axis) -> usize| _ = launch.dims(name, &self.axes.map(size));
        pass("kernel", |axis| axis.slide.kernel);
        pass("padding", |axis| axis.slide.padding);
        pass("source", |axis| axis.source);
        pass("out_size", |axis| axis.out_size);
        pass("places", |axis| axis.places);
        pass("pitch", |axis| axis.pitch);
        pass("tap_pitch", |axis| axis.tap_pitch);
        pass("phases", |axis| axis.phases);
        pass("spread", |axis| axis.spread);
        pass("period", |axis| axis.period);
        pass("inverse", Axis::inverse);
    }
}
