//! What is profiled: a model, the tokens so far, and the fork that the next step decides.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::backend::{Bitmask, Device};
use crate::constraint::Trie;
use crate::engine::Engine;
use crate::model::{Checkpoint, Config, RandomWeights, Recipe, Weights};
use crate::task::{BUILT_IN, Task};

const TICKET: &str = "My P02 will not start since the update, and I need it for a meeting tomorrow. Can you help?";

/// With no tokenizer, these stand for the built-in task's prompt with a short ticket, and for its first fork.
const RANDOM_CONTEXT_TOKENS: usize = 165;
const RANDOM_FORK_TOKENS: usize = 4;

pub struct Subject {
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) weights: Arc<dyn Weights>,
    /// The step computes the last of these.
    pub(super) context: Vec<u32>,
    pub(super) fork: Bitmask,
    checkpoint: Option<Checkpoint>,
}

impl Subject {
    /// A published model's shape, with seeded random weights, tokens and mask. Without a recipe the weights are bf16.
    pub fn of_shape(shape: &str, recipe: Option<Recipe>) -> Result<Self> {
        let config = Config::shape(shape)?;
        let (name, weights) = match recipe {
            Some(recipe) => (format!("{shape}:{recipe}"), RandomWeights::new(1).quantised(recipe, &config)),
            None => (shape.into(), RandomWeights::new(1)),
        };
        let ids = shuffled_ids(config.vocabulary);
        let fork = Bitmask::new(config.vocabulary, ids.iter().rev().take(RANDOM_FORK_TOKENS).copied());
        let context = ids[..RANDOM_CONTEXT_TOKENS].into();
        Ok(Self { name, config, weights: Arc::new(weights), context, fork, checkpoint: None })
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
        Ok(Self {
            name: name.clone(),
            config: config.clone(),
            weights: checkpoint.weights.clone(),
            context,
            fork,
            checkpoint: Some(checkpoint),
        })
    }

    pub(super) fn has_random_weights(&self) -> bool {
        self.checkpoint.is_none()
    }

    pub(super) fn load(&self, device: Device, context: Option<usize>) -> Result<Engine> {
        match &self.checkpoint {
            Some(checkpoint) => Engine::load(device, checkpoint, context),
            None => Engine::new(device, &self.config, self.weights.as_ref(), &self.every_id(), context),
        }
    }

    pub(super) fn every_id(&self) -> Bitmask {
        Bitmask::new(self.config.vocabulary, 0..self.config.vocabulary as u32)
    }
}

/// Every id once, in an order that is the same on every run.
pub(super) fn shuffled_ids(vocabulary: usize) -> Vec<u32> {
    let mut ids: Vec<u32> = (0..vocabulary as u32).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
}
