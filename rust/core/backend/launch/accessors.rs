//! The WGSL through which a shader reaches its operands. shaders/common.wgsl says what each function means.

use super::windows::{Group, Plan};
use super::{Access, Operand, Width};
use crate::DType;
use crate::array::gpu_size;

/// Declares a buffer's windows, and for each size of element in it, functions that load and store the raw bits of one
/// element or of four.
pub(super) fn buffer(number: usize, group: &Group, first_slot: u32) -> String {
    let elements = if group.is_wide { wide_elements } else { single_elements };
    let sizes = [1, 2, 4].into_iter().filter(|size| group.element_sizes & size != 0);
    sizes.fold(cells(number, group, first_slot), |code, size| code + &elements(number, size, group.written))
}

/// A cell is what a binding is an array of: a quad in a wide group, and else a word.
fn cells(number: usize, group: &Group, first_slot: u32) -> String {
    let (cell, cell_bytes) = match (group.is_wide, group.element_sizes) {
        (true, 4) => ("vec4<u32>", 16),
        (true, 2) => ("vec2<u32>", 8),
        _ => ("u32", 4),
    };
    // Narrow elements share a word, and a thread or a view may own just one of them.
    let is_atomic = group.written && !group.is_wide && group.element_sizes != 4;
    let (access, stored) =
        (if group.written { "read_write" } else { "read" }, if is_atomic { "atomic<u32>" } else { cell });
    let declaration = |(slot, window)| {
        format!("@group(0) @binding({slot}) var<storage, {access}> buffer_{number}_{window}: array<{stored}>;\n")
    };
    let mut code: String = (first_slot..).zip(0..group.windows).map(declaration).collect();

    let in_its_window = |statement: &str| -> String {
        let branch = |window: usize| match window {
            0 => format!("{{ {} }}", statement.replace("CELL", &format!("buffer_{number}_0[cell]"))),
            _ => {
                let first = format!("{window}u * (p.window_bytes / {cell_bytes}u)");
                let body = statement.replace("CELL", &format!("buffer_{number}_{window}[cell - {first}]"));
                format!("if cell >= {first} {{ {body} }} else ")
            }
        };
        (0..group.windows).rev().map(branch).collect()
    };
    let load = in_its_window(if is_atomic { "bits = atomicLoad(&CELL);" } else { "bits = CELL;" });
    code += &format!("fn load_{number}(cell: u32) -> {cell} {{ var bits: {cell}; {load} return bits; }}\n");
    if group.written {
        let store = in_its_window(if is_atomic { "atomicStore(&CELL, bits);" } else { "CELL = bits;" });
        code += &format!("fn store_{number}(cell: u32, bits: {cell}) {{ {store} }}\n");
    }
    if is_atomic {
        let store = in_its_window("atomicAnd(&CELL, ~mask); atomicOr(&CELL, bits);");
        code += &format!("fn store_part_{number}(cell: u32, mask: u32, bits: u32) {{ {store} }}\n");
    }
    code
}

fn wide_elements(number: usize, size: usize, written: bool) -> String {
    let (unpack, pack) = match size {
        1 => ("unpack_bytes", "pack_bytes"),
        2 => ("unpack_halves", "pack_halves"),
        _ => ("", ""),
    };
    let name = format!("{number}_{size}");
    let mut code = format!(
        "fn load4_{name}(i: u32, n: u32) -> vec4<u32> {{ return {unpack}(load_{number}(i / 4u)); }}
fn load_{name}(i: u32) -> u32 {{ return load4_{name}(i, 4u)[i % 4u]; }}\n"
    );
    if written {
        code +=
            &format!("fn store4_{name}(i: u32, n: u32, bits: vec4<u32>) {{ store_{number}(i / 4u, {pack}(bits)); }}\n");
    }
    code
}

fn single_elements(number: usize, size: usize, written: bool) -> String {
    let (name, per_word, mask) = (format!("{number}_{size}"), 4 / size, u32::MAX >> (32 - 8 * size));
    let (word, shift) = (format!("i / {per_word}u"), format!("(i % {per_word}u * {}u)", 8 * size));
    let (load, store) = match size {
        4 => (format!("load_{number}(i)"), format!("store_{number}(i, bits);")),
        _ => (
            format!("(load_{number}({word}) >> {shift}) & {mask}u"),
            format!("store_part_{number}({word}, {mask}u << {shift}, bits << {shift});"),
        ),
    };
    let lanes = [0, 1, 2, 3].map(|lane| format!("load_{name}(i + min({lane}u, n - 1u))")).join(", ");
    let mut code = format!(
        "fn load_{name}(i: u32) -> u32 {{ return {load}; }}
fn load4_{name}(i: u32, n: u32) -> vec4<u32> {{ return select(vec4(0u), vec4({lanes}), first_lanes(n)); }}\n"
    );
    if written {
        // A quad that is whole words shares none of them.
        let whole_words = match size {
            1 => format!("if n >= 4u && i % 4u == 0u {{ store_{number}({word}, pack_bytes(bits)); }} else "),
            2 => format!(
                "if n >= 4u && i % 2u == 0u {{ let words = pack_halves(bits); \
                 store_{number}({word}, words.x); store_{number}({word} + 1u, words.y); }} else "
            ),
            _ => String::new(),
        };
        let lanes = [0, 1, 2, 3].map(|lane| format!("if n > {lane}u {{ store_{name}(i + {lane}u, bits[{lane}]); }} "));
        code += &format!(
            "fn store_{name}(i: u32, bits: u32) {{ {store} }}
fn store4_{name}(i: u32, n: u32, bits: vec4<u32>) {{ {whole_words}{{ {} }} }}\n",
            lanes.concat()
        );
    }
    code
}

