//! The matrix products of `kernels/product.cuh`: which form to launch, and each job's operands.

use anyhow::{Result, ensure};
use half::bf16;

use super::kernels::{Argument, parameters};
use super::memory::{Address, Memory, NULL};
use super::packing::Matrix;
use super::staged::{Lines, Staged};
use super::{Buffer, Cache, Cuda, Weight};
use crate::backend::{Extent, Projection, Qkv};

const JOBS: [&str; 4] = ["add_linear", "head_scores", "project_qkv", "swiglu"];

/// A job finishes this many columns at once.
pub const COLUMN_GROUP: usize = 8;

/// The part of a product that one block computes.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub lines: usize,
    pub columns: usize,
    threads: u32,
    /// Whether it takes quantised weights.
    unpacks: bool,
}

const FEW_LINES: Tile = Tile { lines: 16, columns: 8, threads: 256, unpacks: true };
const FEW_LINES_BF16: Tile = Tile { unpacks: false, ..FEW_LINES };

const MANY_LINES: [Tile; 4] = [
    Tile { lines: 64, columns: 8, threads: 128, unpacks: true },
    Tile { lines: 64, columns: 64, threads: 128, unpacks: true },
    Tile { lines: 128, columns: 64, threads: 128, unpacks: true },
    Tile { lines: 128, columns: 128, threads: 256, unpacks: false },
];

impl Tile {
    /// The tile with which the busiest SM should finish first. Large tiles load less, and small ones spread better.
    pub fn for_product(lines: usize, columns: usize, is_quantised: bool, multiprocessors: usize) -> Self {
        // What an SM of an RTX 3090 does in a clock: multiply-adds, and numbers fetched from L2.
        const MULTIPLIES: usize = 256;
        const LOADS: usize = 16;
        let cost = |tile: &Self| {
            let turns = tile.blocks(lines, columns).div_ceil(multiprocessors);
            turns * (tile.lines * tile.columns + (tile.lines.min(lines) + tile.columns) * MULTIPLIES / LOADS)
        };
        let for_few = if is_quantised { FEW_LINES } else { FEW_LINES_BF16 };
        let suits = |tile: &Self| lines > FEW_LINES.lines && (tile.unpacks || !is_quantised);
        MANY_LINES.into_iter().filter(suits).min_by_key(cost).unwrap_or(for_few)
    }

    pub fn blocks(&self, lines: usize, columns: usize) -> usize {
        self.grid(lines, columns).iter().product()
    }

    fn grid(&self, lines: usize, columns: usize) -> [usize; 3] {
        [columns.div_ceil(self.columns), lines.div_ceil(self.lines), 1]
    }

    fn kernel(&self, job: &str) -> String {
        format!("{job}_{}x{}{}", self.lines, self.columns, if self.unpacks { "" } else { "_bf16" })
    }
}

/// Every product kernel's name and threads a block.
pub fn block_sizes() -> impl Iterator<Item = (String, u32)> {
    MANY_LINES
        .into_iter()
        .chain([FEW_LINES, FEW_LINES_BF16])
        .flat_map(|tile| JOBS.map(|job| (tile.kernel(job), tile.threads)))
}

parameters! {
    #[derive(Clone, Copy)]
    struct Shape { lines: Address, columns: u32, depth: u32 }
    struct AddLinear { shape: Shape, activations: Address, matrix: Matrix, x: Address }
    struct Swiglu { shape: Shape, normed: Address, gate: Matrix, up: Matrix, gated: Address }
    struct HeadScores { shape: Shape, batch: Address, normed: Address, head: Matrix, scores: Address, vocabulary: u32 }
    struct ProjectionOperands { matrix: Matrix, bias: Address, rope: Address, by_row: Address, by_slot: Address }
    struct ProjectQkv {
        shape: Shape,
        batch: Address,
        normed: Address,
        projections: [ProjectionOperands; 3],
        query_width: u32,
        key_width: u32,
        head_size: u32,
    }
    struct HeadNorm { gains: Address, epsilon: f32 }
}

impl Cuda {
    /// Launches the job that `operands` describes, and returns them.
    ///
    /// # Safety
    /// They must be the job's, with these `weights`, and have room for `lines` of `columns` and `depth`.
    unsafe fn multiply<T: Argument>(
        &self,
        job: &str,
        lines: Lines,
        [columns, depth]: [usize; 2],
        weights: &[&Weight],
        operands: impl FnOnce(Shape) -> T,
    ) -> Result<T> {
        ensure!(columns.is_multiple_of(COLUMN_GROUP), "{job} has {columns} columns, not a multiple of {COLUMN_GROUP}");
        let operands = operands(Shape { lines: lines.count, columns: columns as u32, depth: depth as u32 });
        let is_quantised = weights.iter().any(|weight| weight.matrix.is_quantised());
        let tile = Tile::for_product(lines.padded, columns, is_quantised, self.device.multiprocessors);
        // SAFETY: the grid is the tile's, and the caller answers for the rest.
        unsafe { self.kernels.launch(&tile.kernel(job), tile.grid(lines.padded, columns), &[&operands]) }?;
        Ok(operands)
    }

