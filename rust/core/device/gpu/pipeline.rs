//! Compiling a shader. Binding 0 is the uniforms, 1 the status words, and the operands follow.

use super::stream::{Dispatch, UNIFORM_BYTES};
use crate::Result;

pub(crate) struct PipelineSource {
    pub entry: &'static str,
    pub wgsl: String,
}

pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub number: u64,
}

impl Pipeline {
    pub fn compile(device: &wgpu::Device, dispatch: &Dispatch, number: u64) -> Result<Self> {
        let PipelineSource { entry, wgsl } = (dispatch.source)();
        let slot = |binding: usize, ty: wgpu::BufferBindingType| {
            let uniform = ty == wgpu::BufferBindingType::Uniform;
            let min_binding_size = wgpu::BufferSize::new(if uniform { UNIFORM_BYTES as u64 } else { 4 });
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: uniform, min_binding_size },
                count: None,
            }
        };
        let storage = |written: bool| wgpu::BufferBindingType::Storage { read_only: !written };
        let mut entries = vec![slot(0, wgpu::BufferBindingType::Uniform)];
        entries.extend(dispatch.uses_status.then(|| slot(1, storage(true))));
        entries.extend(dispatch.bindings.iter().enumerate().map(|(i, binding)| slot(i + 2, storage(binding.written))));

        let scopes =
            [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal].map(|filter| device.push_error_scope(filter));
        let label = Some(entry);
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let descriptor =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&descriptor)),
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label,
                source: wgpu::ShaderSource::Wgsl(wgsl.into()),
            }),
            entry_point: Some(entry),
            // Every shader writes its workgroup memory before reading it.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        if let Some(error) = errors.first() {
            bail!(Runtime, "the GPU could not compile the {entry} shader: {error}");
        }
        Ok(Self { raw, layout, number })
    }
}
