//! Regexes in the form of llguidance's lexer. Equal ones are stored once, and get the same `ExprRef`.

use anyhow::Result;
use llguidance::derivre::{ExprRef, RegexAst, RegexBuilder};
use regex_syntax::hir::{Class, ClassUnicode, Hir};

use super::trim::shortest;
use super::{Budget, Expr};

pub struct Regexes {
    pub(super) builder: RegexBuilder,
    pub(super) budget: Budget,
}

impl Regexes {
    pub fn new(budget: Budget) -> Self {
        Self { builder: RegexBuilder::new(), budget }
    }

    /// Every rule that `expr` names must have its regex in `rules`.
    pub(super) fn of(&mut self, expr: &Expr, rules: &[Option<ExprRef>]) -> Result<ExprRef> {
        let parts = expr.parts().iter().map(|part| self.of(part, rules).map(RegexAst::ExprRef));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        let ast = match expr {
            Expr::Text(text) => RegexAst::Literal(text.clone()),
            Expr::Class(class) => self.class(class)?,
            Expr::Sequence(_) => RegexAst::Concat(parts),
            Expr::Choice(_) => RegexAst::Or(parts),
            Expr::Repeat(_, min, max) => RegexAst::Repeat(Box::new(parts.remove(0)), *min, max.unwrap_or(u32::MAX)),
            Expr::Rule(rule) => return Ok(rules[*rule].expect("a regex names only rules that are regexes")),
            Expr::Lexeme { regex, .. } => return Ok(*regex),
        };
        self.add(&ast)
    }

    fn class(&self, class: &ClassUnicode) -> Result<RegexAst> {
        if !class.is_ascii() {
            self.budget.spend(40 + 10 * class.ranges().len())?;
            return Ok(RegexAst::Regex(Hir::class(Class::Unicode(class.clone())).to_string()));
        }
        let mut words = vec![0; 256 / 32];
        for byte in class.iter().flat_map(|range| range.start() as usize..=range.end() as usize) {
            words[byte / 32] |= 1 << (byte % 32);
        }
        Ok(RegexAst::ByteSet(words))
    }

    fn add(&mut self, ast: &RegexAst) -> Result<ExprRef> {
        self.metered(|builder| builder.mk(ast))
    }

    fn metered(&mut self, build: impl FnOnce(&mut RegexBuilder) -> Result<ExprRef>) -> Result<ExprRef> {
        let before = self.builder.exprset().cost();
        let regex = build(&mut self.builder)?;
        self.budget.spend(2 + (self.builder.exprset().cost() - before) as usize)?;
        Ok(regex)
    }

    /// One lexeme for the texts that match all of `required` and none of `forbidden`, or [`Expr::NOTHING`].
    pub fn lexeme(&mut self, required: &[Expr], forbidden: &[Expr]) -> Result<Expr> {
        let lengths: Option<Vec<u64>> = required.iter().map(|expr| shortest(expr, &[])).collect();
        let Some(shortest) = lengths.and_then(|lengths| lengths.into_iter().max()) else { return Ok(Expr::NOTHING) };
        let regex = self.intersection(required, forbidden)?;
        let is_empty = !self.builder.exprset().is_positive(regex) && self.automaton(regex)?.always_empty();
        Ok(if is_empty { Expr::NOTHING } else { Expr::Lexeme { regex, shortest } })
    }

    pub fn intersection(&mut self, required: &[Expr], forbidden: &[Expr]) -> Result<ExprRef> {
        let mut parts = Vec::new();
        for (index, expr) in required.iter().chain(forbidden).enumerate() {
            let part = RegexAst::ExprRef(self.of(expr, &[])?);
            parts.push(if index < required.len() { part } else { RegexAst::Not(Box::new(part)) });
        }
        self.add(&RegexAst::And(parts))
    }

    /// Its states are made as they are reached, but for those on the way to a first match.
    pub fn automaton(&self, regex: ExprRef) -> Result<llguidance::derivre::Regex> {
        let expressions = self.builder.exprset();
        self.budget.spend(100 + expressions.len() / 8)?;
        let automaton = self.builder.to_regex_limited(regex, self.budget.left() as u64 / 2);
        // Running out of fuel is its only error.
        let cost = automaton.as_ref().map_or(u64::MAX, |automaton| automaton.cost().saturating_sub(expressions.cost()));
        self.budget.spend((cost as usize).saturating_mul(2))?;
        automaton
    }

    /// Any run of neighbouring pieces, as a suffix automaton: its size is linear in theirs.
    pub fn runs_of(&mut self, pieces: Vec<&str>) -> Result<Expr> {
        let regex = self.metered(|builder| llguidance::substring::substring(builder, pieces))?;
        Ok(Expr::Lexeme { regex, shortest: 0 })
    }

    /// Digits, with up to `places` more after a point, that are a multiple of `divisor` × 10^-`places`.
    pub fn multiples(&mut self, divisor: u32, places: u32) -> Result<Expr> {
        Ok(Expr::Lexeme { regex: self.add(&RegexAst::MultipleOf(divisor, places))?, shortest: 1 })
    }
}
