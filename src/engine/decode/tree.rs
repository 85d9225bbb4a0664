//! The trie unfolded into rows. The trie shares what follows a choice, but the model's state there depends on the
//! choice, so each way to a fork needs rows of its own.

use super::Constraint;
use crate::constraint::NodeId;
use crate::engine::{Step, TreeRow};

/// Tokens from the tree's root.
#[derive(Clone, Default)]
pub(super) struct Path {
    pub tokens: Vec<u32>,
    /// For each fork on the way, its question and the edge taken.
    pub choices: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct TreeLimits {
    pub rows: usize,
    /// A last fork adds answers without adding rows.
    pub answers: usize,
}

pub(super) struct Tree {
    /// It has a question at each fork.
    pub step: Step,
    /// The tokens that lead to each question.
    pub forks: Vec<Vec<u32>>,
    /// In rising order of ids.
    pub answers: Vec<Path>,
    /// False if a limit cut it short.
    pub is_whole: bool,
    limits: TreeLimits,
    with_scores: bool,
}

impl Tree {
    /// Hangs what follows `node` from the end of `step`'s chain, depth first, as far as `limits` allow.
    /// The first fork is asked about even where there is room for no more.
    pub fn grow(step: Step, constraint: &Constraint, node: NodeId, limits: TreeLimits, with_scores: bool) -> Self {
        let mut tree = Self { step, forks: Vec::new(), answers: Vec::new(), is_whole: true, limits, with_scores };
        tree.unfold(constraint, node, Path::default(), 0);
        tree
    }

    /// Follows `path` from `node` to the next fork, and on down each edge. Its first `placed` tokens have rows.
    fn unfold(&mut self, constraint: &Constraint, mut node: NodeId, mut path: Path, placed: usize) {
        while let Some(forced) = constraint.skipped_edge(node) {
            path.tokens.push(forced.token);
            node = forced.to;
        }
        let edges = constraint.trie.edges(node);
        if edges.is_empty() {
            // No fork follows these last tokens, so they need no rows.
            self.is_whole = self.answers.len() < self.limits.answers;
            return self.answers.push(path);
        }
        let run = self.step.tree.len()..self.step.tree.len() + path.tokens.len() - placed;
        if run.end > self.limits.rows {
            self.is_whole = false;
            return;
        }

        let new_rows = path.tokens.iter().enumerate().skip(placed);
        self.step.tree.extend(new_rows.map(|(depth, &token)| TreeRow { token, depth, subtree_end: 0 }));
        let question = self.forks.len();
        self.step.ask(constraint.mask(node), self.with_scores);
        self.forks.push(path.tokens.clone());
        for (index, edge) in edges.iter().enumerate() {
            if self.is_whole {
                let mut branch = path.clone();
                branch.tokens.push(edge.token);
                branch.choices.push((question, index));
                self.unfold(constraint, edge.to, branch, path.tokens.len());
            }
        }
        let subtree_end = self.step.tree.len();
        self.step.tree[run].iter_mut().for_each(|row| row.subtree_end = subtree_end);
    }
}
