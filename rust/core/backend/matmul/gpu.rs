//! Launching a product on a GPU.

use super::Matmul;
use super::tilings::{DIRECT_THREADS, Form, Sizes, Tiling, choose};
use crate::Result;
use crate::array::{Array, Dims, coalesce};
use crate::backend::launch::{Access, ELEMENT_COST, Launch, Shader, ShaderType, shader};
use crate::backend::quantised::Matrix;
use tapegrad_kernels::matmul::Addend;
use tapegrad_kernels::pointwise::Op;

/// The most that one thread sums in a row, which bounds its loops and its rounding error.
const MAX_SPAN: usize = 8192;
/// Spans of the depth start at multiples of this, so that quads stay aligned.
const SPAN_UNIT: usize = 16;

/// An operand, seen as `[batch..., outer, depth]` with one of the last two contiguous.
struct Side {
    array: Array,
    is_depth_contiguous: bool,
}

impl Side {
    fn new(array: &Array, is_right: bool) -> Result<Self> {
        let rank = array.shape().len();
        let swapped = |array: &Array| {
            let order: Dims = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
            array.view(array.layout().permuted(&order))
        };
        let array = if is_right { swapped(array) } else { array.clone() };
        let steps = |dim: usize| array.strides()[dim] == 1 && array.shape()[dim] > 1;
        let is_single = |dim: usize| array.shape()[dim] == 1;
        Ok(match (steps(rank - 1), steps(rank - 2)) {
            (false, true) => Self { array, is_depth_contiguous: false },
            (false, false) if !is_single(rank - 1) => {
                // A batch that only repeats one matrix is not copied.
                let once = (0..rank - 2).filter(|&dim| array.strides()[dim] == 0);
                let matrices = once.fold(array.clone(), |array, dim| array.narrow(dim, 0..1));
                Self { array: matrices.packed(array.dtype())?.expand(array.shape()), is_depth_contiguous: true }
            }
            _ => Self { array, is_depth_contiguous: true },
        })
    }

    fn narrow(&self, depth: std::ops::Range<usize>) -> Self {
        Self { array: self.array.narrow(self.array.shape().len() - 1, depth), ..*self }
    }

    fn pass<'a>(&'a self, launch: &mut Launch<'a>, [name, flag, stride]: [&'static str; 3], batch_strides: &[usize]) {
        let (rank, shape) = (self.array.shape().len(), self.array.shape());
        let (along, across) = if self.is_depth_contiguous { (rank - 1, rank - 2) } else { (rank - 2, rank - 1) };
        let between = if shape[across] > 1 { self.array.strides()[across] } else { 0 };
        let steps: Dims = batch_strides.iter().copied().chain([shape[along], between]).collect();
        launch.flag(flag, self.is_depth_contiguous).count(stride, between);
        launch.quads(name, Access::Read(&self.array), &steps);
    }
}

/// The right operand. Blocks come with the weight at which the product's depth starts.
enum Right<'a> {
    Floats(Side),
    Blocks { matrix: Matrix<'a>, is_depth_contiguous: bool, first_weight: usize },
}

impl Right<'_> {
    fn is_depth_contiguous(&self) -> bool {
        match *self {
            Self::Floats(Side { is_depth_contiguous, .. }) | Self::Blocks { is_depth_contiguous, .. } => {
                is_depth_contiguous
            }
        }
    }

    fn narrow(&self, depth: std::ops::Range<usize>) -> Self {
        match *self {
            Self::Floats(ref side) => Self::Floats(side.narrow(depth)),
            Self::Blocks { matrix, is_depth_contiguous, .. } => {
                let first_weight = depth.start * if is_depth_contiguous { 1 } else { matrix.shape[1] };
                Self::Blocks { matrix, is_depth_contiguous, first_weight }
            }
        }
    }

    fn pass<'a>(&'a self, launch: &mut Launch<'a>, batch_strides: &[usize]) {
        match self {
            Self::Floats(side) => side.pass(launch, ["b", "B_DEPTH_CONTIGUOUS", "b_stride"], batch_strides),
            Self::Blocks { matrix, is_depth_contiguous, first_weight } => {
                launch.flag("B_DEPTH_CONTIGUOUS", *is_depth_contiguous).count("b_stride", matrix.shape[1]);
                matrix.pass(launch.count("first_weight", *first_weight));
            }
        }
    }
}

/// What happens to a sum on its way to the output.
#[derive(Clone, Copy)]
struct Epilogue<'a> {
    addend: Addend<&'a Array>,
    activation: Op,
}

impl<'a> Epilogue<'a> {
    const NONE: Self = Self { addend: Addend::Nothing, activation: Op::Copy };

    fn pass(self, launch: &mut Launch<'a>, sizes: Sizes, out: &'a Array) {
        let bias = if let Addend::Bias(bias) = self.addend { Access::Read(bias) } else { Access::Absent };
        launch.function("activation", 1, ShaderType::Float, self.activation);
        launch.flag("ACCUMULATE", matches!(self.addend, Addend::Output));
        launch.count("batches", sizes.batches).count("rows", sizes.rows).count("columns", sizes.columns);
        launch.quads("bias", bias, &[sizes.columns]).quads("out", Access::Write(out), &[sizes.columns]);
    }
}

pub(super) fn run(product: &Matmul, out: &Array) -> Result<()> {
    let b = Right::Floats(Side::new(product.b, true)?);
    run_in_spans(
        product.a,
        &b,
        Epilogue { addend: product.addend, activation: product.activation.unwrap_or(Op::Copy) },
        out,
    )
}

