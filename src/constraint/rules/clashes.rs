//! Finds the lexemes on which a lexer that never goes back could lose a text.
//!
//! A and B clash if they can begin at the same place, and after a whole A some byte both goes on with B and begins what may
//! follow A. The lexer would go on with B, and forget A. B may be A itself.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use llguidance::derivre::ExprRef;
use llguidance::derivre::raw::{DerivCache, ExprSet};
use llguidance::toktrie::SimpleVob as Set;

use super::productions::{Flat, Symbol};
use super::{Budget, Regexes};

pub fn clashing_lexemes(flat: &Flat, regexes: &Regexes, budget: &Budget) -> Result<HashSet<ExprRef>> {
    let as_lexeme = |(index, symbol): (usize, &Symbol)| {
        if let Symbol::Lexeme(regex) = symbol { Some((index, *regex)) } else { None }
    };
    let lexemes: Vec<(usize, ExprRef)> = flat.symbols.iter().enumerate().filter_map(as_lexeme).collect();
    let expressions = regexes.builder.exprset().clone();
    let (first, follow) = first_and_follow(flat, &lexemes, &expressions, budget)?;
    let mut lexer = Lexer { expressions, derivatives: DerivCache::new(), moves: HashMap::new(), budget };

    let mut bytes_after = Vec::new();
    for &(symbol, _) in &lexemes {
        let mut bytes = [false; 256];
        for next in follow[symbol].iter() {
            lexer.moves(lexemes[next as usize].1)?.iter().for_each(|&(byte, _)| bytes[usize::from(byte)] = true);
        }
        bytes_after.push(bytes);
    }

    // Lexemes begin together at the start, and after two that began together and can end together.
    let (mut clashing, mut seen, mut meetings) = (HashSet::new(), HashSet::new(), vec![(&first[0], &first[0])]);
    while let Some((these, those)) = meetings.pop() {
        budget.spend(these.num_set() * those.num_set())?;
        for (a, b) in these.iter().flat_map(|a| those.iter().map(move |b| (a.min(b) as usize, a.max(b) as usize))) {
            if !seen.insert((a, b)) {
                continue;
            }
            let ((symbol_a, regex_a), (symbol_b, regex_b)) = (lexemes[a], lexemes[b]);
            match lexer.run_together([regex_a, regex_b], [&bytes_after[a], &bytes_after[b]])? {
                Outcome::Clash => clashing.extend([regex_a, regex_b]),
                Outcome::Part => continue,
                Outcome::EndTogether => {}
            }
            meetings.push((&follow[symbol_a], &follow[symbol_b]));
        }
    }
    Ok(clashing)
}

/// For each symbol, the lexemes that can begin it and those that can come right after it, by their places in `lexemes`.
fn first_and_follow(
    flat: &Flat,
    lexemes: &[(usize, ExprRef)],
    expressions: &ExprSet,
    budget: &Budget,
) -> Result<(Vec<Set>, Vec<Set>)> {
    let steps_a_set = 1 + lexemes.len() / 256;
    budget.spend(4 * steps_a_set * flat.symbols.len())?;
    let mut first = vec![Set::alloc(lexemes.len()); flat.symbols.len()];
    let (mut follow, mut may_be_empty) = (first.clone(), vec![false; flat.symbols.len()]);
    for (index, &(symbol, regex)) in lexemes.iter().enumerate() {
        first[symbol].set(index, true);
        may_be_empty[symbol] = expressions.is_nullable(regex);
    }
    let mut known = 0;
    loop {
        for (index, symbol) in flat.symbols.iter().enumerate() {
            let Symbol::Productions(productions) = symbol else { continue };
            for production in productions {
                budget.spend(steps_a_set * (2 + production.len()))?;
                // From the right: what can begin the rest, and whether the rest may be empty.
                let (mut rest, mut rest_may_be_empty) = (Set::alloc(lexemes.len()), true);
                let after_all = follow[index].clone();
                for &part in production.iter().rev() {
                    follow[part].or(&rest);
                    if rest_may_be_empty {
                        follow[part].or(&after_all);
                    }
                    if !may_be_empty[part] {
                        rest.set_all(false);
                        rest_may_be_empty = false;
                    }
                    rest.or(&first[part]);
                }
                first[index].or(&rest);
                may_be_empty[index] |= rest_may_be_empty;
            }
        }
        let members: usize = first.iter().chain(&follow).map(Set::num_set).sum();
        let facts = members + may_be_empty.iter().filter(|&&may| may).count();
        if std::mem::replace(&mut known, facts) == facts {
            return Ok((first, follow));
        }
    }
}

enum Outcome {
    Clash,
    /// Some text matches both.
    EndTogether,
    Part,
}

/// A state is the regex of what may still follow: its derivative.
struct Lexer<'a> {
    expressions: ExprSet,
    derivatives: DerivCache,
    moves: HashMap<ExprRef, Vec<(u8, ExprRef)>>,
    budget: &'a Budget,
}

impl Lexer<'_> {
    /// The bytes that may come next, in order, and where each leads.
    fn moves(&mut self, state: ExprRef) -> Result<Vec<(u8, ExprRef)>> {
        if !self.moves.contains_key(&state) {
            let before = self.expressions.cost();
            let all = (0..=255).map(|byte| (byte, self.derivatives.derivative(&mut self.expressions, state, byte)));
            self.moves.insert(state, all.filter(|&(_, next)| next != ExprRef::NO_MATCH).collect());
            self.budget.spend(100 + (self.expressions.cost() - before) as usize / 2)?;
        }
        self.budget.spend(1 + self.moves[&state].len() / 16)?;
        Ok(self.moves[&state].clone())
    }

    /// Reads every text that begins both lexemes. `bytes_after` can begin what follows each.
    fn run_together(&mut self, lexemes: [ExprRef; 2], bytes_after: [&[bool; 256]; 2]) -> Result<Outcome> {
        if lexemes[0] == lexemes[1] && !bytes_after[0].contains(&true) {
            return Ok(Outcome::EndTogether);
        }
        let (mut outcome, mut seen, mut open) = (Outcome::Part, HashSet::new(), vec![(lexemes, false)]);
        while let Some((states, has_begun)) = open.pop() {
            let moves = [self.moves(states[0])?, self.moves(states[1])?];
            let is_whole = states.map(|state| has_begun && self.expressions.is_nullable(state));
            let is_lost =
                |ended: usize| moves[1 - ended].iter().any(|&(byte, _)| bytes_after[ended][usize::from(byte)]);
            if (0..2).any(|ended| is_whole[ended] && is_lost(ended)) {
                return Ok(Outcome::Clash);
            }
            if is_whole == [true, true] {
                outcome = Outcome::EndTogether;
            }
            for &(byte, next) in &moves[0] {
                if let Ok(index) = moves[1].binary_search_by_key(&byte, |&(byte, _)| byte) {
                    let states = [next, moves[1][index].1];
                    open.extend(seen.insert(states).then_some((states, true)));
                }
            }
        }
        Ok(outcome)
    }
}
