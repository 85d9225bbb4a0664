//! What GBNF and Lark have in common: named rules, alternatives, groups, repeats and quoted text.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Error, Result, anyhow};

use crate::constraint::budget::Budget;
use crate::constraint::rules::{Expr, Rules};

/// Of groups and repeats inside one rule.
const MAX_DEPTH: usize = 64;

pub trait Dialect {
    /// The marks that begin a comment.
    const COMMENTS: &[&str];

    /// Whether the rule being read is over, because the next one begins here.
    fn ends_rule(&mut self, reader: &mut Reader) -> bool;

    /// One item, without its repeats. Groups in `(…)` are the reader's.
    fn item(&mut self, reader: &mut Reader) -> Result<Expr>;

    /// A repeat other than `*`, `+`, `?` and `{…}`, if one comes next.
    fn repeat(&mut self, _reader: &mut Reader) -> Result<Option<(u32, Option<u32>)>> {
        Ok(None)
    }
}

pub struct Reader<'a> {
    text: &'a str,
    pub rest: &'a str,
    comments: &'static [&'static str],
    pub rules: Rules,
    names: HashMap<&'a str, Name<'a>>,
    depth: usize,
}

struct Name<'a> {
    rule: usize,
    /// The text from its first mention on.
    mentioned_at: &'a str,
    is_defined: bool,
}

impl<'a> Reader<'a> {
    pub fn new<D: Dialect>(text: &'a str) -> Self {
        let rules = Rules::new(Budget::default());
        Self { text, rest: text, comments: D::COMMENTS, rules, names: HashMap::new(), depth: 0 }
    }

    pub fn error(&self, message: impl Display) -> Error {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        anyhow!("line {}, column {column}: {message}", before.matches('\n').count() + 1)
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        match self.rest.chars().next() {
            Some(found) => self.error(format!("found {found:?}; write {wanted}")),
            None => self.error(format!("the grammar ends; write {wanted}")),
        }
    }

