//! Whether confidences mean what they say, and what a review threshold would buy.

use serde::Serialize;

const BINS: usize = 10;

#[derive(Clone, Debug, Serialize)]
pub struct Calibration {
    /// The reliability diagram: those tenths of the range of confidence that hold an answer.
    pub bins: Vec<Bin>,
    /// The expected calibration error: the gap between confidence and accuracy, averaged over answers by their bins.
    pub error: f64,
    /// One for each distinct confidence, highest first.
    pub thresholds: Vec<Threshold>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bin {
    pub answers: usize,
    /// Their mean.
    pub confidence: f64,
    pub accuracy: f64,
}

/// What is accepted when everything under `confidence` goes to review.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Threshold {
    pub confidence: f64,
    /// A share of all tickets.
    pub answered: f64,
    /// A share of the answered ones.
    pub accuracy: f64,
}

impl Calibration {
    /// From each ticket's confidence and whether its answer was right. One with no confidence is never answered, and
    /// if none has one there is nothing to say.
    pub fn of(outcomes: impl ExactSizeIterator<Item = (Option<f64>, bool)>) -> Option<Self> {
        let tickets = outcomes.len() as f64;
        let mut answers: Vec<_> = outcomes.filter_map(|(confidence, right)| Some((confidence?, right))).collect();
        answers.sort_by(|one, other| other.0.total_cmp(&one.0));
        let right_in = |group: &[(f64, bool)]| group.iter().filter(|(_, right)| *right).count() as f64;

        let bin_of = |confidence: f64| ((confidence * BINS as f64) as usize).min(BINS - 1);
        let bins = answers.chunk_by(|one, other| bin_of(one.0) == bin_of(other.0)).rev().map(|group| Bin {
            answers: group.len(),
            confidence: group.iter().map(|(confidence, _)| confidence).sum::<f64>() / group.len() as f64,
            accuracy: right_in(group) / group.len() as f64,
        });
        let bins: Vec<Bin> = bins.collect();
        let gaps: f64 = bins.iter().map(|bin| bin.answers as f64 * (bin.confidence - bin.accuracy).abs()).sum();

        let (mut accepted, mut right) = (0.0, 0.0);
        let thresholds = answers.chunk_by(|one, other| one.0 == other.0).map(|tied| {
            accepted += tied.len() as f64;
            right += right_in(tied);
            Threshold { confidence: tied[0].0, answered: accepted / tickets, accuracy: right / accepted }
        });
        (!answers.is_empty()).then(|| Self {
            bins,
            error: gaps / answers.len() as f64,
            thresholds: thresholds.collect(),
        })
    }
}