pub(super) fn operand(operand: &Operand, group: usize, plan: &Plan) -> String {
    let (name, ty) = (operand.full_name(), operand.ty.wgsl());
    let (at, array) = (format!("p.start_of_{name} + i"), operand.access.array());
    let group = format!("{group}_{}", array.map_or(0, |array| gpu_size(array.dtype())));
    let (mut check, mut check4) = (String::new(), String::new());
    if plan.is_checked && array.is_some() {
        check = format!("check_reach(i, p.len_of_{name}); ");
        check4 = format!("check_quad(i, n, p.len_of_{name}, {}); ", operand.width == Width::AlignedQuads);
    }
    let each_lane = |code: &dyn Fn(&str) -> String, vector: &str| {
        format!("vec4({})", ["x", "y", "z", "w"].map(|lane| code(&format!("{vector}.{lane}"))).join(", "))
    };
    let (load, load4) = match (array, operand.access) {
        (Some(array), _) => {
            let decode = |bits: &str| format!("{ty}({})", value_of(array.dtype(), bits));
            (
                format!("{check}return {};", decode(&format!("load_{group}({at})"))),
                format!("{check4}let bits = load4_{group}({at}, n); return {};", each_lane(&decode, "bits")),
            )
        }
        (_, Access::Number(_)) => {
            (format!("return bitcast<{ty}>(p.start_of_{name});"), format!("return vec4({name}(i));"))
        }
        _ => (format!("return {ty}(0);"), format!("return vec4<{ty}>();")),
    };
    let (mut store, mut store4) = Default::default();
    if let Access::Write(array) = operand.access {
        let encode = |value: &str| bits_of(array.dtype(), value);
        store = format!("{check}store_{group}({at}, {});", encode("v"));
        store4 = format!("{check4}store4_{group}({at}, n, {});", each_lane(&encode, "v"));
    }
    let is_present = !matches!(operand.access, Access::Absent);
    let reader = format!("const HAS_{name}: bool = {is_present};\nfn {name}(i: u32) -> {ty} {{ {load} }}");
    match operand.width {
        Width::Single => format!("{reader}\nfn set_{name}(i: u32, v: {ty}) {{ {store} }}"),
        _ => format!(
            "{reader}
fn {name}4(i: u32, n: u32) -> vec4<{ty}> {{ {load4} }}
fn set_{name}4(i: u32, n: u32, v: vec4<{ty}>) {{ {store4} }}"
        ),
    }
}

/// The accessors of a list, which choose among those of its items.
pub(super) fn list(items: &[Operand]) -> String {
    let name = items[0].name;
    let choose = |statement: &str| -> String {
        let branch = |(number, item): (usize, &Operand)| {
            let body = statement.replace("ITEM", &item.full_name());
            if number == 0 { format!("{{ {body} }}") } else { format!("if item == {number}u {{ {body} }} else ") }
        };
        items.iter().enumerate().rev().map(branch).collect()
    };
    format!(
        "const HAS_{name}: bool = HAS_{};
fn {name}4(item: u32, i: u32, n: u32) -> vec4<f32> {{ var v: vec4<f32>; {} return v; }}
fn set_{name}4(item: u32, i: u32, n: u32, v: vec4<f32>) {{ {} }}",
        items[0].full_name(),
        choose("v = ITEM4(i, n);"),
        choose("set_ITEM4(i, n, v);")
    )
}

fn value_of(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::F32 => format!("bitcast<f32>({bits})"),
        _ if dtype.is_float() => format!("widen_{dtype}({bits})"),
        DType::Bool => format!("i32({bits} != 0u)"),
        DType::I8 | DType::I16 => format!("(bitcast<i32>({bits} << {0}u) >> {0}u)", 32 - 8 * dtype.size()),
        _ => format!("bitcast<i32>({bits})"),
    }
}

fn bits_of(dtype: DType, value: &str) -> String {
    match dtype {
        DType::Bool => format!("u32(!is_zero(f32({value})))"),
        DType::I32 | DType::I64 => format!("bitcast<u32>(i32({value}))"),
        _ if dtype.is_integral() => format!("(bitcast<u32>(i32({value})) & {}u)", (1 << (8 * dtype.size())) - 1),
        DType::F16 | DType::BF16 => format!("narrow_{dtype}(f32({value}))"),
        _ => format!("bitcast<u32>(f32({value}))"),
    }
}
