//! Runs one test of the real binary on every device.

use anyhow::Result;
use assert_cmd::Command;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use trieage::backend::cpu::Isa;

use super::backends;
use super::binary::{Folder, Run};
use super::harness::trial;
use super::models::fixture;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum On {
    Cpu(Isa),
    Cuda,
}

impl On {
    pub fn best_cpu() -> Self {
        Self::Cpu(Isa::best())
    }

    /// The binary with `args`, on this device and `model`.
    pub fn command(self, folder: &Folder, model: &str, args: &[&str]) -> Command {
        let mut command = folder.command(args);
        command.args(["--model", model]);
        match self {
            Self::Cpu(isa) => command.args(["--device", "cpu", "--isa", &isa.to_string()]),
            Self::Cuda => command.args(["--device", "cuda"]),
        };
        command
    }

    pub fn run(self, model: &str, args: &[&str]) -> Result<Run> {
        Run::of(&mut self.command(&Folder::new()?, model, args))
    }

    /// `classify` on `texts`, with the schema and prompt of the fixtures' references.
    pub fn classify_command(self, folder: &Folder, model: &str, texts: &[impl AsRef<str>]) -> Result<Command> {
        let rows: Vec<Value> = texts.iter().map(|text| json!({"text": text.as_ref()})).collect();
        folder.write_rows("tickets.jsonl", &rows)?;
        let mut command = self.command(folder, model, &["classify", "tickets.jsonl"]);
        command.args(reference_task());
        Ok(command)
    }

    pub fn classify(self, model: &str, texts: &[impl AsRef<str>], options: &[&str]) -> Result<Run> {
        Run::of(self.classify_command(&Folder::new()?, model, texts)?.args(options))
    }
}

pub fn reference_task() -> [String; 4] {
    ["--schema".into(), fixture("schema.json"), "--prompt".into(), fixture("prompt.txt")]
}

/// A trial for each of `devices`, skipped where the machine or the build lacks it.
pub fn trials_on(devices: &[On], name: &str, test: fn(On) -> Result<()>) -> Vec<Trial> {
    let on_one = |&device: &On| match device {
        On::Cpu(isa) => trial(&format!("{name}::{isa}"), move || backends::cpu(isa).and_then(|_| test(device))),
        On::Cuda => trial(&format!("{name}::cuda"), move || backends::cuda().and_then(|_| test(device))),
    };
    devices.iter().map(on_one).collect()
}

/// Trials on each of a list of devices, for each function `fn(On) -> Result<()>`.
macro_rules! on_devices {
    ($devices:expr; $($test:ident),* $(,)?) => {
        [$($crate::support::devices::trials_on(&$devices, concat!(module_path!(), "::", stringify!($test)), $test)),*]
            .into_iter().flatten().collect::<Vec<_>>()
    };
}

pub fn cpu_and_cuda() -> [On; 2] {
    [On::best_cpu(), On::Cuda]
}

pub fn every_device() -> Vec<On> {
    Isa::ALL.into_iter().map(On::Cpu).chain([On::Cuda]).collect()
}
