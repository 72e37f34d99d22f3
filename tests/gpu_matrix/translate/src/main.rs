//! Translates WGSL as wgpu would on Vulkan, Metal and DX12. Each argument is a module named ENTRY-HASH.wgsl, and gets
//! a .spv, a .metal and a .hlsl file beside it. DX12 has no cooperative matrices, so a module with them gets no HLSL.
//! After `--newest-spirv`, each gets only a .spv, in the version that a Vulkan 1.3 driver is given.

use naga::back::{hlsl, msl, pipeline_constants, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, ShaderStage};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many buffers Metal binds to a kernel.
const METAL_SLOTS: usize = 31;

/// A module that is cut down to one entry point.
struct Variant<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    entry: &'a str,
    subgroups: bool,
    f16: bool,
    cooperative: bool,
}

impl Variant<'_> {
    fn oldest_spirv(&self) -> Result<Vec<u8>> {
        self.spirv(if self.subgroups || self.f16 || self.cooperative { (1, 3) } else { (1, 0) })
    }

    fn spirv(&self, lang_version: (u8, u8)) -> Result<Vec<u8>> {
        let options = spv::Options {
            lang_version,
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: false,
            ..Default::default()
        };
        let pipeline = spv::PipelineOptions { shader_stage: ShaderStage::Compute, entry_point: self.entry.into() };
        let words = spv::write_vec(self.module, self.info, &options, Some(&pipeline))?;
        Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
    }

    fn metal(&self) -> Result<Vec<u8>> {
        let bindings: Vec<_> = self.module.global_variables.iter().filter_map(|(_, global)| global.binding).collect();
        // The last slot holds the buffers' lengths.
        if bindings.len() >= METAL_SLOTS {
            return Err(format!("{} buffers are more than Metal binds", bindings.len()).into());
        }
        let target = |slot| msl::BindTarget { buffer: Some(slot), mutable: true, ..Default::default() };
        let resources = msl::EntryPointResources {
            sizes_buffer: Some(bindings.len() as u8),
            resources: bindings.into_iter().zip((0..).map(target)).collect(),
            ..Default::default()
        };
        let options = msl::Options {
            // That of the first macOS on Apple silicon.
            lang_version: (2, 3),
            per_entry_point_map: [(self.entry.into(), resources)].into(),
            fake_missing_bindings: false,
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let (code, written) = msl::write_string(self.module, self.info, &options, &Default::default())?;
        written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
        Ok(code.into())
    }

    fn hlsl(&self) -> Result<Vec<u8>> {
        let options = hlsl::Options {
            // FXC stops at 5.1, and only DXC has subgroups and f16.
            shader_model: match (self.f16, self.subgroups) {
                (true, _) => hlsl::ShaderModel::V6_2,
                (false, true) => hlsl::ShaderModel::V6_0,
                (false, false) => hlsl::ShaderModel::V5_1,
            },
            zero_initialize_workgroup_memory: false,
            restrict_indexing: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let mut code = String::new();
        let written =
            hlsl::Writer::new(&mut code, &options, &Default::default()).write(self.module, self.info, None)?;
        let name = written.entry_point_names.into_iter().next().ok_or("no entry point was written")??;
        // What a compiler must be told. naga renames an entry point that is a word of HLSL.
        Ok(format!("// {name} cs_{}\n{code}", options.shader_model.to_str()).into())
    }
}

fn translate(path: &Path, newest_spirv: bool) -> Result<()> {
    let name = path.file_stem().and_then(|stem| stem.to_str()?.rsplit_once('-'));
    let (entry, _) = name.ok_or("the name is not ENTRY-HASH.wgsl")?;
    let source = std::fs::read_to_string(path)?;
    let module = naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
    if !module.entry_points.iter().any(|point| point.name == entry) {
        return Err(format!("there is no entry point {entry}").into());
    }
    let validate = |allowed| {
        Validator::new(ValidationFlags::all(), allowed).validate(&module).map_err(|error| error.emit_to_string(&source))
    };
    let [f16, cooperative] = ["f16", "wgpu_cooperative_matrix"].map(|name| source.contains(&format!("enable {name};")));
    let mut enabled = Capabilities::empty();
    enabled.set(Capabilities::SHADER_FLOAT16, f16);
    enabled.set(Capabilities::COOPERATIVE_MATRIX, cooperative);
    let plain = validate(enabled);
    let subgroups = plain.is_err();
    let info = plain.or_else(|_| validate(enabled | Capabilities::SUBGROUP))?;
    let only = Some((ShaderStage::Compute, entry));
    let (module, info) = pipeline_constants::process_overrides(&module, &info, only, &Default::default())?;
    let variant = Variant { module: &module, info: &info, entry, subgroups, f16, cooperative };
    let outputs = match (newest_spirv, cooperative) {
        (true, _) => vec![("spv", variant.spirv((1, 6)))],
        (false, true) => vec![("spv", variant.oldest_spirv()), ("metal", variant.metal())],
        (false, false) => vec![("spv", variant.oldest_spirv()), ("metal", variant.metal()), ("hlsl", variant.hlsl())],
    };
    for (ending, code) in outputs {
        std::fs::write(path.with_extension(ending), code.map_err(|error| format!("as .{ending}: {error}"))?)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    let mut arguments = std::env::args_os().skip(1).peekable();
    let newest_spirv = arguments.next_if(|first| first == "--newest-spirv").is_some();
    for path in arguments.map(PathBuf::from) {
        if let Err(error) = translate(&path, newest_spirv) {
            eprintln!("{}: {error}", path.display());
            status = ExitCode::FAILURE;
        }
    }
    status
}
