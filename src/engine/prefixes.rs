//! Sequences kept after their use, so that a prompt which starts like one of them need not compute that part again.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use super::Sequence;

pub(super) struct Prefixes {
    /// In the order of their tokens, in which the one with most in common with a prompt is one of its two neighbours.
    kept: BTreeMap<Vec<u32>, Kept>,
    most: usize,
    uses: u64,
}

struct Kept {
    sequence: Sequence,
    last_use: u64,
}

impl Prefixes {
    pub fn new(most: usize) -> Self {
        Self { kept: BTreeMap::new(), most, uses: 0 }
    }

    pub fn keeps_any(&self) -> bool {
        self.most > 0
    }

    /// How many of the first `tokens` are kept.
    pub fn longest(&self, tokens: &[u32]) -> usize {
        self.nearest(tokens).map_or(0, |(_, common)| common)
    }

    /// The computed `tokens`, all of which are kept.
    pub fn take(&mut self, tokens: &[u32]) -> Sequence {
        let from_there = (Included(tokens), Unbounded);
        let (_, kept) = self.kept.range_mut::<[u32], _>(from_there).next().expect("the tokens are kept");
        self.uses += 1;
        kept.last_use = self.uses;
        kept.sequence.start(tokens.len())
    }

    pub fn keep(&mut self, mut sequence: Sequence) {
        if let Some((nearest, common)) = self.nearest(sequence.tokens()) {
            if common == sequence.entries() {
                return;
            }
            // Two requests that computed the same start leave one copy of it.
            sequence.share_pages_with(nearest, common);
            if common == nearest.entries() {
                self.kept.remove(&sequence.tokens()[..common]);
            }
        }
        self.uses += 1;
        self.kept.insert(sequence.tokens().to_vec(), Kept { sequence, last_use: self.uses });
        if self.kept.len() > self.most {
            self.drop_oldest();
        }
    }

    /// Drops the one that has gone unused the longest. False if there is none.
    pub fn drop_oldest(&mut self) -> bool {
        let Some(oldest) = self.kept.values().map(|kept| kept.last_use).min() else { return false };
        self.kept.retain(|_, kept| kept.last_use != oldest);
        true
    }

    /// The sequence that has the most in common with `tokens`, and how much.
    fn nearest(&self, tokens: &[u32]) -> Option<(&Sequence, usize)> {
        let before = self.kept.range::<[u32], _>((Unbounded, Excluded(tokens))).next_back();
        let after = self.kept.range::<[u32], _>((Included(tokens), Unbounded)).next();
        let neighbours = after.into_iter().chain(before);
        neighbours.map(|(key, kept)| (&kept.sequence, common_length(key, tokens))).max_by_key(|(_, common)| *common)
    }
}

pub(super) fn common_length(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
