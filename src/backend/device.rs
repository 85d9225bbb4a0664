//! Chooses a back end.

use anyhow::Result;

use super::cpu::{Cpu, Isa};
use super::cuda::{self, Cuda};
use super::{Backend, Description, Dtype};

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
    pub fn takes_cuda(&self) -> bool {
        self.kind == DeviceKind::Cuda || (self.kind == DeviceKind::Auto && cuda::card_is_present())
    }

    /// Never falls back: a card that cannot be used is an error, so that nobody lands on the CPU by accident.
    pub fn open(&self) -> Result<Device> {
        if self.takes_cuda() {
            return Ok(Device::Cuda(Cuda::open()?));
        }
        let threads = self.threads.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
        Ok(Device::Cpu(Cpu::new(threads, self.isa.unwrap_or_else(Isa::best))?))
    }
}

impl Device {
    pub fn describe(&self) -> Description {
        match self {
            Self::Cpu(cpu) => cpu.describe(),
            Self::Cuda(cuda) => cuda.describe(),
        }
    }

    /// In bytes.
    pub fn free_memory(&self) -> Result<usize> {
        match self {
            Self::Cpu(cpu) => cpu.free_memory(),
            Self::Cuda(cuda) => cuda.free_memory(),
        }
    }

    /// What a tensor takes there, in the type that it is held in.
    pub fn weight_bytes(&self, dtype: Dtype, rows: usize, columns: usize) -> usize {
        match self {
            Self::Cpu(_) => dtype.bytes(rows * columns),
            Self::Cuda(_) => cuda::weight_bytes(dtype, rows, columns),
        }
    }
}
