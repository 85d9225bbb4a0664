//! The counters: what the device did, in order, as JSON Lines.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::settings::SETTINGS;

/// Queued work is logged when it runs, so it comes just before the [`Event::Synchronize`] that waited for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Allocate { bytes: usize, pinned: bool },
    Free { bytes: usize },
    Copy { bytes: usize, direction: Direction },
    Fill { bytes: usize },
    Launch(KernelRun),
    GraphLaunch,
    Synchronize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToDevice,
    ToHost,
    OnDevice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelRun {
    pub kernel: String,
    pub blocks: usize,
    /// Of one block.
    pub threads: usize,
    /// Of one block, static and dynamic.
    pub shared_bytes: usize,
    /// Summed over threads, as if there were no cache.
    pub global_bytes_read: usize,
    /// Written straight to pinned host memory, so they come back without a copy.
    pub host_bytes_written: usize,
    pub traffic: Option<Traffic>,
}

/// How well a launch's accesses suit the memory system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// Loads from global memory, for each size of allocation that they read.
    pub loads: Vec<Loads>,
    /// Accesses to shared memory, one for each warp that executes one.
    pub shared_accesses: usize,
    /// The extra turns that they took because lanes wanted different words of one bank.
    pub bank_conflicts: usize,
}

/// Summed over warps. What several lanes ask for in one instruction counts once, as a card fetches it once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loads {
    pub allocation_bytes: usize,
    pub bytes: usize,
    /// Those of `bytes` that came 16 to a lane.
    pub wide_bytes: usize,
    /// The 32-byte sectors that hold them. Coalesced loads use every byte of each.
    pub sectors: usize,
}

impl Event {
    pub(crate) fn record(&self) {
        static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
            let file = File::options().create(true).append(true).open(SETTINGS.log.as_ref()?);
            Some(file.expect("the emulator's log can be opened"))
        });
        if let Some(mut log) = LOG.as_ref() {
            let line = serde_json::to_string(self).expect("an event is plain data") + "\n";
            log.write_all(line.as_bytes()).expect("the emulator's log can be written");
        }
    }
}
