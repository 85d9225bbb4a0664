//! Everything that a model's files hold. Small files come first, so an unusable model is refused before its weights
//! are downloaded.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::gguf::{self, Gguf};
use super::json::read_json;
use super::safetensors::{INDEX_FILE, SINGLE_FILE, Safetensors, shard_names};
use super::source::{CONFIG_FILE, Need, Source, TEMPLATE_FILE, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE};
use super::{Architecture, ChatTemplate, Config, Progress, Tokenizer, Weights, cache};

pub const DEFAULT_MODEL: &str = "Qwen/Qwen2.5-0.5B-Instruct@7ae557604adf67be50417f59c2c2f167def9a775";

pub struct Checkpoint {
    /// The hub name without its revision, or the path as it was given.
    pub name: String,
    /// The hub's commit; `None` for a path.
    pub revision: Option<String>,
    /// The model's folder, or its first GGUF file.
    pub path: PathBuf,
    pub config: Config,
    pub tokenizer: Arc<Tokenizer>,
    pub chat: ChatTemplate,
    pub weights: Arc<dyn Weights>,
    weight_files: Vec<PathBuf>,
}

impl Checkpoint {
    /// Opens a folder, a GGUF file or `NAME[@REVISION][:QUANT]` on the hub, and downloads what the cache lacks.
    pub fn open(model: &str, progress: Progress) -> Result<Self> {
        let source = Source::open(model, Need::Everything, progress)?;
        let (name, revision) = (source.name.clone(), source.revision.clone());
        if source.is_gguf() {
            let path = source.shard(0)?;
            let Gguf { config, tokenizer, chat, weights } = Gguf::open(&path, |index| source.shard(index))?;
            let (tokenizer, weight_files, weights) = (Arc::new(tokenizer), weights.paths(), Arc::new(weights));
            return Ok(Self { name, revision, path, config, tokenizer, chat, weights, weight_files });
        }
        let (config, tokenizer) = read_tokenizer(&source)?;
        let (chat, weight_files) = (read_chat_template(&source)?, weight_files(&source)?);
        let (tokenizer, weights) = (Arc::new(tokenizer), Arc::new(Safetensors::open(&source.folder, &weight_files)?));
        Ok(Self { name, revision, path: source.folder, config, tokenizer, chat, weights, weight_files })
    }

    /// What `--model` takes to open this very model again.
    pub fn pinned_name(&self) -> String {
        let (name, quantisation) = self.name.split_at(self.name.find(':').unwrap_or(self.name.len()));
        self.revision.as_ref().map_or(self.name.clone(), |commit| format!("{name}@{commit}{quantisation}"))
    }

    /// The settings that lie outside the weights' files: a folder's `config.json`, and for a GGUF file nothing.
    pub fn outer_settings(&self) -> Result<Value> {
        if self.path.is_dir() { read_json(&self.path.join(CONFIG_FILE)) } else { Ok(Value::Null) }
    }

    /// The SHA-256 of the weights' file. For shards, that of their hexadecimal sums joined in the order of their names.
    /// Files in the hub's cache are named by their sums, and are not read.
    pub fn weights_sha256(&self) -> Result<String> {
        let sums = self.weight_files.iter().map(|path| match cache::named_sha256(path) {
            Some(sum) => Ok(sum),
            None => cache::digest(Sha256::new(), path),
        });
        Ok(match &sums.collect::<Result<Vec<_>>>()?[..] {
            [only] => only.clone(),
            sums => hex::encode(Sha256::digest(sums.concat())),
        })
    }
}

/// A model's shape and tokenizer. Its weights are not needed, and are downloaded only if they share the file.
pub fn open_tokenizer(model: &str, progress: Progress) -> Result<(Config, Tokenizer)> {
    let source = Source::open(model, Need::Tokenizer, progress)?;
    if source.is_gguf() { gguf::open_tokenizer(&source.shard(0)?) } else { read_tokenizer(&source) }
}

fn read_tokenizer(source: &Source) -> Result<(Config, Tokenizer)> {
    let config = Config::read(&source.require(CONFIG_FILE)?)?;
    let mut stop_ids = Vec::new();
    for file in [CONFIG_FILE, "generation_config.json"] {
        let listed = read_optional(source, file)?["eos_token_id"].clone();
        let ids = listed.as_array().map_or(std::slice::from_ref(&listed), Vec::as_slice);
        stop_ids.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
    }
    let named = named_tokens(&read_optional(source, TOKENIZER_CONFIG_FILE)?);
    let tokenizer = Tokenizer::read(&source.require(TOKENIZER_FILE)?, config.vocabulary)?;

    // Qwen also ends on the token that ended its training documents, which config.json does not list.
    let document_end = (config.architecture != Architecture::Llama).then_some("<|endoftext|>");
    let stop_texts = [named.get("eos_token").and_then(Value::as_str), document_end];
    let stops = tokenizer.added_tokens().filter(|token| stop_texts.contains(&Some(&token.content)));
    stop_ids.extend(stops.map(|token| token.id));
    Ok((config, tokenizer.with_stop_ids(stop_ids).with_context(|| source.name.clone())?))
}

fn read_chat_template(source: &Source) -> Result<ChatTemplate> {
    let settings = read_optional(source, TOKENIZER_CONFIG_FILE)?;
    let inline = match &settings["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"]),
        single => Some(single),
    };
    let template = match (source.find(TEMPLATE_FILE)?, inline.and_then(Value::as_str)) {
        (Some(path), _) => std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?,
        (None, Some(template)) => template.to_owned(),
        (None, None) => bail!(
            "{} has no chat template in {TEMPLATE_FILE} or {TOKENIZER_CONFIG_FILE}; use the model's Instruct version",
            source.name
        ),
    };
    Ok(ChatTemplate::new(template, named_tokens(&settings)))
}

/// The texts of `bos_token`, `eos_token` and the like, each written as a string or as `{"content": …}`.
fn named_tokens(settings: &Value) -> Map<String, Value> {
    let entries = settings.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    entries
        .filter_map(|(name, token)| Some((name.clone(), token.as_str().or(token["content"].as_str())?.into())))
        .collect()
}

fn read_optional(source: &Source, file: &str) -> Result<Value> {
    source.find(file)?.map_or(Ok(Value::Null), |path| read_json(&path))
}

fn weight_files(source: &Source) -> Result<Vec<PathBuf>> {
    if let Some(file) = source.find(SINGLE_FILE)? {
        return Ok(vec![file]);
    }
    let Some(index) = source.find(INDEX_FILE)? else {
        bail!("{} has neither {SINGLE_FILE} nor {INDEX_FILE}; use a checkpoint saved as safetensors", source.name);
    };
    shard_names(&index)?.iter().map(|name| source.require(name)).collect()
}
