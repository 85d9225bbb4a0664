//! The ways to answer a ticket, and the decoder behind each.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::fitted::Installed;
use super::probabilities::{Marginals, seen_on_path};
use super::{Prepared, Task, Writer};
use crate::constraint::Compiled;
use crate::engine::decode::{Answer, AnswerTree, Exact, ForcedTokens, Writing};
use crate::engine::{Engine, Request};
use crate::records::ResultRow;

/// So that an answer more likely wrong than right is never accepted.
const DEFAULT_REVIEW_BELOW: f64 = 0.5;

/// A grammar may allow the whole vocabulary, so a trace of its forks keeps only the likeliest tokens.
const LISTED_AT_A_FORK: usize = 10;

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
    /// One pass, in which a head fitted on labelled tickets picks each value that has a list
    Fitted,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub decode: Decode,
    /// Counts forced tokens, but not end-of-sequence. In place of the task's limit.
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
    Fitted {
        head: Arc<Installed>,
        max_tokens: Option<usize>,
    },
    /// The head picks the finite fields, and the others are written around them.
    Mixed {
        head: Arc<Installed>,
        writer: Writer,
    },
}

impl Method {
    pub fn new(engine: &mut Engine, prepared: &Prepared, options: &Options) -> Result<Self> {
        let &Options { decode, max_tokens, probabilities, unmasked_choices, .. } = options;
        let forced = if decode == Decode::Stepwise { ForcedTokens::TakeSteps } else { ForcedTokens::TakeNoStep };
        let Prepared { task, tokenizer, compiled, .. } = prepared;
        let max_tokens = max_tokens.or(task.max_tokens);
        let trie = if let Compiled::Trie(trie) = compiled { Some(trie) } else { None };
        let mut writer = |constraint, writing| Writer::new(engine, tokenizer, constraint, forced, writing);
        let limited = Writing { max_tokens, ..Writing::default() };
        Ok(match decode {
            Decode::Free => {
                // Room for the longest answer spread over lines, with a sentence around it.
                let max_tokens = max_tokens.or(trie.map(|trie| 2 * trie.longest() + 32));
                Self::Written(writer(None, Writing { max_tokens, ..limited })?)
            }
            Decode::Greedy | Decode::Stepwise => {
                ensure!(
                    !probabilities || trie.is_some(),
                    "--probabilities needs a finite schema; leave it out, or fit a head for the enum fields' own"
                );
                let logprobs = (unmasked_choices && trie.is_none()).then_some(LISTED_AT_A_FORK);
                let writing = Writing { with_scores: probabilities, unmasked_choices, logprobs, ..limited };
                Self::Written(writer(Some(compiled), writing)?)
            }
            Decode::Exact => {
                let trie =
                    trie.context("--decode exact scores every answer, so it needs a finite schema; use greedy")?;
                let tree = Arc::new(AnswerTree::new(&*engine.constraint(trie.clone(), forced)?)?);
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
                match trie {
                    Some(_) => Self::Fitted { head, max_tokens },
                    None => Self::Mixed { head, writer: writer(Some(compiled), limited)? },
                }
            }
        })
    }

    /// The model reads `text`. Grounded values come from the whole `ticket`, of which that may be a shortened form.
    pub fn request(&self, prepared: &Prepared, text: &str, ticket: &str) -> Result<Request> {
        let (prefix, prompt) = (prepared.instructions.clone(), || prepared.frame.rest(text).map(|rest| rest.tokens));
        match self {
            Self::Written(writer) => Ok(Request { prefix, prompt: prompt()?, decoder: writer.decoder(ticket, &[]) }),
            Self::Exact(decoder, _) => Ok(Request { prefix, prompt: prompt()?, decoder: Box::new(decoder.clone()) }),
            Self::Fitted { head, .. } => head.request(prepared, text),
            Self::Mixed { head, writer } => {
                // A head's pass stops short of the last layers, so writing starts from the prompt again.
                let (first, prompt) = (head.request(prepared, text)?, prompt()?);
                let (head, writer, ticket) = (head.clone(), writer.clone(), ticket.to_owned());
                Ok(first.followed_by(move |answer| match head.values(answer) {
                    Ok(values) => Request { prefix, prompt, decoder: writer.decoder(&ticket, &values) },
                    Err(fault) => Request { prefix, prompt, decoder: Box::new(fault) },
                }))
            }
        }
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
            Self::Fitted { head, .. } | Self::Mixed { head, .. } => head.add_probabilities(prepared, answer, row),
            Self::Written(_) => {}
        }
    }
}
