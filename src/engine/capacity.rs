//! How much an engine holds at once: the context, the cache, and the largest pass.

use anyhow::{Result, ensure};

use super::decode::MAX_TREE_ROWS;
use super::memory::{cache_entry_bytes, pages_that_fit};
use super::step::SPARSE_TOKENS;
use crate::backend::{Device, Dtype, Limits, PAGE_SLOTS};
use crate::model::{Config, Weights};

/// The default context is the model's own, or as much of it as this many bytes of cache hold.
const CACHE_BUDGET: usize = 2 << 30;

/// Cache entries set aside for each sequence of a full batch; longer ones mean fewer at once.
const TYPICAL_ENTRIES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Tokens in one sequence, prompt and answer together.
    pub context: usize,
    /// Pages in the cache.
    pub pages: usize,
    pub limits: Limits,
    /// The rows that a pass may have for nothing, to look ahead with.
    pub spare_rows: usize,
}

impl Capacity {
    /// An error if the weights and one whole context do not fit the device's memory.
    pub fn new(device: &Device, config: &Config, weights: &dyn Weights, context: Option<usize>) -> Result<Self> {
        // Enough rows for the matrix products to be bound by arithmetic. More would only overflow a CPU's caches.
        // CUDA does not look ahead, so that a step returns one id a sequence.
        let (rows, spans, spare_rows) = match device {
            Device::Cpu(cpu) => (512, 64, cpu.rows_bound_by_bandwidth(typical_type(config, weights))),
            Device::Cuda(_) => (2048, 256, 0),
        };
        let affordable = CACHE_BUDGET / cache_entry_bytes(config);
        let context = context.unwrap_or(config.max_positions.min(affordable));
        ensure!(
            context <= config.max_positions,
            "a context of {context} tokens is more than the model's {}; lower --context",
            config.max_positions
        );
        // One sequence may fill the context and then carry a tree; a fork copies a page.
        let longest = (context + MAX_TREE_ROWS + spare_rows).div_ceil(PAGE_SLOTS) + 1;
        let limits = Limits {
            rows,
            spans,
            listed_pages: longest.max(spans * 256),
            subtree_ends: MAX_TREE_ROWS + rows,
            reads: rows,
            whole_head_reads: spans,
            scores: rows * SPARSE_TOKENS / 8,
            vocabulary: config.vocabulary,
        };
        // Where memory is short, fewer sequences run at once.
        let room = pages_that_fit(device, config, weights, &limits, context, longest)?;
        let pages = longest.max(room.min(affordable.min(spans * TYPICAL_ENTRIES) / PAGE_SLOTS));
        Ok(Self { context, pages, limits, spare_rows })
    }
}

/// The type of the first gate, which nearly every other matrix of a layer shares.
fn typical_type(config: &Config, weights: &dyn Weights) -> Dtype {
    weights.quantised_as("model.layers.0.mlp.gate_proj.weight", config.hidden).unwrap_or(Dtype::Bf16)
}