/// As [`Matrix::product`].
pub(in crate::backend) fn run_quantised(
    a: &Array,
    matrix: Matrix,
    is_linear: bool,
    bias: Option<&Array>,
    out: &Array,
) -> Result<()> {
    let b = Right::Blocks { matrix, is_depth_contiguous: is_linear, first_weight: 0 };
    run_in_spans(a, &b, Epilogue { addend: bias.map_or(Addend::Nothing, Addend::Bias), ..Epilogue::NONE }, out)
}

fn run_in_spans(a: &Array, b: &Right, whole: Epilogue, out: &Array) -> Result<()> {
    let (gpu, a) = (out.gpu_buffer().expect("a GPU kernel was given a CPU array").gpu, Side::new(a, false)?);
    let (batch, &[rows, columns]) = out.shape().split_last_chunk().expect("a product has rows and columns");
    let sizes = Sizes { batches: batch.iter().product(), rows, depth: a.array.shape()[batch.len() + 1], columns };
    let bias = if let Addend::Bias(bias) = whole.addend { Some(bias.packed(bias.dtype())?) } else { None };

    let (tiling, limits) = (choose(sizes, gpu), &gpu.limits);
    let parts = if limits.is_tiny { 2 } else { tiling.parts(sizes, limits) };
    let at_once = limits.piece(sizes.depth, parts * MAX_SPAN, 2 * SPAN_UNIT);
    for first in (0..sizes.depth).step_by(at_once) {
        let depth = first..sizes.depth.min(first + at_once);
        let epilogue = Epilogue {
            addend: if first > 0 { Addend::Output } else { bias.as_ref().map_or(whole.addend, Addend::Bias) },
            activation: if depth.end == sizes.depth { whole.activation } else { Op::Copy },
        };
        let (sides, sizes) =
            ((a.narrow(depth.clone()), b.narrow(depth.clone())), Sizes { depth: depth.len(), ..sizes });
        let span = sizes.depth.div_ceil(parts).next_multiple_of(SPAN_UNIT);
        if span >= sizes.depth {
            multiply(tiling, &sides, sizes, span, epilogue, out)?;
        } else {
            let partials = out.sibling(&[sizes.depth.div_ceil(span), out.numel()])?;
            multiply(tiling, &sides, sizes, span, Epilogue::NONE, &partials)?;
            add_parts(&partials, sizes, epilogue, out)?;
        }
    }
    Ok(())
}

/// `out` gets the product over each `span` of the depth, one after the other.
fn multiply(
    tiling: &Tiling,
    (a, b): &(Side, Right),
    sizes: Sizes,
    span: usize,
    epilogue: Epilogue,
    out: &Array,
) -> Result<()> {
    macro_rules! for_floats_and_blocks {
        ($form:literal) => {
            [
                shader!("math", "pointwise_ops", "blocks", "matmul_operands", "matmul_output", $form),
                shader!(
                    "math",
                    "pointwise_ops",
                    "blocks",
                    "quantised",
                    "quantised_operand",
                    "matmul_operands",
                    "matmul_output",
                    $form
                ),
            ]
        };
    }
    static TILED: [Shader; 2] = for_floats_and_blocks!("matmul_tiled");
    static DIRECT: [Shader; 2] = for_floats_and_blocks!("matmul_direct");
    let dims = a.array.shape().len() - 2;
    let (kind, b_strides) = if let Right::Floats(b) = b { (0, &b.array.strides()[..dims]) } else { (1, &[][..]) };
    let mut launch;
    match tiling.form {
        Form::Tiled { rows, columns, depth, each } => {
            launch = Launch::new(&TILED[kind], "matmul_tiled");
            launch.constant("TILE_ROWS", rows).constant("TILE_COLUMNS", columns).constant("TILE_DEPTH", depth);
            launch.constant("BLOCKS_DOWN", each[0] / 4).constant("BLOCKS_ACROSS", each[1] / 4);
        }
        Form::Direct { lanes } => {
            let of_larger = if sizes.rows > sizes.columns { a.is_depth_contiguous } else { b.is_depth_contiguous() };
            launch = Launch::new(&DIRECT[kind], "matmul_direct");
            launch.constant("THREADS", DIRECT_THREADS).constant("LANES", lanes);
            launch.flag("LANES_FIRST", of_larger);
        }
    }
    let (batch, strides) = coalesce(&a.array.shape()[..dims], [&a.array.strides()[..dims], b_strides]);
    launch.constant("BATCH_RANK", batch.len()).dims("batch_shape", &batch);
    launch.dims("a_batch_strides", &strides[0]).dims("b_batch_strides", &strides[1]);
    a.pass(&mut launch, ["a", "A_DEPTH_CONTIGUOUS", "a_stride"], &strides[0]);
    b.pass(&mut launch, &strides[1]);
    epilogue.pass(&mut launch, sizes, out);
    let groups = tiling.groups(sizes);
    launch.count("depth", sizes.depth).count("span", span).count("groups_per_part", groups);
    launch.run(groups * sizes.depth.div_ceil(span), tiling.workgroup()[1] * (2 * span + ELEMENT_COST))
}

fn add_parts(partials: &Array, sizes: Sizes, epilogue: Epilogue, out: &Array) -> Result<()> {
    static SHADER: Shader = shader!("math", "pointwise_ops", "matmul_output", "matmul_parts");
    let (mut launch, parts) = (Launch::new(&SHADER, "add_parts"), partials.shape()[0]);
    launch.quads("partials", Access::Read(partials), &[sizes.columns]).count("parts", parts);
    epilogue.pass(&mut launch, sizes, out);
    let quads = sizes.batches * sizes.rows * sizes.columns.div_ceil(4);
    launch.run(quads.div_ceil(64), 64 * 4 * parts * ELEMENT_COST)
}
