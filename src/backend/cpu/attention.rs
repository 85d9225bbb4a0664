//! Attention over the paged cache, as two register-tiled products around an online softmax.
//!
//! A tile is up to six queries of one span that share a key/value head, so each key and value is widened once for all.
//! Bound by: f32 arithmetic.
//!
//! A query's *path* is the entries that it sees, in order. Softmax goes in fixed blocks of places along the path, and
//! values are added one by one in its order, so the result is the same wherever those entries are stored and whatever
//! lies between them.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use half::{bf16, f16};

use super::cache::{Cache, History, LARGEST_HEAD};
use super::memory::{Aligned, Buffer};
use super::path::Path;
use super::pool::Pool;
use super::simd::{Simd, TILE_ROWS, Tile, map_lanes, round_to_bf16, share, tile_vectors, with_const};
use crate::backend::{Batch, PAGE_SLOTS};

/// Places along a path whose scores are held at once.
const BLOCK: usize = 256;
/// The most rows in a task.
const TASK_ROWS: usize = 12;

type Head = [f32; LARGEST_HEAD];
type Scores = [f32; BLOCK];

pub fn attend<S: Simd>(
    simd: S,
    pool: &Pool,
    attended: &mut Buffer<bf16>,
    queries: &Buffer<f32>,
    cache: &Cache,
    layer: usize,
    batch: &Batch,
) {
    let (heads, rows, attended) = (cache.shape.heads, batch.rows.len(), attended.writer());
    // A unit is one key/value head of one row. Heads are outermost, so a shared prefix stays in a thread's cache.
    let units = heads.key_value * rows;
    pool.split(units, (units / (4 * pool.threads())).clamp(1, TASK_ROWS), |mut units| {
        let Aligned(scratch) = &mut Aligned(Scratch::ZERO);
        while !units.is_empty() {
            let (head, first_row) = (units.start / rows, units.start % rows);
            let span = &batch.spans[batch.spans.partition_point(|span| span.first_row as usize <= first_row) - 1];
            let span_rows = (first_row..(span.first_row + span.rows) as usize).len().min(units.len());
            assert!(span_rows > 0, "the spans must cover the rows");
            units.start += span_rows;

            let history = cache.history(layer, head, &batch.pages[span.first_page as usize..]);
            let row = |query: usize| first_row + query / heads.group();
            let column = |query: usize| (head * heads.group() + query % heads.group()) * heads.size;
            let count = span_rows * heads.group();
            let tiles = count.div_ceil(TILE_ROWS);
            for tile in (0..tiles).map(|tile| share(count, tiles, tile)) {
                let path = |index| Path::new(batch, span, row(tile.start + index));
                let paths = &mut std::array::from_fn::<_, TILE_ROWS, _>(path)[..tile.len()];
                let inputs = tile.clone().map(|query| &queries.line(row(query))[column(query)..][..heads.size]);
                // SAFETY: each key/value head of each row is claimed once.
                let outputs = tile.clone().map(|query| unsafe { attended.part(row(query), column(query), heads.size) });
                simd.enter(
                    #[inline(always)]
                    || scratch.attend(simd, history, paths, inputs, outputs),
                );
            }
        }
    });
}

/// A line for each query of a tile. It is all the memory that attention needs, at any length of context.
#[repr(C)]
struct Scratch {
    /// Scaled so that scores come out in powers of two.
    queries: [Head; TILE_ROWS],
    scores: [Scores; TILE_ROWS],
    /// The scores of one page of a tree, before they move to their places.
    page_scores: [Scores; TILE_ROWS],
    sums: [Head; TILE_ROWS],
}

impl Scratch {
    const ZERO: Self = Self {
        queries: [[0.0; LARGEST_HEAD]; TILE_ROWS],
        scores: [[0.0; BLOCK]; TILE_ROWS],
        page_scores: [[0.0; BLOCK]; TILE_ROWS],
        sums: [[0.0; LARGEST_HEAD]; TILE_ROWS],
    };

