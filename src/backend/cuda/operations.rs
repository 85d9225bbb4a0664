//! The launches of everything but the matrix products. Each kernel's contract stands above it in `kernels/`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use half::{bf16, f16};

use super::device::Device;
use super::kernels::parameters;
use super::memory::{Address, Memory, NULL};
use super::packing::Matrix;
use super::product::COLUMN_GROUP;
use super::storage::CHUNK_BYTES;
use super::{Buffer, Cache, Cuda, Staged, Weight};
use crate::backend::{Element, Extent, Limits, Norm};

/// The queries that a block of attention takes.
const BLOCK_QUERIES: usize = 64;

/// An `attention::Partial`: for each query, a head of the largest size and a weight.
const PARTIAL_LEN: usize = BLOCK_QUERIES * (128 + 1);

/// Attention splits a context until it has this many blocks an SM.
const ATTENTION_BLOCKS_AN_SM: usize = 2;

/// One block merges all splits, which past this many takes longer than it saves.
const MAX_SPLITS: usize = 64;

/// The masked argmax slices a mask until it has this many blocks an SM, or a slice has one word for each lane.
const ARGMAX_BLOCKS_AN_SM: usize = 6;

/// The widest keys that can have a head norm: twice those of any Qwen3.
const MAX_RAW_KEY_WIDTH: usize = 2048;

/// Memory that kernels pass among their own blocks, or to the next launch.
pub struct Scratch {
    partials: Memory<f32>,
    arrivals: Memory<u32>,
    /// An `argmax::Tally` for each read.
    tallies: Memory<[u64; 2]>,
    head_scores: Memory<f32>,
    raw_keys: Memory<f32>,
}

impl Scratch {
    pub fn new(device: &Arc<Device>, limits: &Limits) -> Result<Self> {
        let attention_blocks = ATTENTION_BLOCKS_AN_SM * device.multiprocessors;
        let score_columns = limits.vocabulary.next_multiple_of(COLUMN_GROUP);
        Ok(Self {
            partials: Memory::uninitialized(device, attention_blocks * PARTIAL_LEN)?,
            arrivals: Memory::zeroed(device, attention_blocks)?,
            tallies: Memory::zeroed(device, limits.reads)?,
            head_scores: Memory::uninitialized(device, limits.whole_head_reads * score_columns)?,
            raw_keys: Memory::uninitialized(device, limits.rows * MAX_RAW_KEY_WIDTH)?,
        })
    }

    /// Where keys wait for their head norm, so that they are rounded to f16 only once.
    pub fn raw_keys(&self, width: usize) -> Result<Address> {
        ensure!(
            width <= MAX_RAW_KEY_WIDTH,
            "the model's normed keys are {width} wide, but CUDA takes up to {MAX_RAW_KEY_WIDTH}; pass --device cpu"
        );
        Ok(self.raw_keys.address())
    }
}

parameters! {
    struct Attention {
        batch: Address,
        queries: Address,
        keys: Address,
        values: Address,
        attended: Address,
        partials: Address,
        arrivals: Address,
        group: u32,
    }
    struct Argmax { batch: Address, tallies: Address, results: Address, words: u32 }
    pub(super) struct Head { matrix: Matrix, bias: Address, inputs: Address, depth: u32 }
}

impl Cuda {
    pub(super) fn launch_copy_pages(&self, cache: &Cache, batch: &Staged) -> Result<()> {
        let grid = [batch.padded.copies, 2 * cache.shape.layers, 1];
        let (pages, chunks) = (cache.shape.pages as u32, chunks::<f16>(Cache::page_len(&cache.shape)));
        // SAFETY: the sizes are the cache's own. That its pages exist is the batch's promise.
        unsafe { self.kernels.launch("copy_pages", grid, &[&cache.address(), &batch.address(), &pages, &chunks]) }
    }

    pub(super) fn launch_embed(&self, x: &Buffer<f32>, table: &Weight, batch: &Staged) -> Result<()> {
        table.check_shape(table.rows, x.width)?;
        let (grid, width) = ([batch.lines(x, Extent::Rows)?.padded, 1, 1], x.width as u32);
        // SAFETY: the width and lines were just checked. That its tokens exist is the batch's promise.
        unsafe { self.kernels.launch("embed", grid, &[&x.address(), &table.matrix, &batch.address(), &width]) }
    }

    pub(super) fn launch_rms_norm(
        &self,
        normed: &Buffer<bf16>,
        x: &Buffer<f32>,
        norm: &Norm<Self>,
        batch: &Staged,
    ) -> Result<()> {
        normed.check_width(x.width)?;
        let (gains, lines, width) =
            (norm.gains.address_as_vector(x.width)?, batch.lines_of(x, normed)?, x.width as u32);
        let (normed, x, grid) = (normed.address(), x.address(), [lines.padded, 1, 1]);
        // SAFETY: the widths and lines were just checked.
        unsafe { self.kernels.launch("rms_norm", grid, &[&normed, &x, &gains, &lines.count, &width, &norm.epsilon]) }
    }

