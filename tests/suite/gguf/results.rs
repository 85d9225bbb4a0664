//! What comes out of a GGUF file: weights, token ids and logits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use gguf_rs_lib::format::MetadataValue;
use safetensors::SafeTensors;
use serde_json::Value;
use trieage::backend::Dtype;
use trieage::model::{Config, Recipe, Tokenizer, open_tokenizer};

use super::edit::{Parts, text};
use super::{LLAMA, MIXED, QWEN2, QWEN3, SHARDS, file, open};
use crate::support::binary::{Folder, Run};
use crate::support::devices::{On, cpu_and_cuda, every_device, reference_task};
use crate::support::hub::sha256;
use crate::support::models::{ModelCopy, fixture, qwen_vocabulary, reference, smollm2_135m};

tests![
    every_type_unpacks_as_in_the_gguf_package,
    smollm2_token_ids_match_llama_cpp,
    qwen_token_ids_match_llama_cpp,
    llama3_token_ids_match_llama_cpp,
    shape_stops_and_padding_are_those_of_the_source,
    padding_from_older_converters_is_no_token,
    the_recipe_gives_the_published_counts_of_types;
    on_devices![cpu_and_cuda(); unquantised_files_give_the_logits_of_their_sources, shards_give_the_logits_of_the_whole],
    on_devices![every_device(); quantised_logits_are_as_close_to_f32_as_llama_cpp_gets],
];

const UNQUANTISED: [(&str, &str); 3] = [("tiny-llama", LLAMA), ("tiny-qwen2", QWEN2), ("tiny-qwen3", QWEN3)];
const TICKET: &str = "My P02 arrived broken, and I need it tomorrow.";

fn records(section: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(reference("gguf")?[section].take())?)
}

fn every_type_unpacks_as_in_the_gguf_package() -> Result<()> {
    let (model, tensors, mut types) = (open(&file(MIXED))?, records("tensors")?, Vec::new());
    assert_eq!(model.config.slots().len(), tensors.len());
    for slot in model.config.slots() {
        let want = tensors.iter().find(|tensor| tensor["name"] == slot.name).context("no such tensor")?;
        model.weights.with_tensor(&slot.name, slot.rows, slot.columns, &mut |tensor| {
            assert_eq!(want["type"], tensor.dtype.to_string());
            assert_eq!(want["sha256"], sha256(bytemuck::cast_slice(&tensor.to_f32())), "{want}");
            types.extend((slot.rows > 1).then_some(tensor.dtype));
            Ok(())
        })?;
    }
    for dtype in Dtype::QUANTISED.into_iter().chain([Dtype::F32, Dtype::F16, Dtype::Bf16]) {
        assert!(types.contains(&dtype), "the fixture has no matrix of {dtype}");
    }
    Ok(())
}

fn check_token_ids(tokenizer: &Tokenizer, vocabulary: &str) -> Result<()> {
    for case in records("tokens")? {
        let (text, want) = (case["text"].as_str().context("no text")?, case[vocabulary].clone());
        assert_eq!(tokenizer.encode(text)?, serde_json::from_value::<Vec<u32>>(want)?, "{text:?}");
    }
    Ok(())
}

/// The tokenizer of a GGUF file with the vocabulary of a model's folder, which is too large to keep as a fixture.
fn as_gguf(folder: &Path, splitter: &str) -> Result<Tokenizer> {
    let source: Value = serde_json::from_slice(&std::fs::read(folder.join("tokenizer.json"))?)?;
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let normal = source["model"]["vocab"].as_object().context("no vocab")?;
    let mut tokens = BTreeMap::new();
    tokens.extend(normal.iter().map(|(token, id)| (id.as_u64(), (text(token), MetadataValue::I32(1)))));
    for added in items(&source["added_tokens"]) {
        let content = text(added["content"].as_str().context("no content")?);
        tokens.insert(added["id"].as_u64(), (content, MetadataValue::I32(3)));
    }
    let end = tokens.values().position(|(token, _)| *token == text("<|im_end|>")).context("no end")?;
    let (texts, types) = tokens.into_values().unzip();
    let merges = items(&source["model"]["merges"]).iter().filter_map(Value::as_str).map(text).collect();

    let mut parts = Parts::of(QWEN2)?;
    parts.set("tokenizer.ggml.pre", text(splitter));
    parts.set("tokenizer.ggml.eos_token_id", MetadataValue::U32(end as u32));
    for (key, list) in [("tokens", texts), ("token_type", types), ("merges", merges)] {
        parts.set_list(&format!("tokenizer.ggml.{key}"), list)?;
    }
    let scratch = Folder::new()?;
    Ok(open_tokenizer(&parts.write(&scratch, "vocabulary.gguf")?, &|_| {})?.1)
}

fn smollm2_token_ids_match_llama_cpp() -> Result<()> {
    check_token_ids(&as_gguf(&open(smollm2_135m()?)?.path, "smollm")?, "smollm2")
}

fn qwen_token_ids_match_llama_cpp() -> Result<()> {
    check_token_ids(&as_gguf(qwen_vocabulary()?.as_ref(), "qwen2")?, "qwen")
}

fn llama3_token_ids_match_llama_cpp() -> Result<()> {
    check_token_ids(&open(&file(LLAMA))?.tokenizer, "tiny-llama")
}

