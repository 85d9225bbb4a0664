//! The layers whose states are features.

use serde::{Deserialize, Serialize};

use super::branches::TEXT_BLOCK;
use crate::backend::LineShape;

/// For the text and for the branches, in sixteenths of the model's layers; the earliest stop first. Early layers know
/// a ticket's words, and late ones what it means for a question.
const CANDIDATES: [(&[usize], &[usize]); 3] = [(&[1, 7], &[7]), (&[1, 7], &[11]), (&[1, 7, 13], &[11, 13, 15])];

/// A depth is the number of layers before a state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Depths {
    text: Vec<usize>,
    branches: Vec<usize>,
}

impl Depths {
    /// The last one taps every layer that any other does.
    pub fn candidates(layers: usize) -> Vec<Depths> {
        let scaled = |sixteenths: &[usize]| sixteenths.iter().map(|part| (part * layers).div_ceil(16)).collect();
        CANDIDATES.iter().map(|(text, branches)| Depths { text: scaled(text), branches: scaled(branches) }).collect()
    }

    /// The depths to tap, rising.
    pub fn levels(&self) -> Vec<usize> {
        let mut levels = [self.text.as_slice(), &self.branches].concat();
        levels.sort_unstable();
        levels.dedup();
        levels
    }

    /// The layers that a pass runs.
    pub fn deepest(&self) -> usize {
        self.text.iter().chain(&self.branches).copied().max().unwrap_or(0)
    }

    /// For each number in a line that was tapped at `levels`, whether it is part of a feature.
    pub fn used(&self, levels: &[usize], shape: &LineShape) -> Vec<bool> {
        let depths = |block| if block == TEXT_BLOCK { &self.text } else { &self.branches };
        let blocks = levels.iter().flat_map(|depth| (0..shape.blocks()).map(|block| depths(block).contains(depth)));
        blocks.flat_map(|used| std::iter::repeat_n(used, shape.hidden)).collect()
    }
}

/// A ticket's features, `[blocks, hidden]`. Summing over depths is as accurate as setting them side by side.
pub fn sum_levels(line: &[f32], used: &[bool], shape: &LineShape) -> Vec<f32> {
    let levels = |column| (column..line.len()).step_by(shape.level_width()).filter(|&at| used[at]);
    (0..shape.level_width()).map(|column| levels(column).map(|at| line[at]).sum()).collect()
}
