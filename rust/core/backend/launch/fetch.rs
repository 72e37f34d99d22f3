//! The accessors that keep a load apart from its use, so that a shader can work while it is on its way.
//! shaders/fetch.wgsl says what each means.

use super::windows::Plan;
use super::{Launch, Operand, Shader, Width, shader};
use crate::DType;

static FETCH: Shader = shader!("fetch");

/// Those of each operand whose `x_fetch4` the shader calls. It must be a float that is read in quads.
pub(super) fn accessors(launch: &Launch, plan: &Plan) -> String {
    let is_fetched = |operand: &Operand| {
        let call = format!(" {}_fetch4(", operand.name);
        operand.width != Width::Single && launch.shader.0.iter().any(|file| file.contains(&call))
    };
    let operands = launch.operands.iter().zip(&plan.group_of).filter(|(operand, _)| is_fetched(operand));
    let code: String = operands.map(|(operand, &group)| of_operand(operand, group, plan)).collect();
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
