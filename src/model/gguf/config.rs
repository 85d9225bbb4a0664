//! A model's shape, from GGUF's metadata. It is put in the words of `config.json`, so that one reader checks both.

use anyhow::{Result, anyhow, bail, ensure};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use serde_json::{Value, json};

use super::vocabulary::{TOKENS, list};
use crate::model::Config;

/// The keys of `config.json`, and those that follow the architecture's name in a GGUF file.
const KEYS: [(&str, &str); 9] = [
    ("num_hidden_layers", "block_count"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("max_position_embeddings", "context_length"),
    ("rope_theta", "rope.freq_base"),
];

/// The head counts as tied and RoPE as unscaled, until the tensors say otherwise.
pub fn read(metadata: &Metadata) -> Result<Config> {
    let kind = match metadata.get_string("general.architecture") {
        Some(kind @ ("llama" | "qwen2" | "qwen3")) => kind,
        Some(other) => bail!("the architecture {other:.40?} is not supported; use a llama, qwen2 or qwen3 model"),
        None => bail!("it names no general.architecture; give --model a whole model, or the first of its shards"),
    };
    let setting = |key: &str| metadata.get(&format!("{kind}.{key}")).map_or(Value::Null, as_json);
    let mut settings = json!({"model_type": kind, "tie_word_embeddings": true});
    settings["vocab_size"] = list(metadata, TOKENS)?.len().into();
    for (name, key) in KEYS {
        settings[name] = setting(key);
    }
    let config = Config::from_json(&settings).map_err(|error| {
        let renamed = |words: String, (name, key): (&str, &str)| words.replace(name, &format!("{kind}.{key}"));
        anyhow!(KEYS.into_iter().fold(error.to_string(), renamed))
    })?;

    let is_unscaled = setting("rope.scaling.type") == "none";
    let only_values = [
        ("expert_count", json!(0)),
        ("attention.value_length", json!(config.heads.size)),
        ("rope.dimension_count", json!(config.heads.size)),
        ("rope.scaling.factor", json!(1.0)),
        ("rope.scale_linear", json!(1.0)),
    ];
    for (key, supported) in only_values.into_iter().filter(|(key, _)| !(is_unscaled && key.starts_with("rope.scal"))) {
        let found = setting(key);
        ensure!(
            found.is_null() || found == supported,
            "{kind}.{key} is {found}, which is not supported; use a model where it is {supported}"
        );
    }
    Ok(config)
}

fn as_json(value: &MetadataValue) -> Value {
    let number = value.as_u64().map(Value::from).or(value.as_i64().map(Value::from));
    let number = number.or(value.as_f64().filter(|number| number.is_finite()).map(Value::from));
    number.unwrap_or_else(|| format!("{:.40}", value.as_str().unwrap_or("not one number")).into())
}
