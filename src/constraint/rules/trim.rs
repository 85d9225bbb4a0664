//! Drops every part of the rules that no text can match, so that a mask never leads into a dead end.

use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result, bail, ensure};

use super::{Expr, Rules, Unsatisfiable};

/// Forced text is computed all at once, so no part may need more than this.
const MAX_SHORTEST_BYTES: u64 = 100_000;

pub fn trim(rules: &mut Rules) -> Result<()> {
    let lengths = shortest_of_rules(rules)?;
    if lengths[0].is_none() {
        bail!(Unsatisfiable(rules.places[culprit(&rules.bodies, &lengths)].clone()));
    }
    for (body, place) in rules.bodies.iter_mut().zip(&rules.places).rev() {
        trim_expr(body, &lengths).with_context(|| place.clone())?;
    }
    Ok(())
}

/// The bytes of the shortest text that matches, given those of the rules; `None` if no text does.
pub fn shortest(expr: &Expr, rules: &[Option<u64>]) -> Option<u64> {
    match expr {
        Expr::Text(text) => Some(text.len() as u64),
        Expr::Class(class) => class.minimum_len().map(|bytes| bytes as u64),
        Expr::Sequence(parts) => parts.iter().try_fold(0, |sum, part| Some(shortest(part, rules)?.saturating_add(sum))),
        Expr::Choice(parts) => parts.iter().filter_map(|part| shortest(part, rules)).min(),
        Expr::Repeat(_, 0, _) => Some(0),
        Expr::Repeat(inner, min, _) => Some(shortest(inner, rules)?.saturating_mul(u64::from(*min))),
        Expr::Rule(rule) => rules[*rule],
        Expr::Lexeme { shortest, .. } => Some(*shortest),
    }
}

/// A fixed point: a rule is looked at again whenever one that it names gets shorter.
fn shortest_of_rules(rules: &Rules) -> Result<Vec<Option<u64>>> {
    let (count, users) = (rules.bodies.len(), rules.users());
    let (mut lengths, mut is_queued) = (vec![None; count], vec![true; count]);
    let mut queue: VecDeque<usize> = (0..count).rev().collect();
    while let Some(rule) = queue.pop_front() {
        is_queued[rule] = false;
        let mut size = users[rule].len();
        rules.bodies[rule].visit(&mut |_| size += 1);
        rules.budget.spend(size.div_ceil(4))?;
        let length = shortest(&rules.bodies[rule], &lengths);
        if std::mem::replace(&mut lengths[rule], length) != length {
            queue.extend(users[rule].iter().filter(|&&user| !std::mem::replace(&mut is_queued[user], true)));
        }
    }
    Ok(lengths)
}

fn trim_expr(expr: &mut Expr, rules: &[Option<u64>]) -> Result<()> {
    let Some(length) = shortest(expr, rules) else {
        *expr = Expr::NOTHING;
        return Ok(());
    };
    ensure!(
        length <= MAX_SHORTEST_BYTES,
        "a part of it needs at least {length} bytes, and the limit is {MAX_SHORTEST_BYTES}; lower its counts"
    );
    match expr {
        Expr::Repeat(inner, ..) if shortest(inner, rules).is_none() => *expr = Expr::EMPTY,
        Expr::Repeat(inner, ..) => trim_expr(inner, rules)?,
        Expr::Sequence(parts) | Expr::Choice(parts) => {
            parts.retain(|part| shortest(part, rules).is_some());
            parts.iter_mut().try_for_each(|part| trim_expr(part, rules))?;
        }
        _ => {}
    }
    Ok(())
}

/// Follows what cannot be matched from the start down.
fn culprit(bodies: &[Expr], lengths: &[Option<u64>]) -> usize {
    fn cause(expr: &Expr, lengths: &[Option<u64>]) -> Option<usize> {
        match expr {
            _ if shortest(expr, lengths).is_some() => None,
            Expr::Rule(rule) => Some(*rule),
            _ => expr.parts().iter().find_map(|part| cause(part, lengths)),
        }
    }
    let (mut rule, mut seen) = (0, HashSet::from([0]));
    while let Some(deeper) = cause(&bodies[rule], lengths).filter(|&deeper| seen.insert(deeper)) {
        rule = deeper;
    }
    rule
}
