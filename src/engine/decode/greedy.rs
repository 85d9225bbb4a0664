//! `greedy`: a pick among the trie's allowed tokens, fork by fork.
//!
//! A pass with few rows is bound by reading the weights, so more rows come almost free. They are spent on the branches
//! ahead: where the model then takes one of them, the pick at its next fork is already there, and a pass is saved.

use std::sync::Arc;

use super::tree::{Tree, TreeLimits};
use super::{Answer, Constraint, Decoder, Finish, ForcedTokens, Fork, Next, Writing, reserve_whole, softmax};
use crate::backend::{Fault, Pick};
use crate::constraint::NodeId;
use crate::engine::{Mask, Step};

/// Keeps a fork with thousands of edges from being walked at every step.
const MOST_ANSWERS_AHEAD: usize = 64;

pub(super) struct Greedy {
    constraint: Arc<Constraint>,
    any_token: Mask,
    writing: Writing,
    node: NodeId,
    /// For each fork that the last step asked about, the tokens that lead there from the end of its chain.
    asked: Vec<Vec<u32>>,
}

impl Greedy {
    pub fn new(constraint: Arc<Constraint>, any_token: Mask, writing: Writing) -> Self {
        Self { node: constraint.trie.root(), constraint, any_token, writing, asked: Vec::new() }
    }

    /// Takes the pick for the current node, and records it if that is a fork.
    fn choose(&self, picks: &[Pick], question: usize, answer: &mut Answer) -> Result<u32, Fault> {
        let (pick, edges) = (&picks[question], self.constraint.trie.edges(self.node));
        let token = pick.id?;
        if edges.len() > 1 {
            answer.forks.push(Fork {
                at: answer.tokens.len(),
                allowed: edges.iter().map(|edge| edge.token).zip(softmax(&pick.scores)).collect(),
                unmasked: picks.get(self.asked.len()).and_then(|unmasked| unmasked.id.ok()),
            });
        }
        Ok(token)
    }

    /// Computes the `new` tokens, which end the `written` ones. Asks about the current node, and about the forks ahead
    /// that `spare_rows` reach.
    fn step(&mut self, new: &[u32], written: usize, spare_rows: usize) -> Step {
        let Writing { with_scores, unmasked_choices, max_tokens, .. } = self.writing;
        let looks_ahead = self.constraint.forced == ForcedTokens::TakeNoStep && !unmasked_choices;
        // Under a token limit, the context need not have room for the branches ahead.
        let rows = if looks_ahead && max_tokens.is_none() { spare_rows.saturating_sub(new.len()) } else { 0 };
        let limits = TreeLimits { rows, answers: MOST_ANSWERS_AHEAD };
        let Tree { mut step, forks, .. } =
            Tree::grow(Step::chain(new), &self.constraint, self.node, limits, with_scores);
        for (question, way) in step.questions.iter_mut().zip(&forks) {
            question.draw = self.writing.draw(written + way.len());
        }
        self.asked = forks;
        if unmasked_choices {
            step.ask(self.any_token, false);
        }
        step
    }
}

impl Decoder for Greedy {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        let longest = self.constraint.trie.longest().min(self.writing.max_tokens.unwrap_or(usize::MAX));
        reserve_whole(longest, room, longest)
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, spare_rows: usize) -> Result<Next, Fault> {
        let computed = answer.tokens.len();
        loop {
            // Only end-of-sequence can follow a complete answer, so that takes no step either.
            if self.constraint.trie.edges(self.node).is_empty() {
                return Ok(Next::Done(Finish::Stop));
            }
            if self.writing.is_at_limit(answer) {
                return Ok(Next::Done(Finish::Length));
            }
            let new = &answer.tokens[computed..];
            let question = self.asked.iter().position(|way| way == new);
            let (token, pick) = match (self.constraint.skipped_edge(self.node), question) {
                (Some(forced), _) => (forced.token, None),
                (None, Some(question)) => (self.choose(picks, question, answer)?, Some(&picks[question])),
                (None, None) => return Ok(Next::Step(self.step(new, answer.tokens.len(), spare_rows))),
            };
            self.node = self.constraint.trie.next(self.node, token).expect("a mask allows only its node's edges");
            self.writing.write(answer, token, pick);
        }
    }
}
