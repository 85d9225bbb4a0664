//! The general path: schemas, regexes and grammars through llguidance, against references that share no code with it.

mod grammars;
mod grounding;
mod regexes;
mod schemas;
mod soundness;
mod test_suite;

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use serde_json::Value;
use trieage::constraint::{Compiled, Compiler, Source, Walker};
use trieage::model::{Tokenizer, open_tokenizer};

use crate::support::models::fixture;

tests![; grammars::trials(), grounding::trials(), regexes::trials(), schemas::trials(), soundness::trials(), test_suite::trials()];

/// A tokenizer, and a compiler for it.
struct Rig {
    tokenizer: Arc<Tokenizer>,
    compiler: Compiler,
}

static TINY: LazyLock<Rig> = LazyLock::new(|| Rig::of(&fixture("tiny-qwen2")).expect("the fixture opens"));

impl Rig {
    fn of(model: &str) -> Result<Rig> {
        let (config, tokenizer) = open_tokenizer(model, &|_| {})?;
        let tokenizer = Arc::new(tokenizer);
        Ok(Rig { compiler: Compiler::new(tokenizer.clone(), config.vocabulary), tokenizer })
    }

    /// Never the trie.
    fn general(&self, source: &Source) -> Result<Compiled> {
        Ok(Compiled::Grammar(Arc::new(self.compiler.grammar(source)?)))
    }

    fn schema(&self, schema: &Value) -> Result<Compiled> {
        self.general(&Source::Schema(schema.clone()))
    }

    fn walker<'a>(&'a self, compiled: &'a Compiled) -> Result<Walker<'a>> {
        Ok(Walker::new(compiled, "", &self.tokenizer)?)
    }

    fn accepts(&self, compiled: &Compiled, text: &str) -> Result<bool> {
        Ok(self.walker(compiled)?.follow(text)?.is_complete)
    }

    /// The text of a random walk, which must end.
    fn wander(&self, walker: Walker, seed: u64) -> Result<String> {
        let walk = walker.wander(seed)?;
        let text = String::from_utf8(self.tokenizer.decode(&walk.tokens))?;
        assert!(walk.is_complete, "the walk with seed {seed} does not end: {text:.300}");
        Ok(text)
    }

    #[track_caller]
    fn assert_verdicts(&self, source: &Source, accept: &[&str], reject: &[&str]) -> Result<()> {
        let compiled = self.compiler.compile(source)?;
        for (texts, wanted) in [(accept, true), (reject, false)] {
            for text in texts {
                assert_eq!(self.accepts(&compiled, text)?, wanted, "{text} under {source:?}");
            }
        }
        Ok(())
    }
}

fn validator(schema: &Value) -> Result<jsonschema::Validator> {
    Ok(jsonschema::options().should_validate_formats(true).build(schema)?)
}

/// Every text of these letters, up to a length.
fn all_texts(letters: &str, longest: usize) -> Vec<String> {
    let mut texts = vec![String::new()];
    for index in 0.. {
        let Some(start) = texts.get(index).filter(|text| text.chars().count() < longest).cloned() else { break };
        texts.extend(letters.chars().map(|letter| format!("{start}{letter}")));
    }
    texts
}
