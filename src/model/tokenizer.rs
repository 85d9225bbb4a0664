//! Text to token ids and back, for byte-level BPE vocabularies.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::bpe::{AddedToken, Encoder, TokenizerFile};
use super::json::read_json;

pub struct Tokenizer {
    encoder: Encoder,
    /// By id; empty where an id has no token.
    token_bytes: Vec<Vec<u8>>,
    added: BTreeMap<u32, AddedToken>,
    /// The bytes that UTF-8 can hold and the vocabulary cannot.
    missing_bytes: Vec<u8>,
    stop_ids: Vec<u32>,
}

impl Tokenizer {
    /// Reads a `tokenizer.json` whose ids must all be below `vocabulary`, the number of rows in the model's head.
    pub(super) fn read(path: &Path, vocabulary: usize) -> Result<Self> {
        let origin = path.display().to_string();
        Self::build(read_json(path)?, vocabulary, &origin).context(origin)
    }

    pub(super) fn build(file: TokenizerFile, vocabulary: usize, origin: &str) -> Result<Self> {
        let token_bytes = token_bytes(&file, vocabulary)?;
        let mut has_token = [false; 256];
        for bytes in token_bytes.iter().filter(|bytes| bytes.len() == 1) {
            has_token[usize::from(bytes[0])] = true;
        }
        let missing_bytes = (0..=0xBF).chain(0xC2..=0xF4).filter(|&byte| !has_token[usize::from(byte)]).collect();

        let added = file.added_tokens.iter().filter(|token| !token.content.is_empty());
        let added = added.map(|token| (token.id, token.clone())).collect();
        Ok(Self { encoder: Encoder::start(file, origin)?, token_bytes, added, missing_bytes, stop_ids: Vec::new() })
    }

    pub(super) fn with_stop_ids(mut self, mut ids: Vec<u32>) -> Result<Self> {
        ids.retain(|&id| self.bytes(id).is_some());
        let mut seen = HashSet::new();
        ids.retain(|&id| seen.insert(id));
        ensure!(!ids.is_empty(), "no token of the vocabulary ends an answer; set eos_token_id in config.json");
        self.stop_ids = ids;
        Ok(self)
    }

    /// Encodes plain text: no added token comes out, whatever the text spells. A character that the vocabulary cannot
    /// spell is read as U+FFFD, so that its neighbours do not run together.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encoder.encode(&self.spellable(text))?;
        if let Some(token) = ids.iter().find_map(|id| self.added.get(id)) {
            bail!("this vocabulary can spell {:?} only as a control token; take it out of the text", token.content);
        }
        Ok(ids)
    }

    fn spellable<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let can_spell = |text: &str| !text.bytes().any(|byte| self.missing_bytes.contains(&byte));
        if can_spell(text) {
            return Cow::Borrowed(text);
        }
        text.chars()
            .map(|c| if can_spell(c.encode_utf8(&mut [0; 4])) { c } else { char::REPLACEMENT_CHARACTER })
            .collect()
    }

    /// What a token stands for, which may be part of a character. `None` for an id that only pads the head.
    pub fn bytes(&self, id: u32) -> Option<&[u8]> {
        self.token_bytes.get(id as usize).map(Vec::as_slice).filter(|bytes| !bytes.is_empty())
    }

    pub fn decode(&self, ids: &[u32]) -> Vec<u8> {
        ids.iter().filter_map(|&id| self.bytes(id)).flatten().copied().collect()
    }

    /// The tokens that end an answer; never empty.
    pub fn stop_ids(&self) -> &[u32] {
        &self.stop_ids
    }

    pub fn is_added(&self, id: u32) -> bool {
        self.added.contains_key(&id)
    }

    /// One more than the highest id that has a token.
    #[expect(clippy::len_without_is_empty, reason = "a vocabulary is never empty")]
    pub fn len(&self) -> usize {
        self.token_bytes.len()
    }

    pub(super) fn added_tokens(&self) -> impl Iterator<Item = &AddedToken> {
        self.added.values()
    }
}

fn token_bytes(file: &TokenizerFile, vocabulary: usize) -> Result<Vec<Vec<u8>>> {
    let ids = file.model.vocab.values().copied().chain(file.added_tokens.iter().map(|token| token.id));
    let count = ids.max().context("the vocabulary is empty")? as usize + 1;
    ensure!(
        count <= vocabulary,
        "it has {count} ids, but vocab_size in config.json is {vocabulary}; take both files from the same model"
    );
    let alphabet = byte_alphabet();
    let mut table = vec![Vec::new(); count];
    for (token, &id) in &file.model.vocab {
        let bytes: Option<Vec<u8>> = token.chars().map(|c| *alphabet.get(c as usize)?).collect();
        table[id as usize] = bytes.unwrap_or_else(|| token.clone().into_bytes());
    }
    for token in &file.added_tokens {
        table[token.id as usize] = token.content.clone().into_bytes();
    }
    Ok(table)
}

/// The byte that each code point stands for in a vocabulary: printable bytes keep their own, the rest count from 256.
fn byte_alphabet() -> Vec<Option<u8>> {
    let is_printable = |byte: &u8| matches!(byte, 33..=126 | 161..=172 | 174..=255);
    let printable = (0..=255).map(|byte| Some(byte).filter(is_printable));
    printable.chain((0..=255).filter(|byte| !is_printable(byte)).map(Some)).collect()
}
