//! Chooses a back end.

use anyhow::{Context, Result};

use super::cpu::{Cpu, Isa};
use super::cuda::{self, Cuda};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceKind {
    /// CUDA where there is an NVIDIA card, else the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceChoice {
    pub kind: DeviceKind,
    /// For the CPU; one a core by default.
    pub threads: Option<usize>,
    /// For the CPU; the best that it supports by default.
    pub isa: Option<Isa>,
}

pub enum Device {
    Cpu(Cpu),
    Cuda(Cuda),
}

impl DeviceChoice {
    /// Never falls back: a card that cannot be used is an error, so that nobody lands on the CPU by accident.
    pub fn open(&self) -> Result<Device> {
        match self.kind {
            DeviceKind::Cuda => Cuda::open().map(Device::Cuda),
            DeviceKind::Auto if cuda::card_is_present() => Cuda::open()
                .map(Device::Cuda)
                .context("this machine has an NVIDIA card that cannot be used (--device cpu runs without it)"),
            DeviceKind::Auto | DeviceKind::Cpu => {
                let threads = self.threads.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
                Cpu::new(threads, self.isa.unwrap_or_else(Isa::best)).map(Device::Cpu)
            }
        }
    }
}
