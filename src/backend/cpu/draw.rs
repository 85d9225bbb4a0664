//! Sampling and log-probabilities, by the rules in `backend/draw.rs`. A token's *rank* is its place among the allowed.

use std::cmp::Reverse;

use crate::backend::{Draw, Logprobs};

/// The weight of the best token.
const FULL_WEIGHT: f32 = (1u32 << 31) as f32;

/// Below this exponent a weight rounds to 0.
const NO_WEIGHT: f32 = -23.0;

/// The allowed tokens' scores: at least one is finite, and none is NaN or +inf.
pub struct Scores<'a> {
    scores: &'a [f32],
    highest: f32,
}

impl<'a> Scores<'a> {
    pub fn new(scores: &'a [f32]) -> Self {
        Self { scores, highest: scores.iter().copied().fold(f32::NEG_INFINITY, f32::max) }
    }

    /// The rank of the token that is drawn.
    pub fn draw(&self, draw: &Draw) -> usize {
        if draw.temperature == 0.0 {
            return self.scores.iter().position(|&score| score == self.highest).expect("some score is the highest");
        }
        let weights: Vec<u32> = self.weights(draw.temperature).collect();
        let least = least_kept(&weights, draw);
        let kept = weights.iter().map(|&weight| if weight >= least { u64::from(weight) } else { 0 });
        let target = ((u128::from(kept.clone().sum::<u64>()) * u128::from(draw.random)) >> 32) as u64;
        let mut sum = 0;
        let mut sums = kept.map(|weight| {
            sum += weight;
            sum
        });
        sums.position(|sum| sum > target).expect("the target lies below the total")
    }

    pub fn logprobs(&self, chosen: usize, listed: usize, id_at: impl Fn(usize) -> u32) -> Logprobs {
        let log_total = (self.weights(1.0).map(u64::from).sum::<u64>() as f32 / FULL_WEIGHT).ln();
        let logprob = |score: f32| score - self.highest - log_total;
        let mut top: Vec<(usize, f32)> = Vec::with_capacity(listed + 1);
        for (rank, &score) in self.scores.iter().enumerate() {
            if top.len() < listed || top.last().is_some_and(|&(_, last)| score > last) {
                top.insert(top.partition_point(|&(_, better)| better >= score), (rank, score));
                top.truncate(listed);
            }
        }
        let top = top.into_iter().map(|(rank, score)| (id_at(rank), logprob(score))).collect();
        Logprobs { chosen: logprob(self.scores[chosen]), top }
    }

    fn weights(&self, temperature: f32) -> impl Iterator<Item = u32> {
        let coldness = temperature.recip();
        let exponents = self.scores.iter().map(move |score| (score - self.highest) * coldness);
        exponents.map(|exponent| if exponent < NO_WEIGHT { 0 } else { (exponent.exp() * FULL_WEIGHT + 0.5) as u32 })
    }
}

/// The least weight that top-k and top-p keep.
fn least_kept(weights: &[u32], &Draw { top_k, top_p, .. }: &Draw) -> u32 {
    let mut least = 0;
    if (1..weights.len()).contains(&(top_k as usize)) {
        least = *weights.to_vec().select_nth_unstable_by_key(top_k as usize - 1, |&weight| Reverse(weight)).1;
    }
    if top_p < 1.0 {
        let kept = weights.iter().copied().filter(|&weight| weight >= least);
        let total: u64 = kept.clone().map(u64::from).sum();
        let needed = ((top_p * total as f32) as u64).clamp(1, total);
        // All lighter tokens together weigh less than what may be dropped, so they need no sorting.
        let negligible = (total - needed) / weights.len() as u64;
        let mut heavy: Vec<u32> = kept.filter(|&weight| u64::from(weight) >= negligible).collect();
        heavy.sort_unstable_by_key(|&weight| Reverse(weight));
        let mut sum = 0;
        let completes = |&weight: &u32| {
            sum += u64::from(weight);
            sum >= needed
        };
        least = heavy.into_iter().find(completes).expect("the heavy tokens hold what is needed");
    }
    least
}
