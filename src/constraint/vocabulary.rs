//! The tokenizer as llguidance sees it, and the limits on llguidance's work.

use std::sync::Arc;

use anyhow::Result;
use llguidance::api::ParserLimits;
use llguidance::toktrie::{InferenceCapabilities, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::rules::Productions;
use crate::model::Tokenizer;

/// Most tokens are plain text. Inside a string, each of these sets is allowed at once if its regex is, and only the few
/// tokens left over are tried one by one.
const SLICES: [&str; 3] = [r#"[^"\\\x00-\x1F\x7F]{1,10}"#, r#"[^"\\\x00-\x1F\x7F]{1,30}"#, r#"[^"\\\x00-\x1F\x7F]+"#];

pub struct Vocabulary {
    factory: ParserFactory,
    pub tokenizer: Arc<Tokenizer>,
    pub mask_width: usize,
}

impl Vocabulary {
    /// Compact JSON never holds a raw line break or tab. Without the thousands of tokens that do, a mask inside a string
    /// has far fewer to try.
    pub fn new(tokenizer: Arc<Tokenizer>, mask_width: usize, is_for_json: bool) -> Self {
        let (count, stop_ids) = (tokenizer.len() as u32, tokenizer.stop_ids());
        // A token without bytes is in no mask.
        let is_text = |id: u32| !tokenizer.is_added(id) && !stop_ids.contains(&id);
        let can_occur = |bytes: &[u8]| !is_for_json || bytes.iter().all(|&byte| byte >= b' ');
        let bytes =
            |id| tokenizer.bytes(id).filter(|bytes| is_text(id) && can_occur(bytes)).unwrap_or_default().to_vec();
        let tokens: Vec<_> = (0..count).map(bytes).collect();
        let trie = TokTrie::from(&TokRxInfo::new(count, stop_ids[0]), &tokens).with_eos_tokens(stop_ids);
        let speller: TokEnv = Arc::new(Speller { trie, tokenizer: tokenizer.clone() });
        let mut factory = ParserFactory::new(&speller, InferenceCapabilities::default(), &SLICES.map(String::from))
            .expect("the slices are valid regexes");
        *factory.quiet().limits_mut() = ParserLimits {
            initial_lexer_fuel: 2_000_000,
            step_lexer_fuel: 2_000_000,
            max_lexer_states: 100_000,
            max_items_in_row: 4_000,
            step_max_items: 1_000_000,
            verbose_errors: false,
            ..ParserLimits::default()
        };
        Self { factory, tokenizer, mask_width }
    }

    pub fn matcher(&self, productions: Productions) -> Result<Matcher> {
        Ok(Matcher::new(self.factory.create_parser_from_init_default(productions.into_llguidance()?)))
    }
}

/// Spells forced text.
struct Speller {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl TokenizerEnv for Speller {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// The tokenizer's own tokens, unless it would change the text, as Qwen's does by composing accents.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            let own = self.tokenizer.encode(text).ok().filter(|ids| self.tokenizer.decode(ids) == text.as_bytes());
            own.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}
