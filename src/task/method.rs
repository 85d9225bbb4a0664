//! The ways to answer a ticket, and the decoder behind each.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::fitted::Installed;
use super::probabilities::{Marginals, seen_on_path};
use super::{Prepared, Task};
use crate::engine::decode::{Answer, AnswerTree, Constraint, Decoder, Exact, ForcedTokens, Guide, Writing};
use crate::engine::{Engine, Mask, Request};
use crate::records::ResultRow;

/// So that an answer more likely wrong than right is never accepted.
const DEFAULT_REVIEW_BELOW: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Decode {
    /// The argmax over the whole vocabulary, which may write anything
    Free,
    /// `greedy` with a step for every token, forced or not, as a general engine takes
    Stepwise,
    /// The argmax among the allowed tokens, fork by fork
    #[default]
    Greedy,
    /// The most probable whole answer, with each field's probabilities
    Exact,
    /// One pass, in which a head fitted on labelled tickets picks each value
    Fitted,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub decode: Decode,
    /// Counts forced tokens, but not end-of-sequence. By default a constrained answer has no limit.
    pub max_tokens: Option<usize>,
    /// The most tickets in flight at once.
    pub batch: Option<usize>,
    /// Records the probabilities that a greedy path sees.
    pub probabilities: bool,
    /// Records what the model would have written at each fork of a greedy path with no mask.
    pub unmasked_choices: bool,
    /// Tries a free answer that is empty or off the schema once more, under the constraint.
    pub retry: bool,
    /// In place of the task's threshold.
    pub review_below: Option<f64>,
}

impl Options {
    /// Refuses options that the way to decode would ignore.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.review_below.is_none() || matches!(self.decode, Decode::Exact | Decode::Fitted),
            "--review-below needs a confidence, which this way to decode does not give; add --head, or --decode exact"
        );
        ensure!(
            !self.probabilities || self.decode != Decode::Free,
            "--probabilities needs a constraint, and --decode free has none; use --decode greedy or exact"
        );
        Ok(())
    }

    pub(super) fn review_threshold(&self, task: &Task) -> f64 {
        self.review_below.or(task.review_below).unwrap_or(DEFAULT_REVIEW_BELOW)
    }
}

/// A way to answer that is ready on the device. Each ticket gets a copy of its decoder.
pub(super) enum Method {
    Written(Writer),
    Exact(Exact, Marginals),
    Fitted { head: Arc<Installed>, max_tokens: Option<usize> },
}

/// Writes an answer token by token.
pub struct Writer {
    trie: Option<Arc<Constraint>>,
    any_token: Mask,
    writing: Writing,
}

impl Method {
    pub fn new(engine: &mut Engine, prepared: &Prepared, options: &Options) -> Result<Self> {
        let &Options { decode, max_tokens, probabilities, unmasked_choices, .. } = options;
        let forced = if decode == Decode::Stepwise { ForcedTokens::TakeSteps } else { ForcedTokens::TakeNoStep };
        let any_token = engine.any_token();
        Ok(match decode {
            Decode::Free => {
                // Room for the longest answer spread over lines, with a sentence around it.
                let max_tokens = max_tokens.or(Some(2 * prepared.trie.longest() + 32));
                Self::Written(Writer { trie: None, any_token, writing: Writing { max_tokens, ..Writing::default() } })
            }
            Decode::Greedy | Decode::Stepwise => {
                let writing =
                    Writing { max_tokens, with_scores: probabilities, unmasked_choices, ..Writing::default() };
                Self::Written(Writer {
                    trie: Some(engine.constraint(prepared.trie.clone(), forced)?),
                    any_token,
                    writing,
                })
            }
            Decode::Exact => {
                let tree = Arc::new(AnswerTree::new(&*engine.constraint(prepared.trie.clone(), forced)?)?);
                let marginals = Marginals::new(&tree, &prepared.task.fields, &prepared.tokenizer);
                Self::Exact(Exact { tree, max_tokens }, marginals)
            }
            Decode::Fitted => {
                let head = prepared.head.clone().context("there is no head, and the task lists no examples to fit")?;
                ensure!(
                    head.is_calibrated() || (options.review_below.is_none() && !probabilities),
                    "this head was fitted without labels, so it gives no probabilities and no confidence; label some \
                     tickets and fit again, or leave out --probabilities and --review-below"
                );
                Self::Fitted { head, max_tokens }
            }
        })
    }

    pub fn request(&self, prepared: &Prepared, text: &str) -> Result<Request> {
        let decoder: Box<dyn Decoder> = match self {
            Self::Written(Writer { trie, any_token, writing }) => {
                trie.clone().map_or(Guide::Free, Guide::Trie).decoder(*any_token, &prepared.tokenizer, *writing)
            }
            Self::Exact(decoder, _) => Box::new(decoder.clone()),
            Self::Fitted { head, .. } => return head.request(prepared, text),
        };
        Ok(Request { prefix: prepared.instructions.clone(), prompt: prepared.frame.rest(text)?.tokens, decoder })
    }

    /// Gives an answer its tokens, where the decoder picked values instead.
    pub fn spell(&self, prepared: &Prepared, answer: &mut Answer) {
        if let Self::Fitted { head, max_tokens } = self {
            head.spell(prepared, answer, *max_tokens);
        }
    }

    /// Adds what this method knows of a valid answer's probabilities.
    pub fn add_probabilities(&self, prepared: &Prepared, answer: &Answer, row: &mut ResultRow) {
        let Some(output) = &row.output else { return };
        let fields = &prepared.task.fields;
        match self {
            Self::Written(writer) if writer.writing.with_scores => {
                row.path_probabilities = Some(seen_on_path(fields, &prepared.tokenizer, output, answer));
            }
            Self::Exact(_, marginals) => {
                row.probabilities = Some(marginals.of(fields, &answer.answer_probabilities));
                row.confidence = answer.answer_probabilities.iter().copied().reduce(f64::max);
            }
            Self::Fitted { head, .. } => head.add_probabilities(prepared, answer, row),
            Self::Written(_) => {}
        }
    }
}
