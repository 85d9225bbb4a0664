//! Configs and weights: what is read from them, and how each kind of bad file is refused.

use std::fs;

use anyhow::Result;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trieage::backend::Heads;
use trieage::model::{Architecture, Checkpoint, Config, RandomWeights, Weights, open_tokenizer};

use crate::support::models::{ModelCopy, TINY_MODELS, fixture, qwen_vocabulary, reference, smollm2_135m};

tests!(
    rope_frequencies_match_transformers,
    both_spellings_of_a_config_mean_the_same,
    a_named_shape_is_the_published_one,
    unsupported_options_are_refused_by_name,
    a_window_that_no_layer_uses_is_accepted,
    every_stored_tensor_is_read_back,
    bad_tensors_are_refused_by_name,
    bad_files_are_refused_by_name,
    unsupported_tokenizers_are_refused,
    the_weights_sum_covers_every_shard,
    random_weights_repeat_and_keep_activations_level,
);

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

fn open(model: &str) -> Result<Checkpoint> {
    Checkpoint::open(model, &|_| {})
}

fn values(weights: &dyn Weights, name: &str, rows: usize, columns: usize) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    weights.with_tensor(name, rows, columns, &mut |tensor| {
        values = tensor.to_f32();
        Ok(())
    })?;
    Ok(values)
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let error = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
    assert!(words.iter().all(|word| error.contains(word)), "expected {words:?} in the error {error:?}");
    assert!(error.contains("; ") && !error.contains('\n'), "expected one line with a way on, got {error:?}");
}

/// The config of a tiny model with some keys replaced.
fn config_with(model: &str, changes: &Value) -> Result<Config> {
    let copy = ModelCopy::of(model)?;
    copy.edit_json("config.json", |config| {
        changes.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
    })?;
    Ok(open_tokenizer(copy.model(), &|_| {})?.0)
}

fn rope_frequencies_match_transformers() -> Result<()> {
    let check = |model: &str, name: &str| -> Result<()> {
        let got = open(model)?.config.rope_frequencies;
        let want = Vec::<f32>::deserialize(&reference(name)?["rope_frequencies"])?;
        assert_eq!(got.len(), want.len());
        for (got, want) in got.iter().zip(want) {
            // torch's own power function may be off in the last place.
            assert!((got - want).abs() <= 2.0 * f32::EPSILON * want, "{name}: got {got}, want {want}");
        }
        Ok(())
    };
    TINY_MODELS.into_iter().try_for_each(|name| check(&fixture(name), name))?;
    check(smollm2_135m()?, "smollm2-135m")
}

fn both_spellings_of_a_config_mean_the_same() -> Result<()> {
    let older = json!({
        "rope_parameters": null,
        "rope_theta": 500_000,
        "rope_scaling": {
            "type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
            "original_max_position_embeddings": 64,
        },
    });
    assert_eq!(config_with("tiny-llama", &older)?, open(&fixture("tiny-llama"))?.config);
    Ok(())
}

fn a_named_shape_is_the_published_one() -> Result<()> {
    for name in Config::SHAPES {
        Config::shape(name)?;
    }
    let qwen3 = Config::shape("qwen3-0.6b")?;
    assert_eq!((qwen3.architecture, qwen3.head_norm, qwen3.qkv_bias), (Architecture::Qwen3, true, false));
    assert_eq!(qwen3.heads, Heads { query: 16, key_value: 8, size: 128 });
    assert_refused(Config::shape("qwen"), &Config::SHAPES);
    assert_eq!(Config::shape("qwen2.5-0.5b")?, open_tokenizer(qwen_vocabulary()?, &|_| {})?.0);
    Ok(())
}

