//! The WGSL that is generated for a launch: constants, uniforms, bindings and operand accessors.

use super::windows::{Group, Plan};
use super::{Access, Constant, Launch, Operand, Seen, Shader, shader};
use crate::DType;

static COMMON: Shader = shader!("common");

const STATUS: &str = "
@group(0) @binding(1) var<storage, read_write> status: array<atomic<u32>>;
fn has_failed() -> bool { return atomicLoad(&status[0]) != 0u; }
fn fail(code: u32, culprit: i32, limit: u32) {
    if atomicExchange(&status[0], 1u) != 0u { return; }
    atomicStore(&status[1], code);
    atomicStore(&status[2], bitcast<u32>(culprit));
    atomicStore(&status[3], limit);
}";

const NO_STATUS: &str = "fn fail(code: u32, culprit: i32, limit: u32) {}";

impl Seen {
    fn wgsl(self) -> &'static str {
        match self {
            Self::Float => "f32",
            Self::Int => "i32",
        }
    }
}

pub(super) fn module(launch: &Launch, plan: &Plan) -> String {
    let mut parts: Vec<String> = launch.constants.iter().map(|&(name, value)| constant(name, value)).collect();
    parts.push(uniforms(launch));
    parts.push(if launch.uses_status { STATUS } else { NO_STATUS }.into());
    let mut slot = 2;
    for (number, group) in plan.groups.iter().enumerate() {
        parts.push(buffer(number, group, slot, plan.window_bytes / 4));
        slot += group.windows;
    }
    parts.extend(launch.operands.iter().zip(&plan.group_of).map(|(operand, &group)| accessors(operand, group)));
    parts.extend(COMMON.0.iter().chain(launch.shader.0).map(|&source| source.into()));
    parts.join("\n")
}

fn constant(name: &str, value: Constant) -> String {
    match value {
        Constant::Flag(value) => format!("const {name}: bool = {value};"),
        Constant::Number(value) => format!("const {name}: u32 = {value}u;"),
        Constant::Type(seen) => format!("alias {name} = {};", seen.wgsl()),
        Constant::Op(arity, seen, op) => {
            let (ty, family) = (seen.wgsl(), if seen == Seen::Float { "float" } else { "int" });
            let parameters: Vec<_> = (0..arity).map(|i| format!("x{i}: {ty}")).collect();
            let arguments: Vec<_> = (0..op.arity()).map(|i| format!("x{i}")).collect();
            format!(
                "fn {name}({}) -> {ty} {{ return {family}_{}({}); }}",
                parameters.join(", "),
                op.name(),
                arguments.join(", ")
            )
        }
    }
}

fn uniforms(launch: &Launch) -> String {
    let dims = launch.dims.iter().map(|(name, _)| format!("{name}: Dims, "));
    let numbers = launch.numbers.iter().map(|(name, ty, _)| format!("{name}: {ty}, "));
    let starts = launch.operands.iter().map(|operand| format!("start_of_{}: u32, ", operand.name));
    let fields: String = dims.chain(numbers).chain(starts).collect();
    format!(
        "struct Uniforms {{ {fields}first_group: u32, end_group: u32, grid_width: u32 }}
@group(0) @binding(0) var<uniform> p: Uniforms;"
    )
}

/// Declares a buffer's windows, and `load_N` and `store_N` for the raw bits of its elements.
fn buffer(number: usize, group: &Group, first_slot: usize, window_words: u64) -> String {
    // Two 16-bit elements share a word, and a strided view may own just one of them.
    let (packed, atomic) = (group.element_size == 2, group.element_size == 2 && group.written);
    let (access, word) =
        (if group.written { "read_write" } else { "read" }, if atomic { "atomic<u32>" } else { "u32" });
    let mut code: String = (0..group.windows)
        .map(|window| {
            format!(
                "@group(0) @binding({}) var<storage, {access}> buffer_{number}_{window}: array<{word}>;\n",
                first_slot + window
            )
        })
        .collect();
    let in_window = |statement: &dyn Fn(&str) -> String| -> String {
        let branch = |window: usize| {
            let first = window as u64 * window_words;
            let body = statement(&format!("buffer_{number}_{window}[word - {first}u]"));
            if window == 0 { format!("{{ {body} }}") } else { format!("if word >= {first}u {{ {body} }} else ") }
        };
        (0..group.windows).rev().map(branch).collect()
    };
    let place = if packed { "let word = i / 2u; let shift = i % 2u * 16u;" } else { "let word = i;" };
    let load =
        in_window(&|cell| if atomic { format!("bits = atomicLoad(&{cell});") } else { format!("bits = {cell};") });
    let bits = if packed { "(bits >> shift) & 0xffffu" } else { "bits" };
    code += &format!("fn load_{number}(i: u32) -> u32 {{ {place} var bits: u32; {load} return {bits}; }}\n");
    if group.written {
        let store = in_window(&|cell| match atomic {
            true => format!("atomicAnd(&{cell}, ~(0xffffu << shift)); atomicOr(&{cell}, bits << shift);"),
            false => format!("{cell} = bits;"),
        });
        code += &format!("fn store_{number}(i: u32, bits: u32) {{ {place} {store} }}\n");
    }
    code
}

fn accessors(operand: &Operand, group: usize) -> String {
    let (name, ty) = (operand.name, operand.seen.wgsl());
    let at = format!("p.start_of_{name} + i");
    let load = match operand.access {
        Access::Absent => format!("{ty}(0)"),
        Access::Number(_) => format!("bitcast<{ty}>(p.start_of_{name})"),
        Access::Read(array) | Access::Write(array) => match array.dtype() {
            DType::F32 => format!("{ty}(bitcast<f32>(load_{group}({at})))"),
            dtype if dtype.is_float() => format!("{ty}(widen_{dtype}(load_{group}({at})))"),
            _ => format!("{ty}(bitcast<i32>(load_{group}({at})))"),
        },
    };
    let store = match operand.access {
        Access::Write(array) => format!("store_{group}({at}, {});", stored_bits(array.dtype())),
        _ => String::new(),
    };
    format!(
        "const HAS_{name}: bool = {};
fn {name}(i: u32) -> {ty} {{ return {load}; }}
fn set_{name}(i: u32, v: {ty}) {{ {store} }}",
        !matches!(operand.access, Access::Absent)
    )
}

/// The bits that store `v`.
fn stored_bits(dtype: DType) -> String {
    match dtype {
        DType::Bool => "u32(!is_zero(f32(v)))".into(),
        DType::U8 => "bitcast<u32>(i32(v) & 255)".into(),
        DType::I8 => "bitcast<u32>(((i32(v) & 255) ^ 128) - 128)".into(),
        DType::I32 | DType::I64 => "bitcast<u32>(i32(v))".into(),
        DType::F16 | DType::BF16 => format!("narrow_{dtype}(f32(v))"),
        DType::F32 | DType::F64 | DType::C128 => "bitcast<u32>(f32(v))".into(),
    }
}
