//! The rules as plain productions, `symbol → symbol symbol …`, which is what an Earley parser reads.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use llguidance::api::GrammarInit;
use llguidance::derivre::{ExprRef, RegexAst};
use llguidance::earley::lexerspec::LexerSpec;
use llguidance::earley::{Grammar, SymbolProps};

use super::{Budget, Expr, Regexes};

/// llguidance numbers its symbols in 16 bits, and adds some of its own.
const MAX_SYMBOLS: usize = 20_000;

/// Symbol 0 is the whole text, and no production names it.
pub struct Flat {
    pub symbols: Vec<Symbol>,
}

pub enum Symbol {
    Lexeme(ExprRef),
    /// Each production is a list of symbols.
    Productions(Vec<Vec<usize>>),
}

struct Flattener<'a> {
    symbols: Vec<Symbol>,
    of_lexeme: HashMap<ExprRef, usize>,
    of_rule: HashMap<usize, usize>,
    /// Rules that have a symbol, but no productions yet.
    pending: Vec<usize>,
    regexes: &'a mut Regexes,
    budget: &'a Budget,
}

impl Flat {
    /// Only the rules that rule 0 leads to are kept.
    pub fn new(bodies: &[Expr], regexes: &mut Regexes, budget: &Budget) -> Result<Flat> {
        let (of_lexeme, of_rule) = (HashMap::new(), HashMap::new());
        let mut flat = Flattener { symbols: Vec::new(), of_lexeme, of_rule, pending: Vec::new(), regexes, budget };
        // Twice, or llguidance would inline the rule, and it cannot start from a production that is empty.
        flat.add(vec![vec![1]; 2])?;
        flat.symbol(&Expr::Rule(0))?;
        while let Some(rule) = flat.pending.pop() {
            let productions = flat.productions(&bodies[rule])?;
            flat.symbols[flat.of_rule[&rule]] = Symbol::Productions(productions);
        }
        Ok(Flat { symbols: flat.symbols })
    }
}

impl Flattener<'_> {
    fn push(&mut self, symbol: Symbol) -> Result<usize> {
        ensure!(
            self.symbols.len() < MAX_SYMBOLS,
            "written as plain productions it passes the limit of {MAX_SYMBOLS} symbols; make it smaller"
        );
        self.symbols.push(symbol);
        Ok(self.symbols.len() - 1)
    }

    fn add(&mut self, productions: Vec<Vec<usize>>) -> Result<usize> {
        self.push(Symbol::Productions(productions))
    }

    fn productions(&mut self, expr: &Expr) -> Result<Vec<Vec<usize>>> {
        let options = if let Expr::Choice(options) = expr { options } else { std::slice::from_ref(expr) };
        let production = |option: &Expr| match option {
            Expr::Sequence(parts) => parts.iter().map(|part| self.symbol(part)).collect(),
            _ => Ok(vec![self.symbol(option)?]),
        };
        options.iter().map(production).collect()
    }

    fn symbol(&mut self, expr: &Expr) -> Result<usize> {
        self.budget.spend(8)?;
        match expr {
            Expr::Text(_) | Expr::Class(_) | Expr::Lexeme { .. } => match self.regexes.of(expr, &[])? {
                ExprRef::EMPTY_STRING => self.add(vec![vec![]]),
                regex => {
                    if !self.of_lexeme.contains_key(&regex) {
                        let symbol = self.push(Symbol::Lexeme(regex))?;
                        self.of_lexeme.insert(regex, symbol);
                    }
                    Ok(self.of_lexeme[&regex])
                }
            },
            Expr::Rule(rule) => {
                if !self.of_rule.contains_key(rule) {
                    let symbol = self.add(Vec::new())?;
                    self.of_rule.insert(*rule, symbol);
                    self.pending.push(*rule);
                }
                Ok(self.of_rule[rule])
            }
            Expr::Sequence(_) | Expr::Choice(_) => {
                let productions = self.productions(expr)?;
                self.add(productions)
            }
            Expr::Repeat(inner, min, max) => {
                let item = self.symbol(inner)?;
                let mut production = self.exactly(item, *min)?;
                match max {
                    Some(max) => production.extend(self.at_most(item, max - min)?),
                    // Recursion on the left keeps an Earley parser's rows short.
                    None => production.push(self.add(vec![vec![], vec![self.symbols.len(), item]])?),
                }
                self.add(vec![production])
            }
        }
    }

    /// By doubling, so that a count takes only as many symbols as it has bits.
    fn exactly(&mut self, item: usize, count: u32) -> Result<Vec<usize>> {
        if count <= 3 {
            return Ok(vec![item; count as usize]);
        }
        let pair = self.add(vec![vec![item, item]])?;
        Ok([self.exactly(pair, count / 2)?, vec![item; count as usize % 2]].concat())
    }

    /// Likewise, and with one way to match each count.
    fn at_most(&mut self, item: usize, count: u32) -> Result<Vec<usize>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        if count.is_multiple_of(2) || count == 1 {
            let more = [vec![item], self.at_most(item, count - 1)?].concat();
            return Ok(vec![self.add(vec![vec![], more])?]);
        }
        let pair = self.add(vec![vec![item, item]])?;
        Ok([self.at_most(pair, count / 2)?, self.at_most(item, 1)?].concat())
    }
}

/// All that llguidance needs, but for the tokenizer.
pub struct Productions {
    flat: Flat,
    regexes: Regexes,
}

impl Productions {
    pub(super) fn new(flat: Flat, regexes: Regexes) -> Self {
        Self { flat, regexes }
    }

    pub fn into_llguidance(self) -> Result<GrammarInit> {
        let (mut grammar, mut lexer) = (Grammar::new(None), LexerSpec::new()?);
        lexer.regex_builder = self.regexes.builder;
        // Nothing is skipped between lexemes.
        let grammar_id = lexer.setup_lexeme_class(RegexAst::NoMatch)?;
        let declare = |index: usize| {
            let properties = SymbolProps { grammar_id, is_start: index == 0, ..SymbolProps::default() };
            grammar.fresh_symbol_ext(&format!("s{index}"), properties)
        };
        let ids: Vec<_> = (0..self.flat.symbols.len()).map(declare).collect();
        for (symbol, &id) in self.flat.symbols.into_iter().zip(&ids) {
            match symbol {
                Symbol::Lexeme(regex) => {
                    let lexeme =
                        lexer.add_greedy_lexeme(String::new(), RegexAst::ExprRef(regex), false, None, usize::MAX)?;
                    grammar.make_terminal(id, lexeme, &lexer)?;
                }
                Symbol::Productions(productions) => {
                    for production in productions {
                        grammar.add_rule(id, production.into_iter().map(|symbol| ids[symbol]).collect())?;
                    }
                }
            }
        }
        Ok(GrammarInit::Internal(grammar, lexer))
    }
}
