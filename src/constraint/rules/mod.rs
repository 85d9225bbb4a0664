//! Context-free rules: the one form that schemas, regexes and grammars are all read into.
//!
//! `trim` drops what no text can match, `cut` chooses the parts that llguidance's lexer takes whole, and `productions`
//! flattens the rest for its parser.

mod clashes;
mod cut;
mod productions;
mod regexes;
mod trim;

use std::fmt;

use anyhow::Result;
use llguidance::derivre::ExprRef;
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::budget::Budget;
pub use productions::Productions;
pub use regexes::Regexes;

#[derive(Clone, Debug)]
pub enum Expr {
    Text(String),
    /// One character of a set.
    Class(ClassUnicode),
    Sequence(Vec<Expr>),
    Choice(Vec<Expr>),
    /// At least, and perhaps at most, so many times.
    Repeat(Box<Expr>, u32, Option<u32>),
    Rule(usize),
    /// A regex that matches some text, and that the lexer takes whole.
    Lexeme {
        regex: ExprRef,
        shortest: u64,
    },
}

impl Expr {
    pub const EMPTY: Expr = Expr::Sequence(Vec::new());
    pub const NOTHING: Expr = Expr::Choice(Vec::new());

    pub fn text(text: impl Into<String>) -> Expr {
        Expr::Text(text.into())
    }

    pub fn range(first: char, last: char) -> Expr {
        Expr::Class(ClassUnicode::new([ClassUnicodeRange::new(first, last)]))
    }

    pub fn any_character() -> Expr {
        Expr::range('\0', char::MAX)
    }

    pub fn repeated(self, min: u32, max: Option<u32>) -> Expr {
        if max.is_some_and(|max| max < min) { Expr::NOTHING } else { Expr::Repeat(Box::new(self), min, max) }
    }

    pub fn optional(self) -> Expr {
        self.repeated(0, Some(1))
    }

    fn parts(&self) -> &[Expr] {
        match self {
            Expr::Sequence(parts) | Expr::Choice(parts) => parts,
            Expr::Repeat(inner, ..) => std::slice::from_ref(inner),
            _ => &[],
        }
    }

    /// Visits this expression and all that it is made of, but not the rules that it names.
    fn visit(&self, visitor: &mut impl FnMut(&Expr)) {
        visitor(self);
        self.parts().iter().for_each(|part| part.visit(visitor));
    }

    /// The rules that it names, with repeats.
    fn rules(&self) -> Vec<usize> {
        let mut rules = Vec::new();
        self.visit(&mut |expr| {
            if let Expr::Rule(rule) = expr {
                rules.push(*rule);
            }
        });
        rules
    }
}

/// Rule 0 is the whole text.
pub struct Rules {
    bodies: Vec<Expr>,
    /// What an error calls each rule.
    places: Vec<String>,
    pub regexes: Regexes,
    pub budget: Budget,
}

/// No text matches the rules. It names the deepest rule at fault.
#[derive(Debug)]
pub struct Unsatisfiable(pub String);

impl fmt::Display for Unsatisfiable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no text can satisfy {}; loosen what contradicts itself, and give recursion a way to end", self.0)
    }
}

impl std::error::Error for Unsatisfiable {}

impl Rules {
    pub fn new(budget: Budget) -> Self {
        Self { bodies: Vec::new(), places: Vec::new(), regexes: Regexes::new(budget.clone()), budget }
    }

    /// A rule that matches nothing until it is defined.
    pub fn declare(&mut self, place: String) -> Result<usize> {
        self.budget.spend(40 + place.len() / 8)?;
        self.bodies.push(Expr::NOTHING);
        self.places.push(place);
        Ok(self.bodies.len() - 1)
    }

    pub fn define(&mut self, rule: usize, body: Expr) {
        self.bodies[rule] = body;
    }

    /// For rules whose texts and classes are already the right lexemes, as JSON's are.
    pub fn into_productions(mut self) -> Result<Productions> {
        trim::trim(&mut self)?;
        let flat = productions::Flat::new(&self.bodies, &mut self.regexes, &self.budget)?;
        Ok(Productions::new(flat, self.regexes))
    }

    /// For rules over single characters.
    pub fn cut_into_productions(mut self) -> Result<Productions> {
        trim::trim(&mut self)?;
        let flat = cut::cut(&mut self)?;
        Ok(Productions::new(flat, self.regexes))
    }

    /// For each rule, the rules that name it, once for each time.
    fn users(&self) -> Vec<Vec<usize>> {
        let mut users = vec![Vec::new(); self.bodies.len()];
        for (user, body) in self.bodies.iter().enumerate() {
            body.rules().into_iter().for_each(|rule| users[rule].push(user));
        }
        users
    }
}
