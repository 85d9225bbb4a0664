//! A model's shape, from `config.json`. An option that would change the result and is not implemented is refused.

use std::f32::consts::TAU;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::json::read_json;
use crate::backend::{HEAD_SIZES, Heads, WIDTH_MULTIPLE};

/// Far above any real model, and low enough that no product of two sizes overflows.
const MAX_SIZE: u64 = 1 << 24;
const MAX_LAYERS_OR_HEADS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Llama,
    Qwen2,
    Qwen3,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub architecture: Architecture,
    pub layers: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: Heads,
    /// Rows of the head, which may be more than the tokenizer has tokens.
    pub vocabulary: usize,
    /// The head is the embedding table.
    pub tied_head: bool,
    pub qkv_bias: bool,
    /// Each query and key head is normalised before RoPE.
    pub head_norm: bool,
    pub norm_epsilon: f32,
    pub max_positions: usize,
    /// Radians a position, for each of a head's `size / 2` pairs.
    pub rope_frequencies: Vec<f32>,
}

impl Config {
    /// The names that [`Config::shape`] knows.
    pub const SHAPES: [&str; 3] = ["qwen2.5-0.5b", "qwen2.5-7b", "qwen3-0.6b"];

    /// The shape of a published model, to run with [`RandomWeights`](super::RandomWeights).
    pub fn shape(name: &str) -> Result<Self> {
        let (kind, layers, hidden, intermediate, heads, vocabulary, tied, positions) = match name {
            "qwen2.5-0.5b" => ("qwen2", 24, 896, 4864, [14, 2, 64], 151_936, true, 32_768),
            "qwen2.5-7b" => ("qwen2", 28, 3584, 18_944, [28, 4, 128], 152_064, false, 32_768),
            "qwen3-0.6b" => ("qwen3", 28, 1024, 3072, [16, 8, 128], 151_936, true, 40_960),
            _ => bail!("there is no shape {name:?}; choose one of {}", Self::SHAPES.join(", ")),
        };
        Self::from_json(&json!({
            "model_type": kind, "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": intermediate,
            "num_attention_heads": heads[0], "num_key_value_heads": heads[1], "head_dim": heads[2],
            "vocab_size": vocabulary, "tie_word_embeddings": tied, "max_position_embeddings": positions,
            "rope_theta": 1e6,
        }))
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        Self::from_json(&read_json(path)?).with_context(|| path.display().to_string())
    }

    /// From the content of a `config.json`. What it leaves out has the default that transformers gives it.
    pub fn from_json(config: &Value) -> Result<Self> {
        let (architecture, default_positions) = match config["model_type"].as_str() {
            Some("llama") => (Architecture::Llama, 2048),
            Some("qwen2") => (Architecture::Qwen2, 32_768),
            Some("qwen3") => (Architecture::Qwen3, 32_768),
            _ => return unsupported(config, "model_type", "a llama, qwen2 or qwen3 model"),
        };
        let layers = size(config, "num_hidden_layers", None, MAX_LAYERS_OR_HEADS)?;
        refuse_other_layers(config, layers)?;
        let hidden = width(config, "hidden_size")?;
        let heads = heads(config, architecture, hidden)?;
        Ok(Self {
            architecture,
            layers,
            hidden,
            intermediate: width(config, "intermediate_size")?,
            heads,
            vocabulary: size(config, "vocab_size", None, MAX_SIZE)?,
            tied_head: setting(config, "tie_word_embeddings", Some(false), "true or false", Value::as_bool)?,
            qkv_bias: architecture == Architecture::Qwen2,
            head_norm: architecture == Architecture::Qwen3,
            norm_epsilon: positive(config, "rms_norm_eps", Some(1e-6))?,
            max_positions: size(config, "max_position_embeddings", Some(default_positions), MAX_SIZE)?,
            rope_frequencies: rope_frequencies(config, heads.size)?,
        })
    }
}

/// Refuses what would make a layer differ from the one in the forward pass.
fn refuse_other_layers(config: &Value, layers: usize) -> Result<()> {
    if !config["quantization_config"].is_null() {
        bail!("quantization_config is not supported; use the model's bf16, f16 or f32 checkpoint");
    }
    if config["architectures"][0].as_str().is_some_and(|class| !class.ends_with("ForCausalLM")) {
        return unsupported(config, "architectures", "a model that writes text (ForCausalLM)");
    }
    require(config, "hidden_act", &json!("silu"))?;
    for option in ["attention_bias", "mlp_bias", "rope_interleaved"] {
        require(config, option, &json!(false))?;
    }
    if let Some(types) = config["layer_types"].as_array() {
        if let Some(other) = types.iter().find(|kind| *kind != "full_attention") {
            bail!("layer_types has {other}, which is not supported; use a model with \"full_attention\" throughout");
        }
    } else if config["max_window_layers"].as_u64().unwrap_or(28) < layers as u64 {
        // The window applies only from layer `max_window_layers` on.
        require(config, "use_sliding_window", &json!(false))?;
    }
    Ok(())
}