fn unsupported_options_are_refused_by_name() -> Result<()> {
    let cases = json!([
        {"model_type": "gemma2"},
        {"architectures": ["Qwen2ForSequenceClassification"]},
        {"hidden_act": "gelu"},
        {"attention_bias": true},
        {"mlp_bias": true},
        {"rope_interleaved": true},
        {"quantization_config": {"quant_method": "gptq"}},
        {"layer_types": ["full_attention", "sliding_attention"]},
        {"use_sliding_window": true, "sliding_window": 64, "max_window_layers": 1, "layer_types": null},
        {"rope_scaling": {"type": "yarn", "factor": 4}},
        {"rope_scaling": "linear"},
        {"rope_parameters": {"rope_type": "dynamic"}},
        {"rope_parameters": {"rope_type": "llama3"}},
        {"partial_rotary_factor": 0.5},
        {"rope_theta": 0},
        {"head_dim": 96},
        {"hidden_size": 100},
        {"hidden_size": "128"},
        {"intermediate_size": 200},
        {"intermediate_size": null},
        {"num_hidden_layers": 0},
        {"num_hidden_layers": 1_000_000},
        {"num_attention_heads": 0},
        {"num_key_value_heads": 2},
        {"vocab_size": -1},
        {"vocab_size": 300},
        {"max_position_embeddings": u64::MAX},
        {"rms_norm_eps": 1e300},
        {"tie_word_embeddings": "yes"},
    ]);
    for changes in cases.as_array().into_iter().flatten() {
        let option = changes.as_object().and_then(|changes| changes.keys().next()).expect("a case has a key");
        assert_refused(config_with("tiny-qwen2", changes), &["config.json", option]);
    }
    Ok(())
}

fn a_window_that_no_layer_uses_is_accepted() -> Result<()> {
    for (used, from_layer) in [(false, 0), (true, 2)] {
        let window = json!({
            "use_sliding_window": used, "max_window_layers": from_layer, "sliding_window": 64, "layer_types": null,
        });
        assert_eq!(config_with("tiny-qwen2", &window)?, open(&fixture("tiny-qwen2"))?.config);
    }
    Ok(())
}

fn every_stored_tensor_is_read_back() -> Result<()> {
    let single = "model.safetensors";
    for (model, file, dtype) in [
        ("tiny-qwen2", single, "Bf16"),
        ("tiny-llama", single, "F16"),
        ("tiny-qwen3", SHARDS[0], "F32"),
        ("tiny-qwen3", SHARDS[1], "F32"),
    ] {
        let weights = open(&fixture(model))?.weights;
        for (name, stored) in SafeTensors::deserialize(&fs::read(fixture(&format!("{model}/{file}")))?)?.iter() {
            let (columns, rows) = stored.shape().split_last().expect("no tensor is a scalar");
            let mut lent = None;
            weights.with_tensor(name, rows.iter().product(), *columns, &mut |tensor| {
                lent = Some((format!("{:?}", tensor.dtype), tensor.bytes == stored.data()));
                Ok(())
            })?;
            assert_eq!(lent, Some((dtype.to_owned(), true)), "{model}: {name}");
        }
    }
    Ok(())
}

fn bad_tensors_are_refused_by_name() -> Result<()> {
    let copy = ModelCopy::of("tiny-llama")?;
    copy.edit_tensors(|tensors| {
        tensors.retain(|tensor| tensor.name != "lm_head.weight");
        for tensor in tensors {
            match tensor.name.as_str() {
                "model.embed_tokens.weight" => tensor.shape.reverse(),
                "model.norm.weight" => tensor.dtype = Dtype::I16,
                _ => {}
            }
        }
    })?;
    let weights = open(copy.model())?.weights;
    assert_refused(values(&*weights, "lm_head.weight", 613, 128), &["no lm_head.weight"]);
    assert_refused(values(&*weights, "model.embed_tokens.weight", 613, 128), &["embed", "[128, 613]", "[613, 128]"]);
    assert_refused(values(&*weights, "model.norm.weight", 1, 128), &["model.norm.weight", "I16", "BF16"]);
    Ok(())
}

