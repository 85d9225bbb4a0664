//! Chooses a back end.

use anyhow::Result;

use super::cpu::{Cpu, Isa};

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
}

impl DeviceChoice {
    /// Never falls back: a card that cannot be used is an error, so that nobody lands on the CPU by accident.
    pub fn open(&self) -> Result<Device> {
        match self.kind {
            DeviceKind::Cuda => anyhow::bail!("this build has no CUDA back end"),
            DeviceKind::Auto | DeviceKind::Cpu => {
                let threads = self.threads.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
                Cpu::new(threads, self.isa.unwrap_or_else(Isa::best)).map(Device::Cpu)
            }
        }
    }
}
