//! GGUF models, against the `gguf` package, llama.cpp and transformers. `tests/fixtures/README.md` has the files.

mod commands;
mod edit;
mod fuzz;
mod hub;
mod refusals;
mod results;

use anyhow::Result;
use trieage::model::Checkpoint;

use crate::support::models::fixture;

tests![; results::trials(), commands::trials(), refusals::trials(), fuzz::trials(), hub::trials()];

const MIXED: &str = "mixed.Q4_K_M.gguf";
const LLAMA: &str = "tiny-llama.BF16.gguf";
const QWEN2: &str = "tiny-qwen2.BF16.gguf";
const QWEN3: &str = "tiny-qwen3.BF16.gguf";
const SHARDS: [&str; 3] =
    ["split.Q4_K_M-00001-of-00003.gguf", "split.Q4_K_M-00002-of-00003.gguf", "split.Q4_K_M-00003-of-00003.gguf"];

fn file(name: &str) -> String {
    fixture(&format!("gguf/{name}"))
}

fn open(model: &str) -> Result<Checkpoint> {
    Checkpoint::open(model, &|_| {})
}
