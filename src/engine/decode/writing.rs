//! How a decoder that writes token by token chooses, and what it records on the way.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Answer, Constraint, Decoder, ForcedTokens, Free, Greedy, Guided};
use crate::backend::{Draw, Logprobs, MAX_LISTED, Pick};
use crate::constraint::Cursor;
use crate::engine::{Engine, Mask};
use crate::model::Tokenizer;

/// At a higher temperature, tokens of different scores would get one weight.
const HOTTEST: f32 = 100.0;

/// A lower temperature counts as 0, since scores are divided by it.
const COLDEST: f32 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// 0 takes the best token.
    pub temperature: f32,
    /// Keeps the fewest tokens that hold this share of the probability that top-k leaves.
    pub top_p: f32,
    /// Keeps this many tokens; 0 keeps all.
    pub top_k: u32,
    pub seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_p: 1.0, top_k: 0, seed: 0 }
    }
}

impl Sampling {
    pub fn check(&self) -> Result<()> {
        let Self { temperature, top_p, .. } = *self;
        ensure!((0.0..=HOTTEST).contains(&temperature), "the temperature is {temperature}; give 0 to {HOTTEST}");
        ensure!((0.0..=1.0).contains(&top_p), "top-p is {top_p}; give 0 to 1");
        Ok(())
    }

    fn is_greedy(&self) -> bool {
        self.temperature < COLDEST || self.top_k == 1 || self.top_p == 0.0
    }

    /// The number for the answer's token `at`. It depends on nothing else, so neither do texts on batches or on looking
    /// ahead. This is SplitMix64, entered where the mixed seed says.
    fn random(&self, at: usize) -> u32 {
        let mix = |bits: u64| {
            let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ bits >> 31
        };
        (mix(mix(self.seed).wrapping_add((at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))) >> 32) as u32
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Writing {
    /// Counts forced tokens, but not end-of-sequence. With none, the context is the limit.
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    /// Fills [`Answer::logprobs`], each with this many of the likeliest tokens: up to [`MAX_LISTED`].
    pub logprobs: Option<usize>,
    /// Under a trie, fills [`Fork::allowed`](super::Fork::allowed).
    pub with_scores: bool,
    /// Fills [`Fork::unmasked`](super::Fork::unmasked), by a second pick.
    pub unmasked_choices: bool,
}

impl Writing {
    /// What to ask beyond the argmax about the answer's token `at`.
    pub(super) fn draw(&self, at: usize) -> Option<Draw> {
        let (sampling, listed) = (self.sampling, self.logprobs.map(|listed| listed.min(MAX_LISTED)));
        let temperature = if sampling.is_greedy() { 0.0 } else { sampling.temperature };
        let draw =
            Draw { temperature, top_k: sampling.top_k, top_p: sampling.top_p, random: sampling.random(at), listed };
        (temperature > 0.0 || listed.is_some()).then_some(draw)
    }

    /// Adds a token that `pick` chose or, with none, that was forced.
    pub(super) fn write(&self, answer: &mut Answer, token: u32, pick: Option<&Pick>) {
        answer.tokens.push(token);
        if let Some(listed) = self.logprobs {
            let certain = || Logprobs { chosen: 0.0, top: vec![(token, 0.0); listed.min(1)] };
            answer.logprobs.push(pick.and_then(|pick| pick.logprobs.clone()).unwrap_or_else(certain));
        }
    }

    /// For an answer of no known length: lowers the limit to the `room` that the context has.
    pub(super) fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        let most = *self.max_tokens.insert(self.max_tokens.map_or(room, |most| most.min(room)));
        if room == 0 { Err(1) } else { Ok(most) }
    }

    pub(super) fn is_at_limit(&self, answer: &Answer) -> bool {
        Some(answer.tokens.len()) == self.max_tokens
    }
}

/// What says which tokens may come next.
#[derive(Clone)]
pub enum Guide {
    Free,
    Trie(Arc<Constraint>),
    Grammar(Cursor),
    /// With a step for forced tokens too.
    GrammarStepwise(Cursor),
}

impl Engine {
    pub fn decoder(&self, tokenizer: &Arc<Tokenizer>, guide: Guide, writing: Writing) -> Box<dyn Decoder> {
        guide.decoder(self.any_token(), tokenizer, writing)
    }
}

impl Guide {
    /// [`Engine::decoder`], for a caller whose engine is lent to a scheduler.
    pub fn decoder(self, any_token: Mask, tokenizer: &Arc<Tokenizer>, writing: Writing) -> Box<dyn Decoder> {
        let guided = |cursor, forced| Box::new(Guided::new(cursor, forced, any_token, tokenizer.clone(), writing));
        match self {
            Self::Free => Box::new(Free { any_token, tokenizer: tokenizer.clone(), writing }),
            Self::Trie(constraint) => Box::new(Greedy::new(constraint, any_token, writing)),
            Self::Grammar(cursor) => guided(cursor, ForcedTokens::TakeNoStep),
            Self::GrammarStepwise(cursor) => guided(cursor, ForcedTokens::TakeSteps),
        }
    }
}
