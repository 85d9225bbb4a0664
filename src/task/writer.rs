//! Starts answers that are written token by token: free, under a trie, or under a grammar.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::constraint::{Compiled, Grammar, StartError};
use crate::engine::decode::{Constraint, Decoder, Finish, ForcedTokens, Guide, Writing};
use crate::engine::{Engine, Mask};
use crate::model::Tokenizer;

/// The default limit of an answer that has no longest form.
const DEFAULT_MAX_TOKENS: usize = 512;

#[derive(Clone)]
pub struct Writer {
    rule: Rule,
    any_token: Mask,
    tokenizer: Arc<Tokenizer>,
    pub(super) writing: Writing,
}

#[derive(Clone)]
enum Rule {
    None,
    Trie(Arc<Constraint>),
    Grammar(Arc<Grammar>, ForcedTokens),
}

impl Writer {
    pub fn new(
        engine: &mut Engine,
        tokenizer: &Arc<Tokenizer>,
        constraint: Option<&Compiled>,
        forced: ForcedTokens,
        mut writing: Writing,
    ) -> Result<Self> {
        writing.sampling.check()?;
        let rule = match constraint {
            None => Rule::None,
            Some(Compiled::Trie(trie)) => Rule::Trie(engine.constraint(trie.clone(), forced)?),
            Some(Compiled::Grammar(grammar)) => Rule::Grammar(grammar.clone(), forced),
        };
        if !matches!(rule, Rule::Trie(_)) {
            writing.max_tokens.get_or_insert(DEFAULT_MAX_TOKENS);
        }
        Ok(Self { rule, any_token: engine.any_token(), tokenizer: tokenizer.clone(), writing })
    }

    /// Under a grammar, grounded fields come from `ticket`, and the `fixed` fields have these values.
    pub fn decoder(&self, ticket: &str, fixed: &[(String, Value)]) -> Box<dyn Decoder> {
        let guide = match &self.rule {
            Rule::None => Guide::Free,
            Rule::Trie(constraint) => Guide::Trie(constraint.clone()),
            Rule::Grammar(grammar, forced) => match (grammar.start(ticket, fixed), forced) {
                (Ok(cursor), ForcedTokens::TakeNoStep) => Guide::Grammar(cursor),
                (Ok(cursor), ForcedTokens::TakeSteps) => Guide::GrammarStepwise(cursor),
                (Err(StartError::Ungrounded(cause)), _) => return Box::new(Finish::Ungrounded(cause)),
                (Err(StartError::Failed(cause)), _) => return Box::new(Finish::TooComplex(cause)),
            },
        };
        guide.decoder(self.any_token, &self.tokenizer, self.writing)
    }
}