    /// The queries come in the order of their rows, so the first sees the least of the trunk and the last the most.
    #[inline(always)]
    fn attend<'a, S: Simd>(
        &mut self,
        simd: S,
        history: History,
        paths: &mut [Path],
        inputs: impl Iterator<Item = &'a [f32]>,
        outputs: impl Iterator<Item = &'a mut [bf16]>,
    ) {
        let (count, scale) = (paths.len(), LOG2_E / (history.head_size as f32).sqrt());
        let (queries, scores, sums) = (&mut self.queries[..count], &mut self.scores[..count], &mut self.sums[..count]);
        for (query, input) in queries.iter_mut().zip(inputs) {
            map_lanes(query, input, |input| input * scale);
        }
        sums.fill([0.0; LARGEST_HEAD]);
        let mut softmaxes = [Softmax { max: f32::MIN, total: 0.0 }; TILE_ROWS];

        for start in (0..).step_by(BLOCK) {
            let trunk = |path: &Path| start..path.trunk.clamp(start, start + BLOCK);
            let common = trunk(&paths[0]);
            score(simd, history, queries, trunk(&paths[count - 1]), scores);
            let mut lens = [0; TILE_ROWS];
            lens.iter_mut().zip(&*paths).for_each(|(len, path)| *len = trunk(path).len());
            let unscored: [Path; TILE_ROWS] = std::array::from_fn(|index| paths[index.min(count - 1)].clone());
            score_branches(simd, history, queries, paths, &mut lens, scores, &mut self.page_scores);

            for index in 0..count {
                softmaxes[index].absorb(simd, &mut scores[index], lens[index], &mut sums[index][..history.head_size]);
            }
            add_values(simd, history, sums, scores, 0, common.clone());
            // The rest goes query by query, as a probability of zero would not hide a NaN.
            for (index, path) in unscored.into_iter().enumerate().take(count) {
                let (sums, scores) = (&mut sums[index..=index], &scores[index..=index]);
                let rest = (common.end..trunk(&path).end).chain(path.branch);
                for (place, entry) in (common.len()..lens[index]).zip(rest) {
                    add_values(simd, history, sums, scores, place, entry..entry + 1);
                }
            }
            if lens.iter().all(|&len| len < BLOCK) {
                break;
            }
        }
        for ((output, sums), softmax) in outputs.zip(sums).zip(softmaxes) {
            let scale = softmax.total.recip();
            map_lanes(output, sums, |sum| round_to_bf16(sum * scale));
        }
    }
}

/// Scores `entries`, which start a page, into the first places. It runs on to the end of a vector.
fn score<S: Simd>(simd: S, history: History, queries: &[Head], entries: Range<usize>, scores: &mut [Scores]) {
    with_const!(queries.len(), R in [1, 2, 3, 4, 5, 6] => simd.enter(#[inline(always)] move || {
        let mut place = 0;
        while place < entries.len() {
            let vectors = (entries.len() - place).div_ceil(S::LANES).min(tile_vectors::<S>(R)).min(4);
            with_const!(vectors, V in [1, 2, 3, 4] => if const { V <= tile_vectors::<S>(R) } {
                score_tile::<S, R, V>(simd, history, queries, entries.start + place).store(scores, place);
            });
            place += vectors * S::LANES;
        }
    }));
}

#[inline(always)]
fn score_tile<S: Simd, const R: usize, const V: usize>(
    simd: S,
    history: History,
    queries: &[Head],
    first_entry: usize,
) -> Tile<S, R, V> {
    let (queries, size) = (&queries[..R], history.head_size.min(LARGEST_HEAD));
    let mut keys: [&[[f16; PAGE_SLOTS]]; V] = [&[]; V];
    for (vector, keys) in keys.iter_mut().enumerate() {
        *keys = &history.keys(first_entry + vector * S::LANES)[..size];
    }
    let mut tile = Tile::zero(simd);
    for dimension in 0..size {
        tile.add_outer_product(
            #[inline(always)]
            |query| simd.splat(queries[query][dimension]),
            #[inline(always)]
            |vector| {
                let keys = &keys[vector][dimension];
                // The page's values lie right after its keys, and are needed next.
                simd.prefetch(std::ptr::from_ref(keys).wrapping_add(size).cast());
                simd.load_f16(&keys[(first_entry / S::LANES + vector) * S::LANES % PAGE_SLOTS..])
            },
            S::mul_add,
        );
    }
    tile
}

