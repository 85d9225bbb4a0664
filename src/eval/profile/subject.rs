//! What is profiled: a model, the tokens so far, and the fork that the next step decides.

use anyhow::{Context, Result, ensure};
use sysinfo::System;

use super::kernels::weight_bytes;
use crate::backend::{Bitmask, Device};
use crate::constraint::Trie;
use crate::engine::Engine;
use crate::model::{Checkpoint, Config, RandomWeights};
use crate::task::{BUILT_IN, Task};

const TICKET: &str = "My P02 will not start since the update, and I need it for a meeting tomorrow. Can you help?";

/// With no tokenizer, these stand for the built-in task's prompt with a short ticket, and for its first fork.
const RANDOM_CONTEXT_TOKENS: usize = 165;
const RANDOM_FORK_TOKENS: usize = 4;

/// Beside the weights: what is read to cool the caches, the activations and the cache.
const WORKING_BYTES: usize = 768 << 20;

pub struct Subject {
    pub(super) name: String,
    pub(super) config: Config,
    /// The step computes the last of these.
    pub(super) context: Vec<u32>,
    pub(super) fork: Bitmask,
    checkpoint: Option<Checkpoint>,
}

impl Subject {
    /// A published model's shape, with seeded random weights, tokens and mask.
    pub fn of_shape(name: &str) -> Result<Self> {
        let config = Config::shape(name)?;
        let ids = shuffled_ids(config.vocabulary);
        let fork = Bitmask::new(config.vocabulary, ids.iter().rev().take(RANDOM_FORK_TOKENS).copied());
        Ok(Self { name: name.into(), config, context: ids[..RANDOM_CONTEXT_TOKENS].into(), fork, checkpoint: None })
    }

    /// The first fork of the built-in task's answer to a short ticket.
    pub fn of_checkpoint(checkpoint: Checkpoint) -> Result<Self> {
        let (task, Checkpoint { name, config, tokenizer, chat, .. }) = (Task::load(BUILT_IN)?, &checkpoint);
        let trie = Trie::build(&task.fields, tokenizer, config.vocabulary)?;
        let frame = chat.frame(tokenizer, Some(&task.prompt))?;
        let (mut context, mut node) = ([frame.prefix(), &frame.rest(TICKET)?.tokens].concat(), trie.root());
        while let [forced] = trie.edges(node) {
            context.push(forced.token);
            node = forced.to;
        }
        let fork = trie.fork_masks()[trie.mask_at(node).context("the built-in task has no fork")?].clone();
        Ok(Self { name: name.clone(), config: config.clone(), context, fork, checkpoint: Some(checkpoint) })
    }

    pub(super) fn has_random_weights(&self) -> bool {
        self.checkpoint.is_none()
    }

    pub(super) fn load(&self, device: Device, context: Option<usize>) -> Result<Engine> {
        // A card refuses an allocation that is too large, but the host would swap or end the process.
        if let Device::Cpu(_) = device {
            self.check_host_memory()?;
        }
        match &self.checkpoint {
            Some(checkpoint) => Engine::load(device, checkpoint, context),
            None => Engine::new(device, &self.config, &RandomWeights::new(1), &self.every_id(), context),
        }
    }

    pub(super) fn every_id(&self) -> Bitmask {
        Bitmask::new(self.config.vocabulary, 0..self.config.vocabulary as u32)
    }

    fn check_host_memory(&self) -> Result<()> {
        let mut system = System::new();
        system.refresh_memory();
        let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
        let [needed, available] =
            [(weight_bytes(&self.config) + WORKING_BYTES) as f64, system.available_memory().min(container) as f64]
                .map(|bytes| bytes / 1e9);
        ensure!(
            needed <= available,
            "{} needs {needed:.1} GB of memory, but {available:.1} GB are available; free some, or choose a smaller \
             --shape or --model",
            self.name
        );
        Ok(())
    }
}

/// Every id once, in an order that is the same on every run.
pub(super) fn shuffled_ids(vocabulary: usize) -> Vec<u32> {
    let mut ids: Vec<u32> = (0..vocabulary as u32).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
}
