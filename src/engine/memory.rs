//! Whether a model and its cache fit a device, known before any weight is read.

use anyhow::{Result, bail};
use half::{bf16, f16};

use crate::backend::{Device, Limits, PAGE_SLOTS};
use crate::model::{Config, Slot, Weights};

/// For the lists of a batch and for what comes later: masks, graphs and a fitted head.
const RESERVE: usize = 128 << 20;
/// A suggested context is a multiple of this.
const CONTEXT_STEP: usize = 512;

/// The keys and values of one token.
pub(super) fn cache_entry_bytes(config: &Config) -> usize {
    config.layers * 2 * config.heads.key_value_width() * size_of::<f16>()
}

/// The most pages of cache that there is room for beside the model. An error if that is less than the `least_pages`
/// which one `context` needs.
pub(super) fn pages_that_fit(
    device: &Device,
    config: &Config,
    weights: &dyn Weights,
    limits: &Limits,
    context: usize,
    least_pages: usize,
) -> Result<usize> {
    let held = |slot: &Slot| device.weight_bytes(slot.held_as(weights), slot.rows, slot.columns);
    let weights: usize = config.slots().iter().map(held).sum();
    // A card's allocator rounds each matrix up.
    let fixed = weights + weights / 32 + buffer_bytes(config, limits) + RESERVE;
    // A position also has a line of the RoPE table.
    let page = PAGE_SLOTS * (cache_entry_bytes(config) + config.heads.size * size_of::<f32>());
    let free = device.free_memory()?;
    let pages = free.saturating_sub(fixed) / page;
    if pages >= least_pages {
        return Ok(pages);
    }
    let (holder, elsewhere) = match device {
        Device::Cpu(_) => ("machine", ""),
        Device::Cuda(_) => ("card", ", or --device cpu"),
    };
    let advice = match context.saturating_sub((least_pages - pages) * PAGE_SLOTS) / CONTEXT_STEP * CONTEXT_STEP {
        0 => format!("use a smaller model or quantisation{elsewhere}"),
        shorter => format!("add --context {shorter}"),
    };
    bail!(
        "the model needs {} of memory ({} of weights, {} of cache for a context of {context} tokens, and buffers), but \
         the {holder} has {} free; free some, or {advice}",
        size(fixed + least_pages * page),
        size(weights),
        size(least_pages * page),
        size(free)
    )
}

/// The activations and scores of the largest pass.
fn buffer_bytes(config: &Config, limits: &Limits) -> usize {
    let in_both_types = config.hidden + config.heads.query_width();
    let line = in_both_types * size_of::<f32>() + (in_both_types + config.intermediate) * size_of::<bf16>();
    (limits.rows + limits.reads) * line
        + (limits.whole_head_reads * limits.vocabulary + limits.scores) * size_of::<f32>()
}

fn size(bytes: usize) -> String {
    match bytes as f64 / 1e6 {
        megabytes @ ..1000.0 => format!("{megabytes:.0} MB"),
        megabytes => format!("{:.2} GB", megabytes / 1e3),
    }
}
