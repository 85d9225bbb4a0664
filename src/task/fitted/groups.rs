//! Groups of near-duplicates. A ticket is held out with its whole group, or its twin would give the answer away.

use std::collections::HashMap;

use faer::MatRef;

/// Between standardised features of the text, which for unrelated tickets is about 0.
const NEAR_COSINE: f32 = 0.9;

/// Rows whose cosines are in memory at once.
const ROWS_AT_ONCE: usize = 512;

/// Joins tickets with the same letters and digits, or with nearly the same `directions`: one unit column for each.
pub fn near_duplicates(texts: &[&str], directions: MatRef<f32>) -> Vec<Vec<usize>> {
    let mut sets = Sets((0..texts.len()).collect());
    let mut first_with = HashMap::new();
    for (index, text) in texts.iter().enumerate() {
        let letters: String = text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
        sets.join(index, *first_with.entry(letters).or_insert(index));
    }
    for start in (0..texts.len()).step_by(ROWS_AT_ONCE) {
        let end = texts.len().min(start + ROWS_AT_ONCE);
        let cosines = directions.get(.., ..end).transpose() * directions.get(.., start..end);
        for index in start..end {
            let earlier = cosines.col_as_slice(index - start)[..index].iter().enumerate();
            earlier.filter(|(_, cosine)| **cosine > NEAR_COSINE).for_each(|(other, _)| sets.join(index, other));
        }
    }

    let mut groups = vec![Vec::new(); texts.len()];
    (0..texts.len()).for_each(|index| groups[sets.root(index)].push(index));
    groups.retain(|group| !group.is_empty());
    groups
}

/// Union-find, as each item's parent.
struct Sets(Vec<usize>);

impl Sets {
    fn root(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one.max(other)] = one.min(other);
    }
}