/// Fills each query's block from its branch, after the `lens` places that it has. A page is scored once for them all.
fn score_branches<S: Simd>(
    simd: S,
    history: History,
    queries: &[Head],
    paths: &mut [Path],
    lens: &mut [usize; TILE_ROWS],
    scores: &mut [Scores],
    page_scores: &mut [Scores],
) {
    loop {
        let waiting = paths.iter_mut().zip(*lens).filter(|&(_, len)| len < BLOCK);
        let Some(entry) = waiting.filter_map(|(path, _)| path.branch.peek().copied()).min() else { return };
        let page = entry - entry % PAGE_SLOTS..(entry + 1).next_multiple_of(PAGE_SLOTS);
        score(simd, history, queries, page.clone(), page_scores);
        for (index, (path, len)) in paths.iter_mut().zip(&mut *lens).enumerate() {
            while *len < BLOCK
                && let Some(entry) = path.branch.next_if(|entry| page.contains(entry))
            {
                scores[index][*len] = page_scores[index][entry % PAGE_SLOTS];
                *len += 1;
            }
        }
    }
}

/// The highest score so far, and the sum of `2^(score - max)`.
#[derive(Clone, Copy)]
struct Softmax {
    max: f32,
    total: f32,
}

impl Softmax {
    /// Turns `len` scores into weights, and rescales the `sums` of earlier blocks to match.
    #[inline(always)]
    fn absorb<S: Simd>(&mut self, simd: S, scores: &mut Scores, len: usize, sums: &mut [f32]) {
        let scores = &mut scores[..len.next_multiple_of(S::LANES)];
        scores[len..].fill(f32::NEG_INFINITY);
        let mut highest = simd.splat(self.max);
        for lanes in scores.chunks_exact(S::LANES) {
            highest = simd.max(simd.load(lanes), highest);
        }
        let max = simd.max_lane(highest);
        let mut total = simd.splat(0.0);
        for lanes in scores.chunks_exact_mut(S::LANES) {
            let weights = simd.exp2(simd.sub(simd.load(lanes), simd.splat(max)));
            simd.store(lanes, weights);
            total = simd.add(total, weights);
        }
        if self.total != 0.0 {
            let decay = simd.max_lane(simd.exp2(simd.splat(self.max - max)));
            sums.iter_mut().for_each(|sum| *sum *= decay);
            self.total *= decay;
        }
        *self = Self { max, total: self.total + simd.sum_lanes(total) };
    }
}

/// Adds the values of `entries` to each query's sums, times its weights from `first_place` on.
fn add_values<S: Simd>(
    simd: S,
    history: History,
    sums: &mut [Head],
    weights: &[Scores],
    first_place: usize,
    entries: Range<usize>,
) {
    with_const!(sums.len(), R in [1, 2, 3, 4, 5, 6] => with_const!(const { tile_vectors::<S>(R) }, V in [2, 4, 8] => {
        simd.enter(#[inline(always)] move || {
            for column in (0..history.head_size).step_by(V * S::LANES) {
                let mut tile = Tile::<S, R, V>::load(simd, sums, column);
                add_value_columns(simd, &mut tile, history, column, &weights[..R], first_place, entries.clone());
                tile.store(sums, column);
            }
        })
    }));
}

#[inline(always)]
fn add_value_columns<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &mut Tile<S, R, V>,
    history: History,
    column: usize,
    weights: &[Scores],
    mut place: usize,
    mut entries: Range<usize>,
) {
    while !entries.is_empty() {
        let in_page = entries.len().min(PAGE_SLOTS - entries.start % PAGE_SLOTS);
        let mut values = history.values(entries.start, in_page);
        while let Some((value, rest)) = values.split_at_checked(history.head_size) {
            let value = &value[column..][..V * S::LANES];
            tile.add_outer_product(
                #[inline(always)]
                |query| simd.splat(weights[query][place]),
                #[inline(always)]
                |vector| simd.load_f16(&value[vector * S::LANES..]),
                S::mul_add,
            );
            (values, place) = (rest, place + 1);
        }
        entries.start += in_page;
    }
}
