//! Requests in, tokens out: the cache, the ways to decode, and the scheduler that shares passes among them.

mod cache;
mod capacity;
pub mod decode;
mod late_masks;
mod masks;
mod memory;
mod pass;
mod prefixes;
mod runner;
mod scheduler;
mod step;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use cache::Sequence;
pub use capacity::Capacity;
pub use late_masks::LateMask;
pub use pass::{Pass, Work};
pub use runner::{Program, Runner};
pub use scheduler::{Request, Scheduler};
pub use step::{Mask, Question, Step, TreeRow};

use crate::backend::{Batch, Bitmask, Description, Device, Pick};
use crate::constraint::Trie;
use crate::model::{Checkpoint, Config, ProbePlan, Weights};
use cache::PagePool;
use decode::{Constraint, ForcedTokens};
use masks::Masks;

const CACHE_FULL: &str = "the key/value cache is full of other prompts; drop some, or raise --context";

/// A model on a device, with its cache and masks. It knows token ids, and nothing of text.
pub struct Engine {
    runner: Box<dyn Runner>,
    capacity: Capacity,
    pool: PagePool,
    /// The free lines of features, which are handed out as pages are.
    lines: PagePool,
    masks: Masks,
    any_token: Mask,
}

impl Engine {
    /// Puts a checkpoint on a device. The context is the model's own unless it is given or too large for the cache.
    pub fn load(device: Device, checkpoint: &Checkpoint, context: Option<usize>) -> Result<Self> {
        let Checkpoint { config, tokenizer, weights, .. } = checkpoint;
        let tokens = (0..config.vocabulary as u32).filter(|&id| tokenizer.bytes(id).is_some());
        Self::new(device, config, weights.as_ref(), &Bitmask::new(config.vocabulary, tokens), context)
    }

    /// `tokens` are the ids that stand for text: the head's other rows are padding, and are never picked.
    pub fn new(
        device: Device,
        config: &Config,
        weights: &dyn Weights,
        tokens: &Bitmask,
        context: Option<usize>,
    ) -> Result<Self> {
        let capacity = Capacity::new(&device, config, weights, context)?;
        let mut runner = runner::load(device, config, weights, &capacity)?;
        let mut masks = Masks::default();
        let any_token = masks.keep(runner.as_mut(), tokens)?;
        let (pool, lines) = (PagePool::new(capacity.pages), PagePool::new(capacity.limits.spans));
        Ok(Self { runner, capacity, pool, lines, masks, any_token })
    }

    pub fn describe(&self) -> Description {
        self.runner.describe()
    }

    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// For launching a [`Pass`] in ways that the engine itself does not, as a profile does.
    pub fn runner(&mut self) -> &mut dyn Runner {
        self.runner.as_mut()
    }

    /// The mask of unconstrained decoding.
    pub fn any_token(&self) -> Mask {
        self.any_token
    }

    /// Puts a mask on the device for good, unless an equal one is there.
    pub fn mask(&mut self, bits: &Bitmask) -> Result<Mask> {
        self.masks.keep(self.runner.as_mut(), bits)
    }

    /// Puts a trie's masks on the device for as long as the constraint lives, and frees those of dropped constraints.
    pub fn constraint(&mut self, trie: Arc<Trie>, forced: ForcedTokens) -> Result<Arc<Constraint>> {
        let needed = match forced {
            ForcedTokens::TakeNoStep => trie.fork_masks(),
            ForcedTokens::TakeSteps => trie.masks(),
        };
        let runner = self.runner.as_mut();
        let masks = needed.iter().map(|bits| self.masks.lend(runner, bits)).collect::<Result<_>>();
        self.masks.remove_unused(runner);
        Ok(Arc::new(Constraint { trie, forced, masks: masks? }))
    }

    /// How many masks are on the device.
    pub fn stored_masks(&self) -> usize {
        self.masks.len()
    }

    /// Sets what steps with taps compute from now on.
    pub fn set_probe(&mut self, plan: &ProbePlan) -> Result<()> {
        // A ticket's fields are all read in one pass, and a pass must have room for their scores.
        let (fields, limits) = (plan.shape.fields, &self.capacity.limits);
        let scores = plan.head.as_ref().map_or(0, |head| head.rows) + fields;
        ensure!(
            fields <= limits.reads && scores <= limits.scores,
            "a fitted head can have {} fields and about {} values; split the schema",
            limits.reads,
            limits.scores
        );
        self.runner.set_probe(plan, limits)
    }

    /// Computes the tokens that many requests start with.
    pub fn prefill(&mut self, tokens: &[u32]) -> Result<Sequence> {
        Ok(self.compute(&Sequence::default(), Step::chain(tokens))?.0)
    }

    /// The head's every score after each of `tokens`.
    pub fn logits(&mut self, tokens: &[u32]) -> Result<Vec<Vec<f32>>> {
        let width = self.capacity.limits.vocabulary;
        let whole_head = self.mask(&Bitmask::new(width, 0..width as u32))?;
        let questions = (0..tokens.len()).map(|index| Question::new(index + 1, whole_head, true)).collect();
        let (_, picks) = self.compute(&Sequence::default(), Step { questions, ..Step::chain(tokens) })?;
        Ok(picks.into_iter().map(|pick| pick.scores).collect())
    }

    /// Takes one step after `prefix`, alone, in as many passes as it needs.
    pub fn compute(&mut self, prefix: &Sequence, step: Step) -> Result<(Sequence, Vec<Pick>)> {
        let mut work = self.begin(prefix, step)?;
        let mut picks = Vec::new();
        while work.rows_left() > 0 {
            let mut pass = Pass::new(self.capacity.limits);
            pass.add(&mut work).expect("an empty pass has room for a row");
            picks.extend(self.run(&pass)?);
        }
        Ok((work.into_sequence(), picks))
    }

    /// Takes the pages for one step after `prefix`.
    pub fn begin(&self, prefix: &Sequence, step: Step) -> Result<Work> {
        let (length, context) = (prefix.entries() + step.chain.len() + step.tree_depth(), self.capacity.context);
        ensure!(
            length <= context,
            "the prompt has {length} tokens, but the context holds {context}; shorten it, or raise --context if the \
             model allows"
        );
        Ok(Work::new(self.pool.fork(prefix, step.rows()).context(CACHE_FULL)?, step))
    }

    fn run(&mut self, pass: &Pass) -> Result<Vec<Pick>> {
        let mut run = |batch: &Batch, program: Program| self.runner.run(batch, program, program.replayed(false));
        if pass.late_masks.is_empty() {
            return Ok(run(pass.batch(), pass.program())?.picks);
        }
        let layers = || run(pass.batch(), Program::AllButHead);
        let (masks, layers) = late_masks::compute_during(&pass.late_masks, self.capacity.limits.vocabulary, layers);
        layers?;
        Ok(run(&pass.batch_with(masks), Program::HeadAlone)?.picks)
    }
}
