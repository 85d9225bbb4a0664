//! `exact`: every fork of the trie scored at once, as one tree of rows, for the probability of every answer.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::tree::{Path, Tree, TreeLimits};
use super::{Answer, Constraint, Decoder, Finish, Next, reserve_whole, softmax};
use crate::backend::{Fault, Pick};
use crate::engine::Step;

/// The most rows that a tree may have.
pub const MAX_TREE_ROWS: usize = 4096;

const LIMITS: TreeLimits = TreeLimits { rows: MAX_TREE_ROWS, answers: 65_536 };

/// The whole trie as one step.
pub struct AnswerTree {
    step: Step,
    answers: Vec<Path>,
    longest: usize,
}

impl AnswerTree {
    pub fn new(constraint: &Constraint) -> Result<Self> {
        let Tree { step, answers, is_whole, .. } =
            Tree::grow(Step::default(), constraint, constraint.trie.root(), LIMITS, true);
        ensure!(
            is_whole,
            "this schema's tree of answers is too large for --decode exact (over {} rows or {} answers); use --decode \
             greedy",
            LIMITS.rows,
            LIMITS.answers
        );
        Ok(Self { step, answers, longest: constraint.trie.longest() })
    }

    /// Every answer's tokens, in rising order of ids.
    pub fn answers(&self) -> impl Iterator<Item = &[u32]> {
        self.answers.iter().map(|path| path.tokens.as_slice())
    }
}

#[derive(Clone)]
pub struct Exact {
    pub tree: Arc<AnswerTree>,
    pub max_tokens: Option<usize>,
}

impl Decoder for Exact {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        reserve_whole(self.tree.longest, room, self.tree.step.rows())
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        if picks.len() < self.tree.step.questions.len() {
            return Ok(Next::Step(self.tree.step.clone()));
        }
        let forks = picks.iter().map(|pick| pick.id.map(|_| softmax(&pick.scores))).collect::<Result<Vec<_>, _>>()?;
        let probability = |path: &Path| path.choices.iter().map(|&(fork, edge)| forks[fork][edge]).product::<f64>();
        let probabilities: Vec<f64> = self.tree.answers.iter().map(probability).collect();

        // Only a strictly better answer takes over, so ties go to the lowest ids.
        let better = |best: usize, next: usize| if probabilities[next] > probabilities[best] { next } else { best };
        let best = &self.tree.answers[(0..probabilities.len()).fold(0, better)].tokens;
        answer.tokens = best.iter().copied().take(self.max_tokens.unwrap_or(usize::MAX)).collect();
        answer.answer_probabilities = probabilities;
        Ok(Next::Done(if answer.tokens.len() == best.len() { Finish::Stop } else { Finish::Length }))
    }
}
