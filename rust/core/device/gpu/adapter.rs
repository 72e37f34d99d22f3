//! Finding the GPUs. No driver is touched before the first call.

use crate::Result;
use std::sync::OnceLock;

/// What an adapter is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    Discrete,
    Integrated,
    Other,
    /// A driver that runs shaders on the CPU: good for testing, never for speed.
    Software,
}

/// A GPU that wgpu can reach.
pub struct Adapter {
    pub name: String,
    pub kind: AdapterKind,
    /// "vulkan", "metal" or "dx12".
    pub backend: &'static str,
    pub driver: String,
    pub(super) handle: wgpu::Adapter,
    pub(super) opened: OnceLock<std::result::Result<super::Gpu, String>>,
}

pub(super) const NO_ADAPTER: &str = "no GPU adapter was found. Install your GPU's Vulkan driver (on Debian and Ubuntu: \
    apt install mesa-vulkan-drivers libvulkan1, which also gives a software adapter), or use device \"cpu\"";

/// The process that loaded the drivers.
static OWNER: OnceLock<u32> = OnceLock::new();

pub(super) fn is_forked() -> bool {
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

/// Every GPU, once each, best first. They are never dropped: some drivers crash if that happens at exit.
pub fn adapters() -> Result<&'static [Adapter]> {
    static ADAPTERS: OnceLock<Vec<Adapter>> = OnceLock::new();
    ensure!(
        !is_forked(),
        Runtime,
        "the GPU cannot be used in a forked process: start it with multiprocessing's \"spawn\" method"
    );
    Ok(ADAPTERS.get_or_init(find))
}

fn find() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty().with_env();
    let instance = wgpu::Instance::new(descriptor);
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    // Where a GPU offers both, Vulkan wins: DX12's fallback compiler rejects some valid shaders.
    let on_vulkan: Vec<_> =
        found.iter().map(wgpu::Adapter::get_info).filter(|info| info.backend == wgpu::Backend::Vulkan).collect();
    found.retain(|adapter| {
        let info = adapter.get_info();
        info.backend == wgpu::Backend::Vulkan
            || !on_vulkan.iter().any(|twin| (twin.vendor, twin.device) == (info.vendor, info.device))
    });
    let mut adapters: Vec<_> = found.into_iter().map(describe).collect();
    adapters.sort_by_key(|adapter| adapter.kind);
    adapters
}

fn describe(handle: wgpu::Adapter) -> Adapter {
    let info = handle.get_info();
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
        _ => AdapterKind::Other,
    };
    let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
    Adapter { name: info.name, kind, backend: info.backend.to_str(), driver, handle, opened: OnceLock::new() }
}
