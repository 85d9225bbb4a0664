//! Chooses the lexemes of a grammar over characters.
//!
//! A mask is fast inside a lexeme, where a byte is one look-up, and slow between lexemes, where the parser runs. So each
//! part without recursion starts as one lexeme. But the lexer never goes back: with `"pay"` and `"payout"` as lexemes, the
//! `o` of `payoff` commits it to `"payout"`. Lexemes that can lose a text in this way are cut into their parts, until
//! none can. At worst every lexeme is one character, and those never clash.

use std::collections::HashSet;

use anyhow::Result;
use llguidance::derivre::ExprRef;

use super::clashes::clashing_lexemes;
use super::productions::Flat;
use super::{Budget, Expr, Regexes, Rules};

/// Rules that name one another twice over make regexes of exponential length, so a longer one stays a rule.
const MAX_REGEX_LENGTH: usize = 2_000;
/// What a level of nesting adds to the length, since the lexer's work grows with the square of the depth.
const NESTING_LENGTH: usize = 5;
/// For the search for clashes. Past either, the grammar is cut into characters.
const MAX_SEARCH_STEPS: usize = 2_000_000;
const MAX_ROUNDS: usize = 10;

pub fn cut(rules: &mut Rules) -> Result<Flat> {
    let users = rules.users();
    let Rules { bodies, regexes, budget, .. } = rules;
    let count = bodies.len();
    let mut cutter = Cutter { regexes, of_rule: vec![None; count], lengths: vec![None; count], clashing: None };
    cutter.find_regular_rules(bodies, &users)?;
    let search = Budget::of(MAX_SEARCH_STEPS);
    cutter.clashing = Some(HashSet::new());
    for _ in 0..MAX_ROUNDS {
        let flat = cutter.flatten(bodies, budget)?;
        match clashing_lexemes(&flat, cutter.regexes, &search) {
            Ok(clashing) if clashing.is_empty() => return Ok(flat),
            Ok(clashing) => cutter.clashing.get_or_insert_default().extend(clashing),
            Err(_) => break,
        }
    }
    cutter.clashing = None;
    cutter.flatten(bodies, budget)
}

struct Cutter<'a> {
    regexes: &'a mut Regexes,
    /// For the rules that are regexes.
    of_rule: Vec<Option<ExprRef>>,
    lengths: Vec<Option<usize>>,
    /// The lexemes to cut up; `None` for all of them.
    clashing: Option<HashSet<ExprRef>>,
}

impl Cutter<'_> {
    /// Takes each rule after all that it names, and so never one that is recursive or names one that is.
    fn find_regular_rules(&mut self, bodies: &[Expr], users: &[Vec<usize>]) -> Result<()> {
        let mut waits_for: Vec<usize> = bodies.iter().map(|body| body.rules().len()).collect();
        let mut ready: Vec<usize> = (0..bodies.len()).filter(|&rule| waits_for[rule] == 0).collect();
        while let Some(rule) = ready.pop() {
            let Some(length) = self.length(&bodies[rule]) else { continue };
            self.lengths[rule] = Some(length);
            self.of_rule[rule] = Some(self.regexes.of(&bodies[rule], &self.of_rule)?);
            for &user in &users[rule] {
                waits_for[user] -= 1;
                ready.extend((waits_for[user] == 0).then_some(user));
            }
        }
        Ok(())
    }

    /// The most parts in a row, with rules written out; `None` if this cannot be one regex.
    fn length(&self, expr: &Expr) -> Option<usize> {
        let mut parts = expr.parts().iter().map(|part| self.length(part));
        let length = match expr {
            Expr::Rule(rule) => self.lengths[*rule]?,
            Expr::Sequence(_) => parts.sum::<Option<usize>>()?,
            Expr::Choice(_) | Expr::Repeat(..) => {
                NESTING_LENGTH + parts.try_fold(0, |most, part| Some(part?.max(most)))?
            }
            _ => 1,
        };
        (length <= MAX_REGEX_LENGTH).then_some(length)
    }

    fn flatten(&mut self, bodies: &[Expr], budget: &Budget) -> Result<Flat> {
        let bodies = bodies.iter().map(|body| self.cut(body)).collect::<Result<Vec<_>>>()?;
        Flat::new(&bodies, self.regexes, budget)
    }

    fn lexeme(&mut self, expr: &Expr) -> Result<Option<Expr>> {
        let (Some(clashing), Some(_)) = (&self.clashing, self.length(expr)) else { return Ok(None) };
        let regex = self.regexes.of(expr, &self.of_rule)?;
        Ok((!clashing.contains(&regex)).then_some(Expr::Lexeme { regex, shortest: 0 }))
    }

    fn cut(&mut self, expr: &Expr) -> Result<Expr> {
        if let Some(lexeme) = self.lexeme(expr)? {
            return Ok(lexeme);
        }
        Ok(match expr {
            Expr::Text(text) => {
                self.regexes.budget.spend(4 * text.len())?;
                Expr::Sequence(text.chars().map(Expr::text).collect())
            }
            Expr::Sequence(parts) => {
                let runs: Vec<_> = parts.chunk_by(|a, b| self.length(a).and(self.length(b)).is_some()).collect();
                let mut pieces = Vec::new();
                for run in runs {
                    let whole = if run.len() > 1 { self.lexeme(&Expr::Sequence(run.to_vec()))? } else { None };
                    match whole {
                        Some(lexeme) => pieces.push(lexeme),
                        None => pieces.extend(run.iter().map(|part| self.cut(part)).collect::<Result<Vec<_>>>()?),
                    }
                }
                Expr::Sequence(pieces)
            }
            Expr::Choice(options) => {
                Expr::Choice(options.iter().map(|option| self.cut(option)).collect::<Result<_>>()?)
            }
            Expr::Repeat(inner, min, max) => self.cut(inner)?.repeated(*min, *max),
            Expr::Class(_) | Expr::Rule(_) | Expr::Lexeme { .. } => expr.clone(),
        })
    }
}