fn heads(config: &Value, architecture: Architecture, hidden: usize) -> Result<Heads> {
    let query = size(config, "num_attention_heads", None, MAX_LAYERS_OR_HEADS)?;
    let key_value = size(config, "num_key_value_heads", Some(query), MAX_LAYERS_OR_HEADS)?;
    ensure!(
        query.is_multiple_of(key_value),
        "num_key_value_heads is {key_value}, expected a divisor of num_attention_heads ({query}); repair the file"
    );
    let default = if architecture == Architecture::Qwen3 { 128 } else { hidden / query };
    let size = size(config, "head_dim", Some(default), MAX_SIZE)?;
    ensure!(HEAD_SIZES.contains(&size), "head_dim is {size}, which is not supported; use a model with {HEAD_SIZES:?}");
    Ok(Heads { query, key_value, size })
}

/// `theta^(-2j / head size)`, rounded to f32 at each step as in transformers: far positions magnify any difference.
fn rope_frequencies(config: &Value, head_size: usize) -> Result<Vec<f32>> {
    // transformers 5 writes everything in `rope_parameters`; before it, theta stood beside `rope_scaling`.
    let section = if config["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = &config[section];
    ensure!(rope.is_null() || rope.is_object(), "{section} is {rope}, expected an object; repair the file");
    for place in [config, rope] {
        if place["partial_rotary_factor"].as_f64().is_some_and(|factor| factor != 1.0) {
            return unsupported(place, "partial_rotary_factor", "a model that rotates whole heads");
        }
    }
    let theta = positive(rope, "rope_theta", Some(positive(config, "rope_theta", Some(10_000.0))?))?;
    let plain = (0..head_size / 2).map(|j| 1.0 / f64::from(theta).powf(2.0 * j as f64 / head_size as f64) as f32);

    let kind = if rope["rope_type"].is_null() { &rope["type"] } else { &rope["rope_type"] };
    if kind.is_null() || kind == "default" {
        return Ok(plain.collect());
    }
    ensure!(
        kind == "llama3",
        "{section} has rope_type {kind}, which is not supported; use a model with \"default\" or \"llama3\""
    );
    Ok(plain.map(llama3_scaling(rope).context(section)?).collect())
}

/// Slows the waves that are long beside the original context by `factor`, keeps the short ones, and blends between.
fn llama3_scaling(rope: &Value) -> Result<impl Fn(f32) -> f32> {
    let factor = positive(rope, "factor", None)?;
    let (low, high) = (positive(rope, "low_freq_factor", None)?, positive(rope, "high_freq_factor", None)?);
    let original = positive(rope, "original_max_position_embeddings", None)?;
    ensure!(low < high, "low_freq_factor is {low}, expected less than high_freq_factor ({high}); repair the file");
    Ok(move |frequency: f32| {
        let wavelength = TAU / frequency;
        let kept = ((original / wavelength - low) / (high - low)).clamp(0.0, 1.0);
        (1.0 - kept) * frequency / factor + kept * frequency
    })
}

fn setting<T>(
    object: &Value,
    key: &str,
    default: Option<T>,
    expected: &str,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<T> {
    match &object[key] {
        Value::Null => default.with_context(|| format!("{key} is missing, expected {expected}; repair the file")),
        value => read(value).with_context(|| format!("{key} is {value}, expected {expected}; repair the file")),
    }
}

fn size(object: &Value, key: &str, default: Option<usize>, most: u64) -> Result<usize> {
    setting(object, key, default, &format!("a whole number from 1 to {most}"), |value| {
        value.as_u64().filter(|size| (1..=most).contains(size)).map(|size| size as usize)
    })
}

fn width(config: &Value, key: &str) -> Result<usize> {
    match size(config, key, None, MAX_SIZE)? {
        width if width.is_multiple_of(WIDTH_MULTIPLE) => Ok(width),
        _ => unsupported(config, key, &format!("a model where it is a multiple of {WIDTH_MULTIPLE}")),
    }
}

fn positive(object: &Value, key: &str, default: Option<f32>) -> Result<f32> {
    setting(object, key, default, "a positive number", |value| {
        value.as_f64().map(|number| number as f32).filter(|number| *number > 0.0 && number.is_finite())
    })
}

fn require(config: &Value, key: &str, supported: &Value) -> Result<()> {
    if config[key].is_null() || config[key] == *supported {
        return Ok(());
    }
    unsupported(config, key, &format!("a model where it is {supported}"))
}

fn unsupported<T>(object: &Value, key: &str, instead: &str) -> Result<T> {
    bail!("{key} is {}, which is not supported; use {instead}", object[key])
}