    pub(super) fn launch_add_linear(
        &self,
        x: &Buffer<f32>,
        input: &Buffer<bf16>,
        weight: &Weight,
        batch: &Staged,
    ) -> Result<()> {
        weight.check_shape(x.width, input.width)?;
        let operands = |shape| AddLinear { shape, activations: input.address(), matrix: weight.matrix, x: x.address() };
        let (lines, size) = (batch.lines_of(input, x)?, [x.width, input.width]);
        // SAFETY: the widths and lines were just checked.
        unsafe { self.multiply("add_linear", lines, size, &[weight], operands) }.map(drop)
    }

    pub(super) fn launch_swiglu(
        &self,
        gated: &Buffer<bf16>,
        normed: &Buffer<bf16>,
        [gate, up]: [&Weight; 2],
        batch: &Staged,
    ) -> Result<()> {
        gate.check_shape(gated.width, normed.width)?;
        up.check_shape(gated.width, normed.width)?;
        let (lines, size) = (batch.lines_of(normed, gated)?, [2 * gated.width, normed.width]);
        let (normed, gated) = (normed.address(), gated.address());
        let operands = |shape| Swiglu { shape, normed, gate: gate.matrix, up: up.matrix, gated };
        // SAFETY: the widths and lines were just checked.
        unsafe { self.multiply("swiglu", lines, size, &[gate, up], operands) }.map(drop)
    }

    /// Scores the batch's whole-head reads into `scores`, and returns the distance between its lines.
    pub(super) fn launch_head_scores(
        &self,
        scores: &Memory<f32>,
        normed: &Buffer<bf16>,
        head: &Weight,
        batch: &Staged,
    ) -> Result<usize> {
        let columns = head.rows.next_multiple_of(COLUMN_GROUP);
        let operands = |shape| HeadScores {
            shape,
            batch: batch.address(),
            normed: normed.address(),
            head: head.matrix,
            scores: scores.address(),
            vocabulary: head.rows as u32,
        };
        // SAFETY: `launch_pick` has checked the head against `normed`, and against the limits that sized `scores`.
        unsafe { self.multiply("head_scores", batch.whole_head_lines(), [columns, normed.width], &[head], operands) }?;
        Ok(columns)
    }

    pub(super) fn launch_project_qkv(
        &self,
        queries: &Buffer<f32>,
        (cache, layer): (&Cache, usize),
        normed: &Buffer<bf16>,
        Qkv { query, key, value }: &Qkv<Self>,
        rope: &Memory<f32>,
        batch: &Staged,
    ) -> Result<()> {
        let heads = cache.shape.heads;
        let (query_width, key_width) = (heads.query_width(), heads.key_value_width());
        let operands = |projection: &Projection<Self>, outputs, rope, [by_row, by_slot]: [Address; 2]| {
            projection.weight.check_shape(outputs, normed.width)?;
            let bias = projection.bias.as_ref().map_or(Ok(NULL), |bias| bias.address_as_vector(outputs))?;
            let rope = if projection.head_norm.is_some() { NULL } else { rope };
            anyhow::Ok(ProjectionOperands { matrix: projection.weight.matrix, bias, rope, by_row, by_slot })
        };
        let [keys, values] = cache.layer(layer)?;
        let raw_keys = if key.head_norm.is_some() { batch.scratch.raw_keys(key_width)? } else { NULL };
        let projections = [
            operands(query, query_width, rope.address(), [queries.address(), NULL])?,
            operands(key, key_width, rope.address(), [raw_keys, keys])?,
            operands(value, key_width, NULL, [NULL, values])?,
        ];
        queries.check_width(query_width)?;
        let lines = batch.lines(normed, Extent::Rows).and(batch.lines(queries, Extent::Rows))?;
        let job = |shape| ProjectQkv {
            shape,
            batch: batch.address(),
            normed: normed.address(),
            projections,
            query_width: query_width as u32,
            key_width: key_width as u32,
            head_size: heads.size as u32,
        };
        let (size, weights) = ([query_width + 2 * key_width, normed.width], [query, key, value].map(|it| &it.weight));
        // SAFETY: the widths and lines were just checked. Slots and positions are the batch's promise.
        let job = unsafe { self.multiply("project_qkv", lines, size, &weights, job) }?;

        if query.head_norm.is_none() && key.head_norm.is_none() {
            return Ok(());
        }
        let norm_of = |projection: &Projection<Self>| match &projection.head_norm {
            Some(norm) => {
                anyhow::Ok(HeadNorm { gains: norm.gains.address_as_vector(heads.size)?, epsilon: norm.epsilon })
            }
            None => Ok(HeadNorm { gains: NULL, epsilon: 0.0 }),
        };
        let grid = [lines.padded, (heads.query + heads.key_value).div_ceil(4), 1];
        // SAFETY: it touches what the product did, and the gains, which `norm_of` checks.
        unsafe { self.kernels.launch("norm_heads", grid, &[&job, &norm_of(query)?, &norm_of(key)?, &rope.address()]) }
    }
}
