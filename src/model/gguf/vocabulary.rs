//! The tokenizer and the chat template, from GGUF's metadata.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use serde_json::{Value, json};

use super::GET_AGAIN;
use crate::model::bpe::{AddedToken, Merge, ModelSection, SUPPORTED, TokenizerFile};
use crate::model::{Architecture, ChatTemplate, Config, Tokenizer};

pub(super) const TOKENS: &str = "tokenizer.ggml.tokens";

/// Values of `tokenizer.ggml.token_type`.
const NORMAL: i64 = 1;
const UNUSED: i64 = 5;

const QWEN2_PATTERN: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub(super) fn list<'a>(metadata: &'a Metadata, key: &str) -> Result<&'a [MetadataValue]> {
    match metadata.get(key) {
        Some(MetadataValue::Array(list)) if !list.values.is_empty() => Ok(&list.values),
        _ => bail!("it has no list {key}; {SUPPORTED}"),
    }
}

fn texts<'a>(metadata: &'a Metadata, key: &str) -> Result<Vec<&'a str>> {
    let texts: Option<_> = list(metadata, key)?.iter().map(MetadataValue::as_str).collect();
    texts.with_context(|| format!("{key} is not a list of strings; {GET_AGAIN}"))
}

/// The id and text of the token with a role such as `eos`.
fn named_token<'a>(metadata: &'a Metadata, role: &str) -> Option<(u32, &'a str)> {
    let id = u32::try_from(metadata.get_u64(&format!("tokenizer.ggml.{role}_token_id"))?).ok()?;
    Some((id, list(metadata, TOKENS).ok()?.get(id as usize)?.as_str()?))
}

pub fn tokenizer(metadata: &Metadata, config: &Config, path: &Path) -> Result<Tokenizer> {
    let origin = path.display().to_string();
    let read = || {
        let tokenizer = Tokenizer::build(tokenizer_file(metadata)?, config.vocabulary, &origin)?;
        let (end, _) =
            named_token(metadata, "eos").context("it has no tokenizer.ggml.eos_token_id to end an answer")?;
        let others = ["eot", "eom"].into_iter().filter_map(|role| Some(named_token(metadata, role)?.0));
        // A file has room for one id of each role, so the model's other ends are known by their text.
        let ends: &[&str] = match config.architecture {
            Architecture::Llama => &["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"],
            Architecture::Qwen2 | Architecture::Qwen3 => &["<|im_end|>", "<|endoftext|>"],
        };
        let by_text = tokenizer.added_tokens().filter(|token| ends.contains(&token.content.as_str()));
        let stop_ids = [end].into_iter().chain(others).chain(by_text.map(|token| token.id)).collect();
        tokenizer.with_stop_ids(stop_ids)
    };
    read().with_context(|| origin.clone())
}

/// As in llama.cpp, text is not normalised.
fn tokenizer_file(metadata: &Metadata) -> Result<TokenizerFile> {
    let name = |key: &str| metadata.get_string(key).unwrap_or_default();
    let (kind, splitter) = (name("tokenizer.ggml.model"), name("tokenizer.ggml.pre"));
    ensure!(kind == "gpt2", "tokenizer.ggml.model is {kind:.40?}, not byte-level BPE (\"gpt2\"); {SUPPORTED}");
    let pre_tokenizer = pre_tokenizer(splitter)?;
    let (tokens, types) = (texts(metadata, TOKENS)?, list(metadata, "tokenizer.ggml.token_type")?);
    ensure!(types.len() == tokens.len(), "it has {} types for {} tokens; {GET_AGAIN}", types.len(), tokens.len());

    let mut model = ModelSection {
        vocab: Default::default(),
        merges: texts(metadata, "tokenizer.ggml.merges")?.into_iter().map(|both| Merge::Spaced(both.into())).collect(),
        ignore_merges: splitter == "llama-bpe",
        byte_level: false,
    };
    let mut added_tokens = Vec::new();
    model.vocab.reserve(tokens.len());
    for ((id, text), kind) in (0..).zip(tokens).zip(types) {
        match kind.as_i64() {
            Some(NORMAL) => drop(model.vocab.insert(text.into(), id)),
            Some(UNUSED) => {}
            // Older converters call the head's padding user-defined.
            _ if text == format!("[PAD{id}]") => {}
            _ => added_tokens.push(AddedToken { id, content: text.into(), lstrip: false, rstrip: false }),
        }
    }
    Ok(TokenizerFile { version: "1.0".into(), added_tokens, normalizer: Value::Null, pre_tokenizer, model })
}

/// What `tokenizer.json` has where a GGUF file has only a name.
fn pre_tokenizer(name: &str) -> Result<Value> {
    let split = |pattern: &str| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let first = match name {
        "qwen2" => split(QWEN2_PATTERN),
        "llama-bpe" => split(&QWEN2_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")),
        "smollm" => json!({"type": "Digits", "individual_digits": true}),
        _ => bail!("tokenizer.ggml.pre is {name:.40?}, expected \"qwen2\", \"llama-bpe\" or \"smollm\"; {SUPPORTED}"),
    };
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": name == "smollm"});
    Ok(json!({"type": "Sequence", "pretokenizers": [first, bytes]}))
}

pub fn chat_template(metadata: &Metadata) -> Result<ChatTemplate> {
    let source = metadata.get_string("tokenizer.chat_template");
    let source = source.context("it has no tokenizer.chat_template; use the model's Instruct version")?;
    let named = |role| Some((format!("{role}_token"), named_token(metadata, role)?.1.into()));
    Ok(ChatTemplate::new(source.into(), ["bos", "eos"].into_iter().filter_map(named).collect()))
}
