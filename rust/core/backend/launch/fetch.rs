//! The accessors that keep a load apart from its use, so that a shader can work while it is on its way.
//! shaders/fetch.wgsl says what each means.

use super::windows::Plan;
use super::{Launch, Operand, Shader, Width, shader};
use crate::DType;

static FETCH: Shader = shader!("fetch");

/// Those of each operand whose `x_fetch4` or `x_gather` the shader calls. It must be a float that is read in quads.
pub(super) fn accessors(launch: &Launch, plan: &Plan) -> String {
    let mut code = String::new();
    for (operand, &group) in launch.operands.iter().zip(&plan.group_of) {
        let calls = |function: &str| {
            let call = format!(" {}_{function}(", operand.name);
            operand.width != Width::Single && launch.shader.0.iter().any(|file| file.contains(&call))
        };
        if calls("fetch4") {
            code += &of_operand(operand, group, plan);
        }
        if calls("gather") {
            code += &gathering(operand, group, plan);
        }
    }
    if code.is_empty() { code } else { code + FETCH.0[0] }
}

fn of_operand(operand: &Operand, group: usize, plan: &Plan) -> String {
    let (name, dtype) = (operand.name, operand.access.array().expect("only an array is fetched").dtype());
    let at = format!("(p.start_of_{name} + i)");
    let words = |per_word: usize| {
        let lanes = [0, 1, 2, 3].map(|lane| format!("load_{group}(({at} + min({lane}u, n - 1u)) / {per_word}u)"));
        format!("vec4({})", lanes.join(", "))
    };
    let (ty, fetch, bits) = match (plan.groups[group].is_wide, dtype) {
        (true, DType::F32) => ("vec4<u32>", format!("load_{group}({at} / 4u)"), "fetched".into()),
        (true, _) => ("vec2<u32>", format!("load_{group}({at} / 4u)"), "unpack_halves(fetched)".into()),
        (false, DType::F32) => ("vec4<u32>", words(1), "fetched".into()),
        (false, _) => ("vec4<u32>", words(2), format!("own_halves(fetched, {at})")),
    };
    let halves =
        if dtype == DType::F16 { bits.clone() } else { format!("narrow4_float16({name}_decode4(fetched, i))") };
    let check = match plan.is_checked {
        true => format!("check_quad(i, n, p.len_of_{name}, {}); ", operand.width == Width::AlignedQuads),
        false => String::new(),
    };
    format!(
        "alias Fetched_{name} = {ty};
fn {name}_fetch4(i: u32, n: u32) -> {ty} {{ {check}return {fetch}; }}
fn {name}_decode4(fetched: {ty}, i: u32) -> vec4<f32> {{ return widen4_{dtype}({bits}); }}
fn {name}_halves4(fetched: {ty}, i: u32) -> vec4<u32> {{ return {halves}; }}\n"
    )
}

fn gathering(operand: &Operand, group: usize, plan: &Plan) -> String {
    let (name, dtype) = (operand.name, operand.access.array().expect("only an array is gathered").dtype());
    let each_lane = |code: &dyn Fn(usize) -> String| [0, 1, 2, 3].map(code);
    let words = |per_word: usize| each_lane(&|lane| format!("load_{group}(at[{lane}] / {per_word}u)")).join(", ");
    let (words, bits) = match (plan.groups[group].is_wide, dtype) {
        (true, DType::F32) => (format!("load_{group}(at.x / 4u)"), "found.words"),
        (true, _) => (format!("load_{group}(at.x / 4u), 0u, 0u"), "unpack_halves(found.words.xy)"),
        (false, DType::F32) => (words(1), "found.words"),
        (false, _) => (words(2), "gathered_halves(found)"),
    };
    let halves = if dtype == DType::F16 { bits.into() } else { format!("narrow4_float16({name}_gathered(found))") };
    let check = match (plan.is_checked, operand.width) {
        (true, Width::AlignedQuads) => format!("check_quad(i.x, 4u, p.len_of_{name}, true); "),
        (true, _) => each_lane(&|lane| format!("check_reach(i[{lane}], p.len_of_{name}); ")).concat(),
        (false, _) => String::new(),
    };
    format!(
        "fn {name}_gather(i: vec4<u32>) -> Gathered {{
    {check}let at = p.start_of_{name} + i;
    return Gathered(vec4({words}), odd_lanes(at));
}}
fn {name}_gathered(found: Gathered) -> vec4<f32> {{ return widen4_{dtype}({bits}); }}
fn {name}_gathered_halves(found: Gathered) -> vec4<u32> {{ return {halves}; }}\n"
    )
}
