//! Convolution on a GPU with one input channel a group.

use super::parts::in_parts;
use super::windows::Windows;
use crate::Result;
use crate::array::Array;
use crate::backend::launch::{Access, ELEMENT_COST, Launch, Shader, limits, shader};
use crate::backend::teams::Teams;
use tapegrad_kernels::convolution::Convolution;

static SHADER: Shader = shader!("teams", "convolution_windows", "depthwise");

/// With four outputs a group, the product has a whole block of rows. The taps bound a thread's loops.
pub(super) fn suits(sizes: &Convolution) -> bool {
    sizes.inputs == 1 && sizes.outputs < 4 && sizes.slides[0].kernel * sizes.slides[1].kernel <= 4096
}

pub(super) fn images(
    windows: &Windows,
    [weight, source]: [&Array; 2],
    bias: Option<&Array>,
    out: &Array,
) -> Result<()> {
    let (mut launch, across) = (Launch::new(&SHADER, "depthwise"), windows.axes[1]);
    let jobs = out.numel() / across.out_size * across.places.div_ceil(4) * across.phases;
    let whole_out = across.spread == 1 && across.out_size.is_multiple_of(4);
    windows.pass(&mut launch);
    Teams::of(1).pass(&mut launch);
    launch.count("rows", windows.rows).count("jobs", jobs).count("quads", 0).count("span", 0).count("out_len", 0);
    launch.quads("a", Access::Read(weight), &[1]).float("b", Access::Read(source)).float("bias", Access::read(bias));
    launch.flag("WHOLE_OUT", whole_out).quads("out", Access::Write(out), &[if whole_out { 4 } else { 1 }]);
    launch.run(jobs.div_ceil(256), 256 * windows.channels * (windows.area(|axis| axis.taps) + 4) * ELEMENT_COST)
}

pub(super) fn weights(windows: &Windows, [grad, input]: [&Array; 2], out: &Array) -> Result<()> {
    let (limits, [down, across]) = (limits(out), windows.axes);
    let quads = windows.images * down.places * across.places.div_ceil(4);
    let (teams, in_part) = (Teams::of(quads / 4), out.numel() / across.taps * across.taps.div_ceil(4));
    let span = teams.span(in_part, quads, limits);
    let parts = quads.div_ceil(span);
    in_parts(parts, out, |sums| {
        let mut launch = Launch::new(&SHADER, "depthwise_weights");
        windows.pass(&mut launch);
        teams.pass(&mut launch);
        launch.count("rows", windows.rows).count("jobs", parts * in_part).count("quads", quads).count("span", span);
        launch.quads("a", Access::Read(grad), &[across.places]).float("b", Access::Read(input));
        launch.float("bias", Access::Absent).count("out_len", out.numel());
        launch.flag("WHOLE_OUT", false).quads("out", Access::Write(sums), &[across.taps]);
        launch.run(teams.groups(parts * in_part), teams.cost(4 * span * ELEMENT_COST))
    })
}