    /// Skips white space and comments, and gives the next character.
    pub fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        while self.comments.iter().any(|mark| self.rest.starts_with(mark)) {
            self.rest = self.rest.trim_start_matches(|character| character != '\n').trim_start();
        }
        self.rest.chars().next()
    }

    /// Takes `mark` if it comes next, after any white space.
    pub fn take(&mut self, mark: &str) -> bool {
        self.peek();
        self.take_here(mark)
    }

    pub fn take_here(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, mark: &str) -> Result<()> {
        if self.take(mark) { Ok(()) } else { Err(self.unexpected(&format!("`{mark}`"))) }
    }

    pub fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    /// Whether `read` succeeds here. It takes nothing.
    pub fn sees(&mut self, read: impl FnOnce(&mut Self) -> bool) -> bool {
        let rest = self.rest;
        let seen = read(self);
        self.rest = rest;
        seen
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.peek();
        let is_in_name = |&(at, c): &(usize, char)| {
            c.is_ascii_alphanumeric() || c == '_' || (c == '-' && !self.rest[at..].starts_with("->"))
        };
        let name;
        (name, self.rest) = self.rest.split_at(self.rest.char_indices().take_while(is_in_name).count());
        (!name.is_empty()).then_some(name)
    }

    pub fn count(&mut self) -> Result<Option<u32>> {
        self.peek();
        let digits = self.take_while(|character| character.is_ascii_digit());
        let count = (!digits.is_empty()).then(|| digits.parse()).transpose();
        count.map_err(|_| self.error("the count is too large; write a smaller one"))
    }

    /// The rule of this name, which may be defined later.
    pub fn rule(&mut self, name: &'a str) -> Result<usize> {
        if !self.names.contains_key(name) {
            let rule = self.rules.declare(format!("the rule `{name:.80}`"))?;
            self.names.insert(name, Name { rule, mentioned_at: self.rest, is_defined: false });
        }
        Ok(self.names[name].rule)
    }

    pub fn define(&mut self, name: &'a str, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<()> {
        let rule = self.rule(name)?;
        if self.names.get_mut(name).is_some_and(|name| std::mem::replace(&mut name.is_defined, true)) {
            return Err(self.error(format!("`{name:.80}` is defined twice; join the two with `|`")));
        }
        let body = read(self)?;
        self.rules.define(rule, body);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Rules> {
        match self.names.iter().filter(|(_, name)| !name.is_defined).min_by_key(|(_, name)| name.rule) {
            None => Ok(self.rules),
            Some((name, Name { mentioned_at, .. })) => {
                self.rest = mentioned_at;
                Err(self.error(format!("there is no rule `{name:.80}`; define it")))
            }
        }
    }

    /// Alternatives, up to the end of the rule or the group.
    pub fn choice(&mut self, dialect: &mut impl Dialect) -> Result<Expr> {
        let mut options = vec![self.sequence(dialect)?];
        while self.take("|") {
            options.push(self.sequence(dialect)?);
        }
        Ok(if options.len() == 1 { options.remove(0) } else { Expr::Choice(options) })
    }

    /// What follows an opening bracket, up to `closer`.
    pub fn group(&mut self, dialect: &mut impl Dialect, closer: &str) -> Result<Expr> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error(format!("groups nest past the limit of {MAX_DEPTH}; give an inner one a rule")));
        }
        let inner = self.choice(dialect)?;
        self.depth -= 1;
        self.expect(closer).map(|()| inner)
    }

    fn sequence(&mut self, dialect: &mut impl Dialect) -> Result<Expr> {
        let mut parts = Vec::new();
        self.rules.budget.spend(4)?;
        while !matches!(self.peek(), None | Some('|' | ')' | ']')) && !dialect.ends_rule(self) {
            self.rules.budget.spend(8)?;
            let mut item = if self.take("(") { self.group(dialect, ")")? } else { dialect.item(self)? };
            let mut repeats = 0;
            while let Some((min, max)) = self.repeat(dialect)? {
                repeats += 1;
                if max.is_some_and(|max| max < min) {
                    return Err(self.error("the repeat's counts are the wrong way round; write the lower one first"));
                } else if repeats > 2 {
                    return Err(self.error("repeats follow one another past the limit of 2; keep one"));
                }
                item = item.repeated(min, max);
            }
            parts.push(item);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Expr::Sequence(parts) })
    }

    fn repeat(&mut self, dialect: &mut impl Dialect) -> Result<Option<(u32, Option<u32>)>> {
        if dialect.ends_rule(self) {
            return Ok(None);
        }
        for (mark, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(mark) {
                return Ok(Some(counts));
            }
        }
        if !self.take("{") {
            return dialect.repeat(self);
        }
        let min = self.count()?;
        let max = if self.take(",") { self.count()? } else { Some(min.ok_or_else(|| self.unexpected("a count"))?) };
        self.expect("}").map(|()| Some((min.unwrap_or(0), max)))
    }

    /// What follows an opening quote.
    pub fn quoted(&mut self) -> Result<String> {
        let mut text = String::new();
        while !self.take_here("\"") {
            text.push(self.character("a closing `\"`")?);
        }
        self.rules.budget.spend(text.len()).map(|()| text)
    }

    /// One character, perhaps escaped. Where the text ends instead, the error asks for `closer`.
    pub fn character(&mut self, closer: &str) -> Result<char> {
        let is_escaped = self.take_here("\\");
        let character = self.rest.chars().next().ok_or_else(|| self.unexpected(closer))?;
        let (meaning, digits) = match character {
            _ if !is_escaped || character.is_ascii_punctuation() => (character, 0),
            'n' => ('\n', 0),
            'r' => ('\r', 0),
            't' => ('\t', 0),
            'f' => ('\x0c', 0),
            'x' => (character, 2),
            'u' => (character, 4),
            'U' => (character, 8),
            _ => return Err(self.unexpected("an escape such as \\n, \\x41, \\u00e9 or \\\\")),
        };
        self.rest = &self.rest[character.len_utf8()..];
        if digits == 0 {
            return Ok(meaning);
        }
        let hex = self.rest.get(..digits).filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let coded = hex.and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?));
        let coded = coded.ok_or_else(|| self.unexpected(&format!("the {digits} hexadecimal digits of a character")))?;
        self.rest = &self.rest[digits..];
        Ok(coded)
    }
}