fn bad_files_are_refused_by_name() -> Result<()> {
    const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    const INDEX: &str = "model.safetensors.index.json";
    let shard = fs::read(fixture(&format!("tiny-qwen3/{}", SHARDS[1])))?;
    let cases: [(&str, Option<&[u8]>, &str); 14] = [
        (SHARDS[1], Some(&shard[..shard.len() - 1]), "cut off"),
        (SHARDS[1], Some(&shard[..100]), "cut off"),
        (SHARDS[1], Some(b""), "cut off"),
        (SHARDS[1], Some(b"<html>Please log in</html>"), "not a safetensors file"),
        (SHARDS[1], Some(POINTER), "git lfs pull"),
        (SHARDS[1], None, "has no"),
        (INDEX, None, "saved as safetensors"),
        (INDEX, Some(br#"{"weight_map": {"a": "../a.safetensors"}}"#), "not a file beside the index"),
        ("config.json", None, "has no"),
        ("config.json", Some(br#"{"model_type": "#), "line 1"),
        ("config.json", Some(b"[]"), "model_type"),
        ("tokenizer.json", None, "has no"),
        ("tokenizer.json", Some(POINTER), "git lfs pull"),
        ("chat_template.jinja", None, "no chat template"),
    ];
    for (file, content, cause) in cases {
        let copy = ModelCopy::of("tiny-qwen3")?;
        content.map_or_else(|| fs::remove_file(copy.file(file)), |content| fs::write(copy.file(file), content))?;
        assert_refused(open(copy.model()), &[file, cause]);
    }
    Ok(())
}

fn unsupported_tokenizers_are_refused() -> Result<()> {
    for (place, value, cause) in [
        ("/pre_tokenizer", json!({"type": "Whitespace"}), "not byte-level"),
        ("/pre_tokenizer", json!({"type": "ByteLevel", "add_prefix_space": true}), "add_prefix_space"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("a+(?=b)"), "pre_tokenizer"),
        ("/normalizer", json!({"type": "Lowercase"}), "Lowercase"),
        ("/added_tokens/0/id", json!(u32::MAX), "vocab_size"),
        ("/model/merges/0", json!("one"), "merge"),
        ("/model/merges/0", json!("no such"), "vocabulary"),
    ] {
        let copy = ModelCopy::of("tiny-qwen2")?;
        copy.edit_json("tokenizer.json", |file| *file.pointer_mut(place).expect("the fixture has it") = value)?;
        assert_refused(open(copy.model()).and_then(|model| model.tokenizer.encode("a")), &["tokenizer.json", cause]);
    }
    Ok(())
}

fn the_weights_sum_covers_every_shard() -> Result<()> {
    let sum = |file: &str| -> Result<String> { Ok(hex::encode(Sha256::digest(fs::read(fixture(file))?))) };
    assert_eq!(open(&fixture("tiny-qwen2"))?.weights_sha256()?, sum("tiny-qwen2/model.safetensors")?);
    let joined = SHARDS.iter().map(|shard| sum(&format!("tiny-qwen3/{shard}"))).collect::<Result<String>>()?;
    assert_eq!(open(&fixture("tiny-qwen3"))?.weights_sha256()?, hex::encode(Sha256::digest(joined)));
    let published = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c";
    assert_eq!(open(smollm2_135m()?)?.weights_sha256()?, published);
    Ok(())
}

fn random_weights_repeat_and_keep_activations_level() -> Result<()> {
    let matrix = |seed, name| values(&RandomWeights::new(seed), name, 64, 896);
    let first = matrix(1, "model.layers.0.mlp.up_proj.weight")?;
    assert!(first == matrix(1, "model.layers.0.mlp.up_proj.weight")?);
    assert!(first != matrix(2, "model.layers.0.mlp.up_proj.weight")?);
    assert!(first != matrix(1, "model.layers.1.mlp.up_proj.weight")?);
    for row in first.chunks(896) {
        let squared_length: f32 = row.iter().map(|weight| weight * weight).sum();
        assert!((0.8..1.2).contains(&squared_length), "{squared_length}");
    }
    let gains = values(&RandomWeights::new(1), "model.norm.weight", 1, 896)?;
    assert!(gains.iter().all(|gain| (0.75..=1.25).contains(gain)));
    Ok(())
}