fn shape_stops_and_padding_are_those_of_the_source() -> Result<()> {
    for (source, name) in UNQUANTISED {
        let (want, got) = (open(&fixture(source))?, open(&file(name))?);
        let frequencies = got.config.rope_frequencies.iter().zip(&want.config.rope_frequencies);
        assert!(frequencies.into_iter().all(|(got, want)| (got / want - 1.0).abs() < 1e-6), "{name}");
        assert_eq!(Config { rope_frequencies: want.config.rope_frequencies.clone(), ..got.config }, want.config);

        let [got, want] = [got.tokenizer, want.tokenizer];
        let stops = |tokenizer: &Tokenizer| BTreeSet::from_iter(tokenizer.stop_ids().to_vec());
        assert_eq!((stops(&got), stops(&got).len()), (stops(&want), 2), "{name}");
        assert!((0..613).all(|id| (got.bytes(id), got.is_added(id)) == (want.bytes(id), want.is_added(id))), "{name}");
    }
    Ok(())
}

fn padding_from_older_converters_is_no_token() -> Result<()> {
    let (mut parts, folder) = (Parts::of(QWEN2)?, Folder::new()?);
    parts.list("tokenizer.ggml.token_type")?[590..].fill(MetadataValue::I32(4));
    // Such files also call a whole model a set of none.
    parts.set("split.count", MetadataValue::U16(0));
    let tokenizer = open(&parts.write(&folder, "old.gguf")?)?.tokenizer;
    assert_eq!([tokenizer.bytes(589), tokenizer.bytes(590)], [Some(&b"<tool_call>"[..]), None]);
    Ok(())
}

fn the_recipe_gives_the_published_counts_of_types() -> Result<()> {
    use Dtype::*;
    for (shape, want) in [("qwen2.5-7b", [169, 29, 0, 0]), ("qwen2.5-0.5b", [12, 12, 132, 13])] {
        let config = Config::shape(shape)?;
        let matrices = config.slots().into_iter().filter(|slot| slot.rows > 1);
        let types: Vec<_> = matrices.map(|slot| Recipe::Q4KM.dtype(&config, &slot.name, slot.columns)).collect();
        assert_eq!([Q4K, Q6K, Q5_0, Q8_0].map(|dtype| types.iter().filter(|&&found| found == dtype).count()), want);
    }
    Ok(())
}

/// The tokens of a ticket's prompt and answer, and the logits after each.
fn dump(on: On, model: &str, ticket: &str) -> Result<(Vec<i64>, Vec<f32>)> {
    let folder = Folder::new()?;
    let mut command = on.command(&folder, model, &["inspect", "--text", ticket, "--dump", "dump.safetensors"]);
    Run::of(command.args(reference_task()))?.exits_with(0);
    let bytes = std::fs::read(folder.path("dump.safetensors"))?;
    let dump = SafeTensors::deserialize(&bytes)?;
    let (ids, logits) = (dump.tensor("token_ids")?, dump.tensor("logits")?);
    Ok((bytemuck::pod_collect_to_vec(ids.data()), bytemuck::pod_collect_to_vec(logits.data())))
}

fn unquantised_files_give_the_logits_of_their_sources(on: On) -> Result<()> {
    // A file holds llama3's scaling as divisors, which round the frequencies anew. Without it every bit must agree.
    let (folder, mut parts, llama) = (Folder::new()?, Parts::of(LLAMA)?, ModelCopy::of("tiny-llama")?);
    parts.tensors.retain(|tensor| tensor.name != "rope_freqs.weight");
    llama.edit_json("config.json", |config| config["rope_parameters"]["rope_type"] = "default".into())?;
    for (source, name) in [
        (llama.model().to_owned(), parts.write(&folder, LLAMA)?),
        (fixture("tiny-qwen2"), file(QWEN2)),
        (fixture("tiny-qwen3"), file(QWEN3)),
    ] {
        assert!(dump(on, &name, TICKET)? == dump(on, &source, TICKET)?, "{name}");
    }
    Ok(())
}

fn shards_give_the_logits_of_the_whole(on: On) -> Result<()> {
    let whole = dump(on, &file(MIXED), TICKET)?;
    assert!(dump(on, &file(SHARDS[0]), TICKET)? == whole);
    assert!(dump(on, &file(SHARDS[2]), TICKET)? == whole, "any shard names the set");
    Ok(())
}

/// The reference is transformers in f32 on the file's unpacked weights, so what differs is an engine's own rounding.
fn quantised_logits_are_as_close_to_f32_as_llama_cpp_gets(on: On) -> Result<()> {
    let (mut ours, mut theirs) = (0.0, 0.0);
    for case in records("logits")?.iter().take(if on == On::Cuda { 2 } else { usize::MAX }) {
        let (prompt, want): (Vec<i64>, Vec<f32>) =
            (serde_json::from_value(case["tokens"].clone())?, serde_json::from_value(case["logits"].clone())?);
        let (ids, logits) = dump(on, &file(MIXED), case["text"].as_str().context("no text")?)?;
        assert_eq!(ids[..prompt.len()], prompt);
        let got = logits.chunks(want.len()).nth(prompt.len() - 1).context("a row for each token")?;
        ours += got.iter().zip(&want).map(|(got, want)| f64::from(got - want).powi(2)).sum::<f64>() / want.len() as f64;
        theirs += case["llama_cpp_mean_square_error"].as_f64().context("no error")?;
    }
    assert!(ours <= 1.1 * theirs, "the mean square errors add up to {ours}, and llama.cpp's to {theirs}");
    Ok(())
}
