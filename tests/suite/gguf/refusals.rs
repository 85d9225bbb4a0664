//! Files that cannot be used, through the real binary. Each error names the file, the cause and a way on.

use std::fs;

use anyhow::Result;
use gguf_rs_lib::format::MetadataValue::{self, F32, U32, U64};

use super::edit::{Parts, text};
use super::{LLAMA, MIXED, QWEN2, SHARDS, file};
use crate::support::binary::{Folder, Run};

tests![
    a_missing_or_foreign_shard_is_named,
    a_cut_off_file_is_called_that,
    absurd_sizes_are_refused,
    other_types_are_refused_by_name,
    unsupported_settings_are_refused_by_name,
    tensors_must_be_those_that_the_shape_implies,
    what_is_not_gguf_is_told_apart,
];

fn fetch(folder: &Folder, model: &str) -> Result<Run> {
    folder.run(["fetch", "--model", model])
}

fn refused(name: &str, edit: impl FnOnce(&mut Parts) -> Result<()>, words: &[&str]) -> Result<()> {
    let (mut parts, folder) = (Parts::of(name)?, Folder::new()?);
    edit(&mut parts)?;
    fetch(&folder, &parts.write(&folder, "edited.gguf")?)?.fails_saying(&[&["edited.gguf"], words].concat());
    Ok(())
}

fn a_missing_or_foreign_shard_is_named() -> Result<()> {
    let folder = Folder::new()?;
    let copy = |from: &str, to: &str| folder.write(to, fs::read(file(from))?);
    copy(SHARDS[0], SHARDS[0])?;
    copy(SHARDS[2], SHARDS[2])?;
    fetch(&folder, SHARDS[0])?.fails_saying(&[SHARDS[1], "is missing", "all 3 shards"]);
    copy(SHARDS[2], SHARDS[1])?;
    fetch(&folder, SHARDS[0])?.fails_saying(&[SHARDS[1], "is not shard 2", "same set"]);

    let mut short = Parts::of(SHARDS[1])?;
    short.tensors.pop();
    short.write(&folder, SHARDS[1])?;
    fetch(&folder, SHARDS[0])?.fails_saying(&["hold 21 tensors, not the 22"]);
    copy(SHARDS[1], SHARDS[1])?;
    fetch(&folder, SHARDS[0])?.exits_with(0);

    copy(SHARDS[0], "renamed.gguf")?;
    fetch(&folder, "renamed.gguf")?.fails_saying(&["shard 1 of 3", "NAME-00001-of-00003.gguf"]);
    fs::remove_file(folder.path(SHARDS[0]))?;
    fetch(&folder, SHARDS[1])?.fails_saying(&[SHARDS[0], "is missing"]);
    Ok(())
}

fn a_cut_off_file_is_called_that() -> Result<()> {
    let (folder, whole, header) = (Folder::new()?, fs::read(file(MIXED))?, Parts::of(MIXED)?.header()?.len());
    for length in [0, 10, 5000, header - 100, header, whole.len() / 2, whole.len() - 40] {
        folder.write("cut.gguf", &whole[..length])?;
        fetch(&folder, "cut.gguf")?.fails_saying(&["cut.gguf", "cut off", &format!("its {length} bytes"), "download"]);
    }
    Ok(())
}

fn absurd_sizes_are_refused() -> Result<()> {
    let (folder, whole) = (Folder::new()?, fs::read(file(MIXED))?);
    let after = |key: &str| whole.windows(key.len()).position(|bytes| bytes == key.as_bytes()).map(|at| at + key.len());
    let [tokens, embedding] = ["tokenizer.ggml.tokens", "token_embd.weight"].map(|key| after(key).expect("it has it"));
    // The counts of tensors and keys, a key's length, a list's, its first string's, two dimensions and an offset.
    for place in [8, 16, 24, tokens + 8, tokens + 16, embedding + 4, embedding + 12, embedding + 24] {
        for size in [1u64 << 34, 1 << 62, u64::MAX] {
            let mut bytes = whole.clone();
            bytes[place..][..8].copy_from_slice(&size.to_le_bytes());
            folder.write("absurd.gguf", bytes)?;
            fetch(&folder, "absurd.gguf")?.fails_saying(&["absurd.gguf", "its header", "download it again"]);
        }
    }
    Ok(())
}

