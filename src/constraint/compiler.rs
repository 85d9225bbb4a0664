//! From a schema, a regex or a grammar to a constraint, by the faster path that can take it.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde_json::Value;

use super::schema::Schema;
use super::vocabulary::Vocabulary;
use super::{Grammar, Outline, Trie, syntax};
use crate::model::Tokenizer;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Schema(Value),
    /// The whole text must match.
    Regex(String),
    /// GBNF if its first rule has `::=`, or else Lark.
    Grammar(String),
}

impl Source {
    /// A text that only equal sources share. Unlike `==`, it tells apart schemas whose keys differ in order.
    pub fn key(&self) -> String {
        match self {
            Source::Schema(schema) => format!("schema {schema}"),
            Source::Regex(text) => format!("regex {text}"),
            Source::Grammar(text) => format!("grammar {text}"),
        }
    }

    /// Finds the faults that need no tokenizer to be found.
    pub fn check(&self) -> Result<()> {
        match self {
            Source::Schema(schema) => Outline::of(schema).map(drop),
            Source::Regex(text) => syntax::read_regex(text).map(drop),
            Source::Grammar(text) => syntax::read_grammar(text).map(drop),
        }
    }
}

#[derive(Clone)]
pub enum Compiled {
    /// Every mask is known ahead.
    Trie(Arc<Trie>),
    /// The host computes each mask as the answer is written.
    Grammar(Arc<Grammar>),
}

/// Compiles for one model's tokenizer.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    mask_width: usize,
    /// Each is built for the first general grammar of its kind, since a trie has no need of it.
    for_json: OnceLock<Arc<Vocabulary>>,
    for_any_text: OnceLock<Arc<Vocabulary>>,
}

impl Compiler {
    /// `mask_width` is the number of rows of the model's head.
    pub fn new(tokenizer: Arc<Tokenizer>, mask_width: usize) -> Compiler {
        Compiler { tokenizer, mask_width, for_json: OnceLock::new(), for_any_text: OnceLock::new() }
    }

    pub fn compile(&self, source: &Source) -> Result<Compiled> {
        if let Source::Schema(schema) = source {
            let outline = Schema::read(schema)?.outline()?;
            if outline.is_finite {
                return Ok(Compiled::Trie(Arc::new(Trie::build(&outline.fields, &self.tokenizer, self.mask_width)?)));
            }
        }
        Ok(Compiled::Grammar(Arc::new(self.grammar(source)?)))
    }

    /// The general path, even for a schema that the trie could take.
    pub fn grammar(&self, source: &Source) -> Result<Grammar> {
        let (productions, schema) = match source {
            Source::Schema(schema) => {
                let schema = Schema::read(schema)?;
                (schema.productions(None, &[])?, Some(schema))
            }
            Source::Regex(text) => (syntax::read_regex(text)?, None),
            Source::Grammar(text) => (syntax::read_grammar(text)?, None),
        };
        Grammar::new(productions, schema, self.vocabulary(source).clone())
    }

    /// Does now what the first general grammar like `source` would do for all that follow.
    pub fn index_vocabulary(&self, source: &Source) {
        self.vocabulary(source);
    }

    fn vocabulary(&self, source: &Source) -> &Arc<Vocabulary> {
        let is_json = matches!(source, Source::Schema(_));
        let kept = if is_json { &self.for_json } else { &self.for_any_text };
        kept.get_or_init(|| Arc::new(Vocabulary::new(self.tokenizer.clone(), self.mask_width, is_json)))
    }
}
