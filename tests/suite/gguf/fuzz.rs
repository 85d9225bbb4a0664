//! Seeded damage to a file's header. It must load and run, or be refused in one clean line: never a panic.

use anyhow::Result;
use fastrand::Rng;
use gguf_rs_lib::format::MetadataValue::{self, Bool, F32, I32, U16, U32, U64};
use trieage::backend::Device;
use trieage::backend::cpu::{Cpu, Isa};
use trieage::engine::Engine;

use super::edit::{Parts, text};
use super::{MIXED, open};
use crate::support::binary::Folder;

tests![damaged_bytes_never_panic, damaged_values_never_panic];

const EDGES: [u64; 10] = [0, 1, 2, 64, 255, 256, 613, 1 << 24, u32::MAX as u64, u64::MAX];

/// `TRIEAGE_FUZZ_CASES` asks for a longer run.
fn cases() -> u64 {
    std::env::var("TRIEAGE_FUZZ_CASES").ok().and_then(|count| count.parse().ok()).unwrap_or(300)
}

fn use_model(path: &str) -> Result<()> {
    let model = open(path)?;
    let prompt = model.chat.frame(&model.tokenizer, None)?.rest("Où est ma commande 12 ?")?.tokens;
    let mut engine = Engine::load(Device::Cpu(Cpu::new(1, Isa::best())?), &model, Some(64))?;
    engine.logits(&prompt).map(drop)
}

fn fuzz(damage: impl Fn(&mut Rng, &Parts) -> Result<Vec<u8>>) -> Result<()> {
    let (parts, folder, mut ran) = (Parts::of(MIXED)?, Folder::new()?, 0);
    for seed in 0..cases() {
        let bytes = [&damage(&mut Rng::with_seed(seed), &parts)?[..], &parts.data].concat();
        let path = folder.write("damaged.gguf", bytes)?.display().to_string();
        match std::panic::catch_unwind(|| use_model(&path)).unwrap_or_else(|_| panic!("seed {seed}")) {
            Ok(()) => ran += 1,
            Err(error) => assert!(!format!("{error:#}").contains(char::is_control), "seed {seed}: {error:?}"),
        }
    }
    assert!((1..cases()).contains(&ran), "{ran} of {} ran: the damage should reach both outcomes", cases());
    Ok(())
}

fn damaged_bytes_never_panic() -> Result<()> {
    fuzz(|random, parts| {
        let mut header = parts.header()?;
        for _ in 0..random.usize(1..3) {
            // The settings come first and the tensors last; between them the vocabulary would take most hits.
            let end = header.len() - 8;
            let at = [random.usize(..1200), random.usize(..end), end - random.usize(..1400)][random.usize(..3)];
            match random.usize(..3) {
                0 => header[at] ^= 1 << random.usize(..8),
                1 => header[at] = random.u8(..),
                _ => header[at..at + 8].copy_from_slice(&EDGES[random.usize(..EDGES.len())].to_le_bytes()),
            }
        }
        Ok(header)
    })
}

fn damaged_values_never_panic() -> Result<()> {
    fuzz(|random, whole| {
        let mut parts = Parts { metadata: whole.metadata.clone(), tensors: whole.tensors.clone(), data: Vec::new() };
        let mut keys: Vec<_> = whole.metadata.keys().map(String::as_str).chain(["split.no", "split.count"]).collect();
        keys.sort_unstable();
        let (edge, tensor) = (EDGES[random.usize(..EDGES.len())], random.usize(..parts.tensors.len()));
        let word = text(["", " ", "a", "a b", "qwen2", "\u{1b}\n", "\u{4e00}", "<|eot_id|>"][random.usize(..8)]);
        let values: [MetadataValue; 7] = [
            U16(edge as u16),
            U32(edge as u32),
            U64(edge),
            I32(edge as i32),
            F32(edge as f32),
            Bool(true),
            word.clone(),
        ];
        match random.usize(..8) {
            0 => drop(parts.metadata.remove(keys[random.usize(..keys.len())])),
            1 | 2 => parts.set(keys[random.usize(..keys.len())], values[random.usize(..values.len())].clone()),
            3 => parts.list("tokenizer.ggml.tokens")?[random.usize(..613)] = word,
            4 => parts.list("tokenizer.ggml.merges")?[random.usize(..330)] = word,
            5 => parts.list("tokenizer.ggml.token_type")?[random.usize(..613)] = I32(random.i32(-1..8)),
            6 => parts.tensors[tensor].tensor_type = random.u32(..42),
            _ => parts.tensors[tensor].dimensions[0] = edge,
        }
        parts.header()
    })
}
