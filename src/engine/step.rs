//! What one sequence wants computed next.

use super::LateMask;
use crate::backend::{Draw, MaskId, Scoring, Tap};

/// Up to this many allowed tokens, reading their rows of the head beats sharing one product over all of it.
pub(super) const SPARSE_TOKENS: usize = 1024;

/// A mask on the device.
#[derive(Clone, Copy, Debug)]
pub struct Mask {
    pub id: MaskId,
    pub allowed: usize,
}

/// A chain of tokens, perhaps a tree that hangs from its last one, and what to ask the head along the way.
#[derive(Clone, Default)]
pub struct Step {
    pub chain: Vec<u32>,
    /// In depth-first order. These rows last only for the step.
    pub tree: Vec<TreeRow>,
    /// In order of their rows.
    pub questions: Vec<Question>,
    /// For a fitted head, one for each row, the prompt's included. Question `i` is then about field `i`.
    pub taps: Vec<Tap>,
    /// Takes the place of the first question's mask, which it must lie within.
    pub late_mask: Option<LateMask>,
}

#[derive(Clone, Copy, Debug)]
pub struct TreeRow {
    pub token: u32,
    /// Its ancestors within the tree.
    pub depth: usize,
    /// The index of the first row after it that does not descend from it.
    pub subtree_end: usize,
}

/// Asks which allowed token comes next.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// The step's rows up to and including the one that is read, chain first.
    pub after: usize,
    pub mask: Mask,
    pub scoring: Scoring,
    pub with_scores: bool,
    pub draw: Option<Draw>,
}

impl Question {
    pub fn new(after: usize, mask: Mask, with_scores: bool) -> Self {
        let scoring = if mask.allowed <= SPARSE_TOKENS { Scoring::AllowedRows } else { Scoring::WholeHead };
        Self { after, mask, scoring, with_scores, draw: None }
    }
}

impl Step {
    pub fn chain(tokens: impl Into<Vec<u32>>) -> Self {
        Self { chain: tokens.into(), ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.chain.len() + self.tree.len()
    }

    /// The positions that the tree takes.
    pub fn tree_depth(&self) -> usize {
        self.tree.iter().map(|row| row.depth + 1).max().unwrap_or(0)
    }

    /// Adds a question about what follows the last row so far.
    pub fn ask(&mut self, mask: Mask, with_scores: bool) {
        self.questions.push(Question::new(self.rows(), mask, with_scores));
    }

    /// Puts `prompt` in front. A question after no rows is then about the prompt's last token.
    pub(super) fn after_prompt(mut self, prompt: &[u32]) -> Self {
        self.chain.splice(0..0, prompt.iter().copied());
        self.questions.iter_mut().for_each(|question| question.after += prompt.len());
        self
    }
}
