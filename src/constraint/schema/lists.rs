//! The insides of arrays and objects: items with commas between them.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::Result;

use super::node::Bounds;
use crate::constraint::rules::{Expr, Rules};

fn after_comma(item: Expr) -> Expr {
    Expr::Sequence(vec![Expr::text(","), item])
}

/// The `first` items in order, then any number of the `other`, stopping anywhere within `count`.
pub fn items(first: &[Expr], other: Expr, count: Bounds<u32>, rules: &mut Rules, place: &str) -> Result<Expr> {
    if count.is_empty() {
        return Ok(Expr::NOTHING);
    }
    // The very first item has no comma, so it is always taken singly.
    let singles = (first.len().max(1) as u32).min(count.max.unwrap_or(u32::MAX));
    let min = count.min.unwrap_or(0);
    let mut rest = after_comma(other.clone()).repeated(min.saturating_sub(singles), count.max.map(|max| max - singles));
    for index in (0..singles).rev() {
        let item = first.get(index as usize).unwrap_or(&other).clone();
        let more = Expr::Sequence(vec![if index == 0 { item } else { after_comma(item) }, rest]);
        let rule = rules.declare(place.to_owned())?;
        rules.define(rule, if index < min { more } else { more.optional() });
        rest = Expr::Rule(rule);
    }
    Ok(rest)
}

/// Some of the items, in order, with every required one among them, and within `count`. This is an object's declared
/// properties, and an array of unique tags.
pub fn some_of(items: &[(Expr, bool)], count: Bounds<u32>, rules: &mut Rules, place: &str) -> Result<Expr> {
    let (min, max) = (count.min.unwrap_or(0), count.max.filter(|&max| (max as usize) < items.len()));
    // A rule stands for the items from some index on, given how many were written before. Without a maximum, counts
    // past the minimum are all alike, but for the comma that tells one from none.
    let counted = |written: u32| if max.is_some() { written } else { written.min(min.max(1)) };
    let start = rules.declare(place.to_owned())?;
    let mut rule_after: HashMap<u32, usize> = HashMap::from([(0, start)]);
    for (item, is_required) in items {
        let mut reached: Vec<_> = std::mem::take(&mut rule_after).into_iter().collect();
        reached.sort_unstable();
        for (written, rule) in reached {
            let mut rest = |written| -> Result<Expr> {
                Ok(Expr::Rule(match rule_after.entry(written) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => *new.insert(rules.declare(place.to_owned())?),
                }))
            };
            let mut options = Vec::new();
            if max.is_none_or(|max| written < max) {
                let comma = (written > 0).then(|| Expr::text(","));
                options.push(Expr::Sequence(
                    comma.into_iter().chain([item.clone(), rest(counted(written + 1))?]).collect(),
                ));
            }
            if !is_required {
                options.push(rest(written)?);
            }
            rules.define(rule, Expr::Choice(options));
        }
    }
    for (_, rule) in rule_after.into_iter().filter(|&(written, _)| written >= min) {
        rules.define(rule, Expr::EMPTY);
    }
    Ok(Expr::Rule(start))
}
