//! What the environment asks of the GPU back end. It is read once, before any driver is loaded.

use crate::{Error, Result};
use std::path::PathBuf;
use std::sync::OnceLock;
use wgpu::Backends;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LimitSet {
    Adapter,
    /// What WebGPU promises everywhere, with no optional feature.
    Default,
    /// Whatever can be done in pieces is, however small.
    Tiny,
}

pub(super) struct Settings {
    pub backends: Backends,
    pub limits: LimitSet,
    pub checks: bool,
    /// Whether to time the matmul's tilings, if the user has said.
    pub timing: Option<bool>,
    /// Where each built-in shader is written as it is compiled.
    pub shader_folder: Option<PathBuf>,
}

impl Settings {
    pub fn get() -> Result<&'static Self> {
        static SETTINGS: OnceLock<std::result::Result<Settings, String>> = OnceLock::new();
        SETTINGS.get_or_init(Self::read).as_ref().map_err(|cause| Error::Value(cause.clone()))
    }

    fn read() -> std::result::Result<Self, String> {
        let backends = [("vulkan", Backends::VULKAN), ("metal", Backends::METAL), ("dx12", Backends::DX12)];
        let limits = [("adapter", LimitSet::Adapter), ("default", LimitSet::Default), ("tiny", LimitSet::Tiny)];
        let switch = [("0", false), ("1", true)];
        Ok(Self {
            backends: choice("TAPEGRAD_BACKEND", &backends)?.unwrap_or(Backends::PRIMARY),
            limits: choice("TAPEGRAD_GPU_LIMITS", &limits)?.unwrap_or(LimitSet::Adapter),
            checks: choice("TAPEGRAD_GPU_CHECKS", &switch)?.unwrap_or(false),
            timing: choice("TAPEGRAD_GPU_TIMING", &switch)?,
            shader_folder: std::env::var_os("TAPEGRAD_GPU_SHADERS").filter(|path| !path.is_empty()).map(PathBuf::from),
        })
    }
}

fn choice<T: Copy>(variable: &str, choices: &[(&str, T)]) -> std::result::Result<Option<T>, String> {
    let Some(given) = std::env::var_os(variable).filter(|given| !given.is_empty()) else { return Ok(None) };
    let found = choices.iter().find(|(name, _)| given.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| Some(value)).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("{variable} is {given:?}, and must be one of: {}", names.join(", "))
    })
}