    pub(super) fn launch_attend(
        &self,
        attended: &Buffer<bf16>,
        queries: &Buffer<f32>,
        (cache, layer): (&Cache, usize),
        batch: &Staged,
    ) -> Result<()> {
        let heads = cache.shape.heads;
        queries.check_width(heads.query_width())?;
        attended.check_width(heads.query_width())?;
        let rows = batch.lines(queries, Extent::Rows).and(batch.lines(attended, Extent::Rows))?.padded;
        let query_blocks = rows * heads.group() / BLOCK_QUERIES + batch.padded.spans;
        let room = batch.scratch.arrivals.len() / (query_blocks * heads.key_value).max(1);
        let [keys, values] = cache.layer(layer)?;
        let job = Attention {
            batch: batch.address(),
            queries: queries.address(),
            keys,
            values,
            attended: attended.address(),
            partials: batch.scratch.partials.address(),
            arrivals: batch.scratch.arrivals.address(),
            group: heads.group() as u32,
        };
        let grid = [query_blocks, heads.key_value, room.clamp(1, MAX_SPLITS)];
        // SAFETY: the widths and lines were just checked, and the context is split only as far as the scratch has room.
        unsafe { self.kernels.launch(&format!("attend_{}", heads.size), grid, &[&job]) }
    }

    pub(super) fn launch_gather_reads<T: Element>(
        &self,
        reads: &Buffer<T>,
        rows: &Buffer<T>,
        batch: &Staged,
    ) -> Result<()> {
        reads.check_width(rows.width)?;
        batch.lines(rows, Extent::Rows)?;
        let (grid, chunks) = ([batch.lines(reads, Extent::Reads)?.padded, 1, 1], chunks::<T>(rows.width));
        let (reads, rows) = (reads.address(), rows.address());
        // SAFETY: the width and lines were just checked. That its reads name its rows is the batch's promise.
        unsafe { self.kernels.launch("gather_reads", grid, &[&reads, &rows, &batch.address(), &chunks]) }
    }

    pub(super) fn launch_pick(&self, normed: &Buffer<bf16>, head: &Weight, batch: &Staged) -> Result<()> {
        if batch.lines(normed, Extent::Reads)?.padded == 0 {
            return Ok(());
        }
        head.check_shape(batch.padded.mask_width, normed.width)?;
        let limit = batch.limits.vocabulary;
        ensure!(head.rows <= limit, "the head has {} rows, but their limit is {limit}", head.rows);
        let rows = Head { matrix: head.matrix, bias: NULL, inputs: normed.address(), depth: normed.width as u32 };
        // SAFETY: the head was just checked against the masks and `normed`, which is bf16.
        unsafe { self.launch_pick_allowed_rows("pick_allowed_rows", &rows, batch) }?;

        let stride = self.launch_head_scores(&batch.scratch.head_scores, normed, head, batch)? as u32;
        let (job, grid) = self.argmax(batch, batch.padded.whole_head_reads);
        // SAFETY: it reads the scores that were just queued, and `stage` holds results to their limit.
        unsafe { self.kernels.launch("pick_from_scores", grid, &[&job, &batch.scratch.head_scores.address(), &stride]) }
    }

    /// # Safety
    /// `head` must be of the kernel's type, with a row for each id of the batch's masks and an input for each read.
    pub(super) unsafe fn launch_pick_allowed_rows(&self, kernel: &str, head: &Head, batch: &Staged) -> Result<()> {
        let (job, grid) = self.argmax(batch, batch.padded.allowed_rows_reads);
        // SAFETY: the caller answers for the head, and `stage` holds results to their limit.
        unsafe { self.kernels.launch(kernel, grid, &[&job, head]) }
    }

    /// The job and grid of a masked argmax over this many choices.
    fn argmax(&self, batch: &Staged, choices: usize) -> (Argmax, [usize; 3]) {
        let words = batch.padded.mask_width.div_ceil(32);
        let job = Argmax {
            batch: batch.address(),
            tallies: batch.scratch.tallies.address(),
            results: batch.results.address(),
            words: words as u32,
        };
        let blocks = ARGMAX_BLOCKS_AN_SM * self.device.multiprocessors;
        (job, [choices, blocks.div_ceil(choices.max(1)).min(words.div_ceil(32)), 1])
    }
}

fn chunks<T>(len: usize) -> u32 {
    (len * size_of::<T>() / CHUNK_BYTES) as u32
}
