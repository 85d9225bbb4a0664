//! The rows of a fitted pass: the ticket's message, then a tree with a branch for its topic and one for each field.

use std::cmp::Reverse;

use anyhow::Result;

use super::message::message_of;
use crate::backend::{SHARED_BLOCKS, Scoring, Tap};
use crate::constraint::{Field, answer_text};
use crate::engine::decode::Fitted;
use crate::engine::{Mask, Question, Request, Step, TreeRow};
use crate::model::Tokenizer;
use crate::task::Prepared;

pub const TEXT_BLOCK: usize = 0;
const TOPIC_BLOCK: usize = 1;

/// The state after these words has to sum the ticket up, whatever the fields are.
const TOPIC: &str = "The customer needs help with";

const MOST_FORKS: usize = 3;

/// The place in a message at which a token counts half as much as the first: people say what they want early.
const HALF_WEIGHT_AT: f32 = 64.0;

#[derive(Default)]
pub struct Branches {
    tree: Vec<TreeRow>,
    /// One for each row of the tree.
    taps: Vec<Tap>,
}

/// An opening of the reply, with a tap for each token.
type Branch = Vec<(u32, Tap)>;

impl Branches {
    pub fn new(prepared: &Prepared) -> Result<Self> {
        let topic = prepared.tokenizer.encode(TOPIC)?;
        let mut branches = vec![tapped(&topic, &[topic.len()], TOPIC_BLOCK)];
        for (index, field) in prepared.task.fields.iter().enumerate() {
            branches.push(field_branch(field, &prepared.tokenizer, SHARED_BLOCKS + index)?);
        }
        branches.sort_by_cached_key(|branch| branch.iter().map(|(token, _)| *token).collect::<Vec<_>>());
        let mut tree = Self::default();
        tree.grow(&branches, 0);
        Ok(tree)
    }

    /// Adds sorted branches from `depth` on. Those that start alike, as with `{"`, share their rows.
    fn grow(&mut self, branches: &[Branch], depth: usize) {
        for alike in branches.chunk_by(|one, other| one.get(depth).is_some() && one.get(depth) == other.get(depth)) {
            let Some(&(token, tap)) = alike[0].get(depth) else { continue };
            let row = self.tree.len();
            self.tree.push(TreeRow { token, depth, subtree_end: 0 });
            self.taps.push(tap);
            self.grow(alike, depth + 1);
            self.tree[row].subtree_end = self.tree.len();
        }
    }

    /// A request for each field's value, by its mask; with no masks, for the ticket's features.
    pub fn request(&self, prepared: &Prepared, text: &str, masks: &[Mask]) -> Result<Request> {
        let rest = prepared.frame.rest(&message_of(text))?;
        let weights: Vec<f32> =
            (0..rest.text.len()).map(|at| 1.0 / (1.0 + (at as f32 / HALF_WEIGHT_AT).powi(2))).collect();
        let total: f32 = weights.iter().sum();
        let mut taps = vec![Tap::NONE; rest.tokens.len()];
        for (tap, weight) in taps[rest.text].iter_mut().zip(weights) {
            *tap = Tap { block: TEXT_BLOCK as u32, weight: weight / total };
        }
        taps.extend(&self.taps);

        let ask = |&mask| Question { scoring: Scoring::AllowedRows, ..Question::new(self.tree.len(), mask, true) };
        let step =
            Step { tree: self.tree.clone(), questions: masks.iter().map(ask).collect(), taps, ..Step::default() };
        let (prefix, decoder) = (prepared.instructions.clone(), Box::new(Fitted::new(step)));
        Ok(Request { prefix, prompt: rest.tokens, decoder })
    }
}

/// Opens the answer with this field, as far as the fork where its values part. Where most of them go on together,
/// as P01, P02 and P03 do beside `unknown`, it follows them to their own fork.
fn field_branch(field: &Field, tokenizer: &Tokenizer, block: usize) -> Result<Branch> {
    let spell = |value| tokenizer.encode(&answer_text(std::slice::from_ref(field), &[value]));
    let mut answers = (0..field.values.len()).map(spell).collect::<Result<Vec<_>>>()?;
    answers.sort();
    let (mut together, mut forks) = (answers.as_slice(), Vec::new());
    loop {
        let (first, last) = (&together[0], &together[together.len() - 1]);
        let fork = first.iter().zip(last).take_while(|(one, other)| one == other).count();
        forks.push(fork.max(1));
        let ways = together.chunk_by(|one, other| one.get(fork) == other.get(fork));
        together = ways.min_by_key(|way| Reverse(way.len())).expect("a field has a value");
        if forks.len() == MOST_FORKS || together.len() < 2 || 2 * together.len() < answers.len() {
            return Ok(tapped(first, &forks, block));
        }
    }
}

/// `tokens` as far as the last of `ends`, tapped where each of those prefixes ends.
fn tapped(tokens: &[u32], ends: &[usize], block: usize) -> Branch {
    let tap = |end| if ends.contains(&end) { Tap { block: block as u32, weight: 1.0 } } else { Tap::NONE };
    (1..=ends[ends.len() - 1]).map(|end| (tokens[end - 1], tap(end))).collect()
}
