//! `greedy`: the argmax among the trie's allowed tokens, fork by fork.

use std::sync::Arc;

use super::{Answer, Constraint, Decoder, Finish, ForcedTokens, Fork, Next, reserve_whole, softmax};
use crate::backend::{Fault, Pick};
use crate::constraint::NodeId;
use crate::engine::{Mask, Step};

#[derive(Clone, Copy, Debug, Default)]
pub struct GreedyOptions {
    pub max_tokens: Option<usize>,
    /// Fills [`Fork::allowed`].
    pub with_scores: bool,
    /// Fills [`Fork::unmasked`], by a second pick under this mask.
    pub also_unmasked: Option<Mask>,
}

#[derive(Clone)]
pub struct Greedy {
    constraint: Arc<Constraint>,
    options: GreedyOptions,
    node: NodeId,
}

impl Greedy {
    pub fn new(constraint: Arc<Constraint>, options: GreedyOptions) -> Self {
        Self { node: constraint.trie.root(), constraint, options }
    }

    /// Writes an allowed token, which becomes a row of the next step.
    fn write(&mut self, token: u32, answer: &mut Answer, step: &mut Step) {
        self.node = self.constraint.trie.next(self.node, token).expect("a mask allows only its node's edges");
        answer.tokens.push(token);
        step.chain.push(token);
    }
}

impl Decoder for Greedy {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        let longest = self.constraint.trie.longest().min(self.options.max_tokens.unwrap_or(usize::MAX));
        reserve_whole(longest, room, longest)
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer) -> Result<Next, Fault> {
        let mut step = Step::default();
        if let [masked, unmasked @ ..] = picks {
            let token = masked.id?;
            let edges = self.constraint.trie.edges(self.node);
            if edges.len() > 1 {
                answer.forks.push(Fork {
                    at: answer.tokens.len(),
                    allowed: edges.iter().map(|edge| edge.token).zip(softmax(&masked.scores)).collect(),
                    unmasked: unmasked.first().and_then(|pick| pick.id.ok()),
                });
            }
            self.write(token, answer, &mut step);
        }
        loop {
            match *self.constraint.trie.edges(self.node) {
                // Only end-of-sequence can follow a complete answer, so that takes no step either.
                [] => return Ok(Next::Done(Finish::Stop)),
                _ if Some(answer.tokens.len()) == self.options.max_tokens => return Ok(Next::Done(Finish::Length)),
                [forced] if self.constraint.forced == ForcedTokens::TakeNoStep => {
                    self.write(forced.token, answer, &mut step)
                }
                _ => break,
            }
        }
        step.ask(self.constraint.mask(self.node), self.options.with_scores);
        if let Some(any_token) = self.options.also_unmasked {
            step.ask(any_token, false);
        }
        Ok(Next::Step(step))
    }
}
