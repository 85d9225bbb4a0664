//! Attention over the paged cache, as two register-tiled products around an online softmax.
//!
//! A tile is up to six queries of one span that share a key/value head, so each key and value is widened once for all.
//! Bound by: f32 arithmetic.
//!
//! A query's *path* is the entries that it sees, in order. Softmax goes in fixed blocks of places along the path, and
//! values are added one by one in its order, so the result is the same wherever those entries are stored and whatever
//! lies between them.

use std::array::from_fn;
use std::f32::consts::LOG2_E;
use std::iter::Peekable;
use std::ops::Range;

use half::bf16;

use super::cache::{Cache, History, LARGEST_HEAD};
use super::layer::round_to_bf16;
use super::memory::{Aligned, Buffer};
use super::pool::Pool;
use super::simd::{Simd, TILE_ROWS, Tile, share, tile_vectors, with_const};
use crate::backend::{Batch, PAGE_SLOTS, Span};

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
    let attend_rows = |head: usize, span: &Span, rows: Range<usize>| {
        let history = cache.history(layer, head, &batch.pages[span.first_page as usize..]);
        let count = rows.len() * heads.group();
        let tiles = count.div_ceil(TILE_ROWS);
        for tile in (0..tiles).map(|tile| share(count, tiles, tile)) {
            with_const!(tile.len(), R in [1, 2, 3, 4, 5, 6] => {
                let tile: [Query; R] = from_fn(|index| {
                    let (row, member) = ((tile.start + index) / heads.group(), (tile.start + index) % heads.group());
                    let (row, column) = (rows.start + row, (head * heads.group() + member) * heads.size);
                    // SAFETY: each key/value head of each row is claimed once.
                    let output = unsafe { attended.part(row, column, heads.size) };
                    Query { input: &queries.line(row)[column..][..heads.size], output, path: Path::new(batch, span, row) }
                });
                simd.enter(#[inline(always)] || attend_tile(simd, history, tile));
            });
        }
    };

    // A unit is one key/value head of one row. Heads are outermost, so a shared prefix stays in a thread's cache.
    let units = heads.key_value * rows;
    pool.split(units, (units / (4 * pool.threads())).clamp(1, TASK_ROWS), |mut units| {
        while !units.is_empty() {
            let (head, row) = (units.start / rows, units.start % rows);
            let span = &batch.spans[batch.spans.partition_point(|span| span.first_row as usize <= row) - 1];
            let end = (row + units.len()).min((span.first_row + span.rows) as usize);
            assert!(row < end, "the spans must cover the rows");
            attend_rows(head, span, row..end);
            units.start += end - row;
        }
    });
}

struct Query<'a> {
    input: &'a [f32],
    output: &'a mut [bf16],
    path: Path<'a>,
}

struct Path<'a> {
    /// The path starts with this many entries of the trunk, each in the place of its own number.
    trunk: usize,
    branch: Peekable<Branch<'a>>,
}

impl<'a> Path<'a> {
    fn new(batch: &'a Batch, span: &Span, row: usize) -> Self {
        let (query, trunk) = (span.first_entry as usize + row - span.first_row as usize, span.trunk as usize);
        let subtree_ends = batch.subtree_ends.get(span.first_subtree_end as usize..).unwrap_or_default();
        Self { trunk: trunk.min(query + 1), branch: Branch { subtree_ends, trunk, next: trunk, query }.peekable() }
    }
}

/// The entries past the trunk that a query [sees](Span::sees), found by skipping whole subtrees.
#[derive(Clone)]
struct Branch<'a> {
    subtree_ends: &'a [u32],
    trunk: usize,
    next: usize,
    query: usize,
}

impl Iterator for Branch<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while self.next <= self.query {
            let (entry, end) = (self.next, self.subtree_ends[self.next - self.trunk] as usize);
            if self.query < end {
                self.next += 1;
                return Some(entry);
            }
            self.next = end.max(entry + 1);
        }
        None
    }
}

