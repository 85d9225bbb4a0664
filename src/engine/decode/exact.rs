//! `exact`: every fork of the trie scored at once, as one tree of rows, for the probability of every answer.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Answer, Constraint, Decoder, Finish, Next, reserve_whole, softmax};
use crate::backend::{Fault, Pick};
use crate::constraint::NodeId;
use crate::engine::{Step, TreeRow};

/// The most rows that a tree may have.
pub const MAX_TREE_ROWS: usize = 4096;

/// The most answers that it may have; a last fork adds answers without adding rows.
const MAX_ANSWERS: usize = 65_536;

/// The trie unfolded: it shares what follows a choice, but the model's state there depends on the choice.
pub struct AnswerTree {
    /// Its questions are the forks.
    step: Step,
    answers: Vec<Leaf>,
    longest: usize,
}

/// An answer, or the way to a node.
#[derive(Clone, Default)]
struct Leaf {
    tokens: Vec<u32>,
    /// For each fork on the way, its question and the edge taken.
    choices: Vec<(usize, usize)>,
}

impl AnswerTree {
    pub fn new(constraint: &Constraint) -> Result<Self> {
        let mut tree = Self { step: Step::default(), answers: Vec::new(), longest: constraint.trie.longest() };
        tree.unfold(constraint, constraint.trie.root(), Leaf::default(), 0)?;
        Ok(tree)
    }

    /// Every answer's tokens, in rising order of ids.
    pub fn answers(&self) -> impl Iterator<Item = &[u32]> {
        self.answers.iter().map(|leaf| leaf.tokens.as_slice())
    }

    /// Follows `path` from `node` to the next fork and on down each edge. Its first `placed` tokens have rows.
    fn unfold(&mut self, constraint: &Constraint, mut node: NodeId, mut path: Leaf, placed: usize) -> Result<()> {
        ensure!(
            self.step.tree.len() <= MAX_TREE_ROWS && self.answers.len() < MAX_ANSWERS,
            "this schema's tree of answers is too large for --decode exact (over {MAX_TREE_ROWS} rows or \
             {MAX_ANSWERS} answers); use --decode greedy"
        );
        while let [forced] = constraint.trie.edges(node) {
            path.tokens.push(forced.token);
            node = forced.to;
        }
        let edges = constraint.trie.edges(node);
        if edges.is_empty() {
            // No fork follows these last tokens, so they need no rows.
            self.answers.push(path);
            return Ok(());
        }

        let first_row = self.step.tree.len();
        let new_rows = path.tokens.iter().enumerate().skip(placed);
        self.step.tree.extend(new_rows.map(|(depth, &token)| TreeRow { token, depth, subtree_end: 0 }));
        let run = first_row..self.step.tree.len();
        let question = self.step.questions.len();
        self.step.ask(constraint.mask(node), true);
        for (index, edge) in edges.iter().enumerate() {
            let mut branch = path.clone();
            branch.tokens.push(edge.token);
            branch.choices.push((question, index));
            self.unfold(constraint, edge.to, branch, path.tokens.len())?;
        }
        let subtree_end = self.step.tree.len();
        self.step.tree[run].iter_mut().for_each(|row| row.subtree_end = subtree_end);
        Ok(())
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

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer) -> Result<Next, Fault> {
        if picks.len() < self.tree.step.questions.len() {
            return Ok(Next::Step(self.tree.step.clone()));
        }
        let forks = picks.iter().map(|pick| pick.id.map(|_| softmax(&pick.scores))).collect::<Result<Vec<_>, _>>()?;
        let probability = |leaf: &Leaf| leaf.choices.iter().map(|&(fork, edge)| forks[fork][edge]).product::<f64>();
        let probabilities: Vec<f64> = self.tree.answers.iter().map(probability).collect();

        // Only a strictly better answer takes over, so ties go to the lowest ids.
        let better = |best: usize, next: usize| if probabilities[next] > probabilities[best] { next } else { best };
        let best = &self.tree.answers[(0..probabilities.len()).fold(0, better)].tokens;
        answer.tokens = best.iter().copied().take(self.max_tokens.unwrap_or(usize::MAX)).collect();
        answer.answer_probabilities = probabilities;
        Ok(Next::Done(if answer.tokens.len() == best.len() { Finish::Stop } else { Finish::Length }))
    }
}
