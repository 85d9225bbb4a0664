//! The options that every command takes, and the model that they name.

use std::num::NonZeroUsize;

use anyhow::Result;
use trieage::backend::cpu::Isa;
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::engine::Engine;
use trieage::model::{Checkpoint, DEFAULT_MODEL};

use super::progress;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model and device")]
pub struct Shared {
    /// A folder, a GGUF file, or NAME[@REVISION][:QUANT] on the hub [default: a head's own, else
    /// Qwen/Qwen2.5-0.5B-Instruct]
    #[arg(long, global = true, env = "TRIEAGE_MODEL")]
    pub model: Option<String>,

    /// Where the model runs
    #[arg(long, global = true, value_enum, default_value_t)]
    device: DeviceKind,

    /// CPU threads [default: one a core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// The CPU's kernels: avx512-bf16, avx2 or portable [default: the best that it supports]
    #[arg(long, global = true, value_name = "NAME")]
    isa: Option<Isa>,

    /// Tokens in a prompt and its answer together [default: the model's own, within a 2 GiB cache]
    #[arg(long, global = true, value_name = "N")]
    context: Option<NonZeroUsize>,
}

impl Shared {
    pub fn model(&self) -> &str {
        self.model.as_deref().unwrap_or(DEFAULT_MODEL)
    }

    pub fn device(&self) -> DeviceChoice {
        DeviceChoice { kind: self.device, threads: self.threads.map(usize::from), isa: self.isa }
    }

    pub fn context(&self) -> Option<usize> {
        self.context.map(usize::from)
    }

    /// Opens the device first, so that a card that cannot be used stops the command before a download.
    pub fn load(&self) -> Result<(Checkpoint, Engine)> {
        let device = self.device().open()?;
        let checkpoint = Checkpoint::open(self.model(), &progress::downloads())?;
        let engine = Engine::load(device, &checkpoint, self.context())?;
        Ok((checkpoint, engine))
    }
}