fn other_types_are_refused_by_name() -> Result<()> {
    // All are smaller than the Q4_K that they stand in for, or as large.
    for (id, name) in [(10, "Q2_K"), (11, "Q3_K"), (20, "IQ4_NL"), (23, "IQ4_XS"), (39, "MXFP4")] {
        let retype = |parts: &mut Parts| parts.tensor("blk.1.ffn_up.weight").map(|tensor| tensor.tensor_type = id);
        refused(MIXED, retype, &["blk.1.ffn_up.weight", &format!("is {name}, which is not supported"), "Q4_K_M"])?;
    }
    Ok(())
}

fn unsupported_settings_are_refused_by_name() -> Result<()> {
    let cases: [(&str, Option<MetadataValue>, &str); 14] = [
        ("general.architecture", Some(text("gemma3")), "\"gemma3\" is not supported"),
        ("general.architecture", Some(text("\x1b[2J")), "\\u{1b}[2J"),
        ("qwen2.block_count", Some(U64(1 << 40)), "qwen2.block_count is 1099511627776"),
        ("qwen2.embedding_length", None, "qwen2.embedding_length is missing"),
        ("qwen2.attention.key_length", Some(U32(80)), "qwen2.attention.key_length is 80"),
        ("qwen2.attention.layer_norm_rms_epsilon", Some(F32(f32::NAN)), "expected a positive number"),
        ("qwen2.expert_count", Some(U32(8)), "qwen2.expert_count is 8"),
        ("qwen2.rope.dimension_count", Some(U32(32)), "qwen2.rope.dimension_count is 32"),
        ("qwen2.rope.scaling.factor", Some(F32(4.0)), "qwen2.rope.scaling.factor is 4.0"),
        ("tokenizer.ggml.model", Some(text("llama")), "not byte-level BPE"),
        ("tokenizer.ggml.pre", Some(text("tekken")), "tokenizer.ggml.pre is \"tekken\""),
        ("tokenizer.ggml.merges", None, "no list tokenizer.ggml.merges"),
        ("tokenizer.ggml.eos_token_id", Some(U32(613)), "eos_token_id"),
        ("tokenizer.chat_template", None, "Instruct"),
    ];
    for (key, value, cause) in cases {
        let edit = |parts: &mut Parts| {
            parts.metadata.remove(key);
            value.into_iter().for_each(|value| parts.set(key, value));
            Ok(())
        };
        refused(QWEN2, edit, &[cause])?;
    }
    Ok(())
}

fn tensors_must_be_those_that_the_shape_implies() -> Result<()> {
    let rename =
        |from, to: &'static str| move |parts: &mut Parts| parts.tensor(from).map(|found| found.name = to.into());
    refused(QWEN2, rename("blk.1.attn_k.bias", "other"), &["it has no blk.1.attn_k.bias"])?;
    refused(LLAMA, rename("rope_freqs.weight", "blk.0.attn_q.bias"), &["\"blk.0.attn_q.bias\" is not supported"])?;
    let turn = |parts: &mut Parts| parts.tensor("blk.0.ffn_up.weight").map(|tensor| tensor.dimensions.reverse());
    refused(QWEN2, turn, &["blk.0.ffn_up.weight is [192, 128]", "implies [128, 192]"])
}

fn what_is_not_gguf_is_told_apart() -> Result<()> {
    let (folder, whole) = (Folder::new()?, fs::read(file(MIXED))?);
    folder.write("page.gguf", "<!DOCTYPE html><title>Sign in to download this file</title>")?;
    fetch(&folder, "page.gguf")?.fails_saying(&["page.gguf", "not a GGUF file"]);
    folder.write("pointer.gguf", "version https://git-lfs.github.com/spec/v1\n")?;
    fetch(&folder, "pointer.gguf")?.fails_saying(&["git lfs pull"]);
    folder.write("old.gguf", [b"GGUF\x01", &whole[5..]].concat())?;
    fetch(&folder, "old.gguf")?.fails_saying(&["version is 1, expected 3"]);
    fetch(&folder, "models/none.gguf")?.fails_saying(&["there is no file \"models/none.gguf\""]);
    fetch(&folder, &file(""))?.fails_saying(&["but GGUF files", "the path of one"]);

    folder.write("sha256-0123", whole)?;
    fetch(&folder, "sha256-0123")?.exits_with(0);
    Ok(())
}