#[inline(always)]
fn attend_tile<S: Simd, const R: usize>(simd: S, history: History, mut tile: [Query; R]) {
    // Scaled so that scores come out in powers of two.
    let scale = LOG2_E / (history.head_size as f32).sqrt();
    let Aligned(queries) = &mut Aligned([[0.0; LARGEST_HEAD]; R]);
    for (scaled, query) in queries.iter_mut().zip(&tile) {
        scaled.iter_mut().zip(query.input).for_each(|(scaled, input)| *scaled = input * scale);
    }
    let Aligned(sums) = &mut Aligned([[0.0; LARGEST_HEAD]; R]);
    let Aligned(scores) = &mut Aligned([[0.0; BLOCK]; R]);
    let mut softmaxes = [Softmax { max: f32::MIN, total: 0.0 }; R];

    for start in (0..).step_by(BLOCK) {
        // Rows are in order, so the first sees the least of the trunk and the last sees the most.
        let trunks: [usize; R] = from_fn(|index| tile[index].path.trunk.clamp(start, start + BLOCK) - start);
        let branches: [_; R] = from_fn(|index| tile[index].path.branch.clone());
        score_trunk(simd, history, queries, start..start + trunks[R - 1], scores);
        let lens = score_branches(simd, history, queries, &mut tile, trunks, scores);

        for index in 0..R {
            softmaxes[index].absorb(simd, &mut scores[index], lens[index], &mut sums[index][..history.head_size]);
        }
        add_values::<S, R>(simd, history, sums, scores, 0, runs(start..start + trunks[0]));
        // The rest goes query by query, as a probability of zero would not hide a NaN.
        for (index, branch) in branches.into_iter().enumerate().filter(|&(index, _)| lens[index] > trunks[0]) {
            let rest = (start + trunks[0]..start + trunks[index]).chain(branch).take(lens[index] - trunks[0]);
            let rest = rest.map(|entry| entry..entry + 1);
            add_values::<S, 1>(simd, history, &mut sums[index..], &scores[index..], trunks[0], rest);
        }
        if lens.iter().all(|&len| len < BLOCK) {
            break;
        }
    }
    for ((query, sums), softmax) in tile.into_iter().zip(sums).zip(softmaxes) {
        let scale = softmax.total.recip();
        query.output.iter_mut().zip(sums).for_each(|(output, sum)| *output = round_to_bf16(*sum * scale));
    }
}

/// Cuts `entries`, which start a page, at the ends of pages.
fn runs(entries: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
    entries.clone().step_by(PAGE_SLOTS).map(move |start| start..entries.end.min(start + PAGE_SLOTS))
}

/// Scores `entries`, which start a page, into the first places. It runs on to the end of a vector.
#[inline(always)]
fn score_trunk<S: Simd, const R: usize, const N: usize>(
    simd: S,
    history: History,
    queries: &[Head; R],
    entries: Range<usize>,
    scores: &mut [[f32; N]; R],
) {
    let mut place = 0;
    while place < entries.len() {
        let vectors = (entries.len() - place).div_ceil(S::LANES).min(tile_vectors::<S>(R));
        with_const!(vectors.min(4), V in [1, 2, 3, 4] => {
            let mut keys: [&[_]; V] = [&[]; V];
            for (vector, keys) in keys.iter_mut().enumerate() {
                *keys = history.keys(entries.start + place + vector * S::LANES);
            }
            let mut tile = Tile::<S, R, V>::zero(simd);
            for dimension in 0..history.head_size.min(LARGEST_HEAD) {
                tile.add_outer_product(
                    #[inline(always)]
                    |query| simd.splat(queries[query][dimension]),
                    #[inline(always)]
                    |vector| simd.load_f16(&keys[vector][dimension][(place / S::LANES + vector) * S::LANES % PAGE_SLOTS..]),
                    S::mul_add,
                );
            }
            tile.store(scores, place);
            place += V * S::LANES;
        });
    }
}

/// Fills each query's block from its branch, after the `lens` places that it has, and returns the new lengths.
/// A page is scored once for all the queries.
#[inline(always)]
fn score_branches<S: Simd, const R: usize>(
    simd: S,
    history: History,
    queries: &[Head; R],
    tile: &mut [Query; R],
    mut lens: [usize; R],
    scores: &mut [Scores; R],
) -> [usize; R] {
    loop {
        let waiting = tile.iter_mut().zip(lens).filter(|&(_, len)| len < BLOCK);
        let Some(entry) = waiting.filter_map(|(query, _)| query.path.branch.peek().copied()).min() else { return lens };
        let page = entry - entry % PAGE_SLOTS..(entry + 1).next_multiple_of(PAGE_SLOTS);
        let mut page_scores = [[0.0; PAGE_SLOTS]; R];
        score_trunk(simd, history, queries, page.clone(), &mut page_scores);
        for (index, len) in lens.iter_mut().enumerate() {
            while *len < BLOCK
                && let Some(entry) = tile[index].path.branch.next_if(|entry| page.contains(entry))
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

/// Adds the values of `runs` of entries, each within a page, times the weights from `first_place` on.
#[inline(always)]
fn add_values<S: Simd, const R: usize>(
    simd: S,
    history: History,
    sums: &mut [Head],
    weights: &[Scores],
    first_place: usize,
    runs: impl Iterator<Item = Range<usize>> + Clone,
) {
    let weights = &weights[..R];
    with_const!(const { tile_vectors::<S>(R) }, V in [2, 4, 8] => {
        for column in (0..history.head_size).step_by(V * S::LANES) {
            let mut tile = Tile::<S, R, V>::load(simd, sums, column);
            let mut place = first_place;
            for run in runs.clone() {
                let values = history.values(run.start, run.len());
                for entry in 0..run.len() {
                    let value = &values[entry * history.head_size + column..][..V * S::LANES];
                    tile.add_outer_product(
                        #[inline(always)]
                        |query| simd.splat(weights[query][place]),
                        #[inline(always)]
                        |vector| simd.load_f16(&value[vector * S::LANES..]),
                        S::mul_add,
                    );
                    place += 1;
                }
            }
            tile.store(sums, column);
        }
    })
}
