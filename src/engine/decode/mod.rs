//! The ways to answer. Each is a small state machine that asks for steps and never sees a batch or a device.

mod exact;
mod fitted;
mod followed;
mod free;
mod greedy;
mod guided;
mod tree;
mod writing;

use std::sync::Arc;

pub use exact::{AnswerTree, Exact, MAX_TREE_ROWS};
pub use fitted::Fitted;
pub use writing::{Guide, Sampling, Writing};

use super::{Mask, Request, Step};
use crate::backend::{Fault, Logprobs, Pick};
use crate::constraint::{Edge, NodeId, Trie};
use free::Free;
use greedy::Greedy;
use guided::Guided;

pub trait Decoder: Send {
    /// Called first, with the positions that the context has left after the prompt. Returns the most cache entries
    /// that the answer will take, or, if it cannot fit, the positions that it needs.
    fn reserve(&mut self, room: usize) -> Result<usize, usize>;

    /// Takes the picks for its last step (none at first), writes on, and says what comes next. A step of up to
    /// `spare_rows` rows costs about as much as a step of one.
    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, spare_rows: usize) -> Result<Next, Fault>;
}

pub enum Next {
    Step(Step),
    Done(Finish),
    /// The answer goes on from another prompt.
    Follow(Request),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    #[default]
    Stop,
    /// Cut off at the token limit.
    Length,
    /// Nothing in the ticket fits a field that must come from it, so nothing was written.
    Ungrounded(String),
    /// Its grammar passed a limit of work.
    TooComplex(String),
    Error(String),
}

impl Finish {
    /// Why there is no answer, whole or cut off.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Stop | Self::Length => None,
            Self::Ungrounded(cause) | Self::TooComplex(cause) | Self::Error(cause) => Some(cause),
        }
    }
}

/// An answer that ends before its first step.
impl Decoder for Finish {
    fn reserve(&mut self, _: usize) -> Result<usize, usize> {
        Ok(0)
    }

    fn advance(&mut self, _: &[Pick], _: &mut Answer, _: usize) -> Result<Next, Fault> {
        Ok(Next::Done(self.clone()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// Without the end-of-sequence token.
    pub tokens: Vec<u32>,
    pub finish: Finish,
    /// The passes that it had rows in.
    pub passes: usize,
    /// One for each token, if [`Writing::logprobs`] asks for them.
    pub logprobs: Vec<Logprobs>,
    /// The tokens of its prompt that had been computed before it came.
    pub cached: usize,
    /// Under a trie or a grammar: each choice that was made.
    pub forks: Vec<Fork>,
    /// From [`Exact`]: the probability of each of [`AnswerTree::answers`].
    pub answer_probabilities: Vec<f64>,
    /// From [`Fitted`]: for each field, the row of the head that was picked, and the allowed rows' scores.
    pub values: Vec<(u32, Vec<f32>)>,
    /// From [`Fitted`] with no questions: its line of features.
    pub features: Vec<f32>,
}

impl Answer {
    /// The forks at which the model wanted a token that the mask forbade, if [`Fork::unmasked`] was asked for.
    pub fn changed_choices(&self) -> usize {
        self.forks.iter().filter(|fork| fork.unmasked.is_some_and(|wanted| wanted != self.tokens[fork.at])).count()
    }
}

/// A place where the mask allowed more than one token.
#[derive(Clone, Debug)]
pub struct Fork {
    /// The index of the chosen token in [`Answer::tokens`].
    pub at: usize,
    /// Each allowed token with its masked softmax, if scores were asked for. Under a grammar, only those that
    /// [`Writing::logprobs`] lists.
    pub allowed: Vec<(u32, f64)>,
    /// What the model would have written with no mask, if that was asked for.
    pub unmasked: Option<u32>,
}

/// What happens where a constraint leaves one way on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForcedTokens {
    /// They join the next pass as ordinary rows.
    TakeNoStep,
    /// Each is picked in a step of its own, as in a general engine.
    TakeSteps,
}

/// A trie whose masks are on the device.
pub struct Constraint {
    pub trie: Arc<Trie>,
    pub(super) forced: ForcedTokens,
    pub(super) masks: Vec<Arc<Mask>>,
}

impl Constraint {
    /// The one way on from `node`, if that takes no step.
    fn skipped_edge(&self, node: NodeId) -> Option<&Edge> {
        match self.trie.edges(node) {
            [only] if self.forced == ForcedTokens::TakeNoStep => Some(only),
            _ => None,
        }
    }

    fn mask(&self, node: NodeId) -> Mask {
        *self.masks[self.trie.mask_at(node).expect("a node with edges has a mask")]
    }
}

pub fn softmax(scores: &[f32]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights: Vec<f64> = scores.iter().map(|score| f64::from(score - highest).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

/// For an answer of known greatest length: `Ok(entries)` if it fits in `room` positions.
fn reserve_whole(longest: usize, room: usize, entries: usize) -> Result<usize, usize> {
    if longest <= room { Ok(entries) } else { Err(longest) }
}
