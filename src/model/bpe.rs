//! Byte-level BPE on plain text: reads `tokenizer.json` and hands its parts to the tokenizers crate.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, BpeConfig, Vocab};
use tokenizers::normalizers::NFC;
use tokenizers::pipeline::{Model, Normalizer, PostProcessor, PreTokenizer};
use tokenizers::pre_tokenizers::Split;
use tokenizers::vocab::AddedVocabulary;
use tokenizers::{EncodeOptions, Tokenizer};

pub(super) const SUPPORTED: &str = "use a model with a tokenizer like that of Qwen, SmolLM2 or Llama 3";

/// What is read of `tokenizer.json`. Truncation, padding and the post-processor (a second BOS) are left out.
#[derive(Deserialize)]
pub(super) struct TokenizerFile {
    pub version: String,
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    pub model: ModelSection,
}

/// A marker such as `<|im_end|>` or `<tool_call>`, which only a chat template or the model may write.
#[derive(Clone, Deserialize)]
pub(super) struct AddedToken {
    pub id: u32,
    pub content: String,
    #[serde(default)]
    pub lstrip: bool,
    #[serde(default)]
    pub rstrip: bool,
}

#[derive(Deserialize)]
pub(super) struct ModelSection {
    pub vocab: Vocab,
    pub merges: Vec<Merge>,
    #[serde(default)]
    pub ignore_merges: bool,
    #[serde(default)]
    pub byte_level: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Merge {
    Spaced(String),
    Pair(String, String),
}

type Built = tokenizers::Result<Tokenizer>;

/// An encoder that knows no added token, so that no text can spell one.
pub(super) struct Encoder {
    built: Arc<LazyLock<Built, Box<dyn FnOnce() -> Built + Send>>>,
    /// The file that it came from.
    origin: String,
}

impl Encoder {
    /// Builds the merge tables on another thread, where they overlap the loading of weights: they take most of a
    /// tokenizer's start. The first [`Encoder::encode`] waits for them.
    pub fn start(file: TokenizerFile, origin: &str) -> Result<Self> {
        let (normalizers, pre_tokenizer) = (normalizers(&file.normalizer)?, pre_tokenizer(&file)?);
        let build = move || {
            Ok(Tokenizer::from_parts(
                AddedVocabulary::new(),
                normalizers,
                None,
                pre_tokenizer,
                Model::BPE(merge_tables(file.model)?),
                PostProcessor::default(),
                None,
                BTreeMap::new(),
                None,
                None,
            ))
        };
        let encoder = Self { built: Arc::new(LazyLock::new(Box::new(build))), origin: origin.into() };
        let shared = encoder.built.clone();
        std::thread::Builder::new().spawn(move || LazyLock::force(&shared).is_ok())?;
        Ok(encoder)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let built = LazyLock::force(&self.built).as_ref();
        let tokenizer = built.map_err(|error| {
            anyhow!("{}: {}; it is damaged, so get it again", self.origin, error.to_string().escape_debug())
        })?;
        let mut tokens = Vec::new();
        tokenizer
            .encode_into(text, &EncodeOptions::no_specials(), &mut tokens)
            .map_err(|error| anyhow!("cannot tokenise the text: {error}"))?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }
}

fn merge_tables(model: ModelSection) -> tokenizers::Result<BPE> {
    let pair = |merge| match merge {
        Merge::Pair(left, right) => Ok((left, right)),
        Merge::Spaced(both) => match both.split_once(' ') {
            Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
            None => Err(format!("the merge {both:?} is not two tokens")),
        },
    };
    let mut config = BpeConfig::default();
    config.byte_level = true;
    config.ignore_merges = model.ignore_merges;
    config.vocab = model.vocab;
    config.merges = model.merges.into_iter().map(pair).collect::<Result<_, _>>()?;
    BPE::from_config(config)
}

fn normalizers(setting: &Value) -> Result<Vec<Normalizer>> {
    match setting["type"].as_str() {
        None => Ok(Vec::new()),
        Some("Sequence") if setting["normalizers"] == json!([]) => Ok(Vec::new()),
        Some("NFC") => Ok(vec![Normalizer::NFC(NFC)]),
        Some(other) => bail!("the normalizer {other:?} is not supported; {SUPPORTED}"),
    }
}

/// Loads the pre-tokeniser around a vocabulary of one token. Given the whole file, the library's loader would parse
/// and print the vocabulary twice more.
fn pre_tokenizer(file: &TokenizerFile) -> Result<PreTokenizer> {
    let mut document = json!({
        "version": file.version,
        "pre_tokenizer": file.pre_tokenizer,
        "model": {"type": "BPE", "byte_level": file.model.byte_level, "merges": []},
    });
    tokenizers::canonicalize_value(&mut document)?;
    ensure!(document["model"]["byte_level"] == true, "the tokenizer is not byte-level BPE; {SUPPORTED}");
    ensure!(document["piece_normalizer"].is_null(), "add_prefix_space is not supported; {SUPPORTED}");
    document["model"]["vocab"] = json!({"a": 0});
    let loaded = tokenizers::from_json(&document.to_string());
    let loaded = loaded.map_err(|error| anyhow!("pre_tokenizer: {error}; {SUPPORTED}"))?;

    // The library loads a pattern that it has no splitter for, and then panics on cloning it.
    let steps = match loaded.get_pre_tokenizer() {
        PreTokenizer::Sequence(steps) => steps.pre_tokenizers(),
        only => std::slice::from_ref(only),
    };
    for step in steps {
        if let PreTokenizer::Split(split) = step {
            let is_known = Split::new(split.pattern.clone(), split.behavior, split.invert).is_ok();
            ensure!(is_known, "the pattern in pre_tokenizer is not supported; {SUPPORTED}");
        }
    }
    Ok(loaded.get_pre_tokenizer().clone())
}
