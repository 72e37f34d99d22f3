//! Convolution on a GPU as an implicit product: the matmul's loops, over an unfolded image that is never made.

use super::parts::in_parts;
use super::windows::Windows;
use crate::Result;
use crate::array::Array;
use crate::backend::launch::Access;
use crate::backend::matmul::cut::{Cut, MAX_SPAN, Shaders, product_shaders};
use crate::backend::matmul::gpu::cut_for;
use crate::backend::matmul::tilings::Sizes;

/// For [`Launch::quads`](crate::backend::launch::Launch::quads), of an operand whose quads may be aligned neighbours.
fn steps(are_whole: bool) -> [usize; 1] {
    [if are_whole { 4 } else { 1 }]
}

/// All parts of the depth go in one launch, however many that makes.
fn span(mut cut: Cut, sizes: Sizes) -> usize {
    // Past this many, spans grow, which bounds the loop that adds the parts.
    const MANY_PARTS: usize = 4096;
    let longest = MAX_SPAN * sizes.depth.div_ceil(MANY_PARTS * MAX_SPAN).min(8);
    cut.parts = cut.parts.max(sizes.depth.div_ceil(longest));
    cut.span(sizes.depth)
}

pub(super) fn images(
    windows: &Windows,
    [weight, source]: [&Array; 2],
    bias: Option<&Array>,
    out: &Array,
) -> Result<()> {
    static SHADERS: Shaders = product_shaders!("convolution_windows", "convolution_gather", "convolution_images");
    let places = windows.area(|axis| axis.places);
    let sizes = Sizes {
        batches: windows.groups * windows.area(|axis| axis.phases),
        rows: windows.rows,
        depth: windows.channels * windows.area(|axis| axis.taps),
        columns: windows.images * places,
    };
    let cut = cut_for(weight, Some(source), sizes);
    let span = span(cut, sizes);
    let whole_a = !windows.is_transposed && sizes.depth.is_multiple_of(4);
    let whole_out = places.is_multiple_of(4) && windows.area(|axis| axis.spread) == 1;
    let whole_b = whole_out && windows.is_pointwise();
    in_parts(sizes.depth.div_ceil(span), out, |sums| {
        let mut launch = cut.launch(&SHADERS, sizes, [!windows.is_transposed, false]);
        windows.pass(&mut launch);
        launch.flag("WHOLE_A", whole_a).quads("a", Access::Read(weight), &steps(whole_a));
        launch.flag("WHOLE_B", whole_b).quads("b", Access::Read(source), &steps(whole_b));
        launch.flag("WHOLE_OUT", whole_out).quads("out", Access::Write(sums), &steps(whole_out));
        launch.float("bias", Access::read(bias)).count("out_len", out.numel());
        cut.run(&mut launch, sizes, span)
    })
}

pub(super) fn weights(windows: &Windows, [grad, input]: [&Array; 2], out: &Array) -> Result<()> {
    static SHADERS: Shaders = product_shaders!("convolution_windows", "convolution_gather", "convolution_weights");
    let places = windows.area(|axis| axis.places);
    let sizes = Sizes {
        batches: windows.groups,
        rows: windows.rows,
        depth: windows.images * places,
        columns: windows.channels * windows.area(|axis| axis.taps),
    };
    let cut = cut_for(grad, Some(input), sizes);
    let (span, whole_a) = (span(cut, sizes), places.is_multiple_of(4));
    let whole_b = whole_a && windows.is_pointwise();
    in_parts(sizes.depth.div_ceil(span), out, |sums| {
        let mut launch = cut.launch(&SHADERS, sizes, [true, true]);
        windows.pass(&mut launch);
        launch.flag("WHOLE_A", whole_a).quads("a", Access::Read(grad), &steps(whole_a));
        launch.flag("WHOLE_B", whole_b).quads("b", Access::Read(input), &steps(whole_b));
        launch.quads("out", Access::Write(sums), &[sizes.columns]);
        cut.run(&mut launch, sizes, span)
    })
}
