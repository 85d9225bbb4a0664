//! The matrix product of rows of activations and packed panels, with the kernel for those in bf16.
//!
//! Bound by: memory bandwidth up to about 20 rows, and arithmetic above. To overlap the two, a panel is taken a chunk
//! at a time: while every tile of rows multiplies one chunk from the cache, each prefetches its share of the next.
//! Every sum runs through the inputs in order, whatever the rows, tiles, chunks and threads.

use std::array::from_fn;
use std::mem::MaybeUninit;

use half::bf16;

use super::memory::{Aligned, CACHE_LINE};
use super::pool::Pool;
use super::quantised::{self, Inputs};
use super::simd::{Pair, Simd, TILE_ROWS, Tile, share, tile_vectors, with_const};
use super::weight::{PANEL, Panel, Step};

/// The most steps in a chunk, which should stay in the first-level cache.
const CHUNK_STEPS: usize = 128;
/// The most rows that go through the weights together. Their inputs should stay in the second-level cache.
const GROUP_ROWS: usize = 96;
/// The most panels whose sums an epilogue sees together: gate and up, or the halves of a wide head.
const MOST_PANELS: usize = 2;

pub type Sums = [f32; PANEL];

/// The weights of a product, as a list of *blocks* of panels.
pub struct Blocks<P> {
    pub count: usize,
    pub panels_each: usize,
    /// Finds a panel from its block and its place in the block.
    pub panel: P,
}

/// Multiplies the rows of `input` by every block, and hands each row's sums to `epilogue(block, row, sums)` once.
pub fn multiply<'w, S: Simd>(
    simd: S,
    pool: &Pool,
    input: &[bf16],
    blocks: Blocks<impl Fn(usize, usize) -> Panel<'w> + Sync>,
    epilogue: impl Fn(usize, usize, &mut [f32]) + Sync,
) {
    let width = (blocks.panel)(0, 0).inputs();
    let is_quantised =
        |block| (0..blocks.panels_each).any(|at| matches!((blocks.panel)(block, at), Panel::Quantised(_)));
    let rounded = (0..blocks.count).any(is_quantised).then(|| Inputs::round(simd, pool, input, width));
    let rows = input.len() / width;
    let groups = rows.div_ceil(GROUP_ROWS);
    let group_tiles = rows.div_ceil(TILE_ROWS * groups.max(1)).max(1);

    // A unit is one tile of rows by one block, so that the threads get equal shares of an odd number of blocks.
    pool.split(groups * blocks.count * group_tiles, group_tiles, |units| {
        let (group, block) = (units.start / group_tiles / blocks.count, units.start / group_tiles % blocks.count);
        let first_tile = group * group_tiles + units.start % group_tiles;
        let tile_rows = |tile| share(rows, groups * group_tiles, tile);
        let rows = tile_rows(first_tile).start..tile_rows(first_tile + units.len() - 1).end;
        let input = input[rows.start * width..rows.end * width].as_chunks().0;

        let mut room = Aligned([const { MaybeUninit::uninit() }; GROUP_ROWS * MOST_PANELS]);
        let sums = zeroed(&mut room.0[..rows.len() * blocks.panels_each]);
        for (index, sums) in sums.chunks_exact_mut(rows.len()).enumerate() {
            let next = match index + 1 {
                next if next < blocks.panels_each => (blocks.panel)(block, next),
                _ => (blocks.panel)((block + 1) % blocks.count, 0),
            };
            match (blocks.panel)(block, index) {
                Panel::Bf16(steps) => add_panel(simd, sums, input, steps, next.bytes()),
                Panel::Quantised(packed) => {
                    let rounded = rounded.as_ref().expect("a quantised panel has had the inputs rounded");
                    quantised::add_panel(simd, sums, rounded, rows.clone(), packed, next.bytes());
                }
            }
        }
        simd.enter(
            #[inline(always)]
            || {
                let mut together = Aligned([[0.0; PANEL]; MOST_PANELS]);
                let together = &mut together.0[..blocks.panels_each];
                for (offset, row) in rows.clone().enumerate() {
                    for (index, line) in together.iter_mut().enumerate() {
                        *line = sums[index * rows.len() + offset];
                    }
                    epilogue(block, row, together.as_flattened_mut());
                }
            },
        );
    });
}

fn zeroed(room: &mut [MaybeUninit<Sums>]) -> &mut [Sums] {
    room.fill(MaybeUninit::new([0.0; PANEL]));
    // SAFETY: all of it has just been written.
    unsafe { std::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), room.len()) }
}

/// `sums += input · panel`, prefetching into the start of the `next` panel.
fn add_panel<S: Simd>(simd: S, sums: &mut [Sums], input: &[Pair], panel: &[Step], next: &[u8]) {
    let (rows, depth) = (sums.len(), panel.len());
    let (tiles, chunks) = (rows.div_ceil(TILE_ROWS), depth.div_ceil(CHUNK_STEPS));
    let mut room = Aligned([[[0.0; 2]; CHUNK_STEPS]; TILE_ROWS]);
    for chunk in 0..chunks {
        let steps = share(depth, chunks, chunk);
        let following = if steps.end < depth { bytemuck::cast_slice(&panel[steps.end..]) } else { next };
        let mut ahead = Prefetcher { address: following.as_ptr(), stride: CACHE_LINE.div_ceil(tiles) };
        for tile in 0..tiles {
            let rows = share(rows, tiles, tile);
            with_const!(rows.len(), R in [1, 2, 3, 4, 5, 6] => {
                let inputs = from_fn(|row| &input[(rows.start + row) * depth..][steps.clone()]);
                add_chunk::<S, R>(simd, &mut sums[rows], inputs, &panel[steps.clone()], &mut room.0, &mut ahead);
            });
        }
    }
}

fn add_chunk<S: Simd, const R: usize>(
    simd: S,
    sums: &mut [Sums],
    inputs: [&[Pair]; R],
    chunk: &[Step],
    room: &mut [[[f32; 2]; CHUNK_STEPS]; TILE_ROWS],
    ahead: &mut Prefetcher,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let mut prepared: [&[S::Input]; R] = [&[]; R];
            for ((prepared, input), room) in prepared.iter_mut().zip(inputs).zip(room) {
                *prepared = simd.prepare(input, room);
            }
            with_const!(const { tile_vectors::<S>(R) }, V in [2, 4, 8] => {
                for column in (0..PANEL).step_by(V * S::LANES) {
                    add_tile::<S, R, V>(simd, sums, prepared, chunk, column, ahead);
                }
            })
        },
    );
}

/// The inner loop of every form of the product.
#[inline(always)]
fn add_tile<S: Simd, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [Sums],
    mut inputs: [&[S::Input]; R],
    steps: &[Step],
    column: usize,
    ahead: &mut Prefetcher,
) {
    for input in &mut inputs {
        *input = &input[..steps.len()];
    }
    let mut tile = Tile::<S, R, V>::load(simd, sums, column);
    let mut prefetcher = *ahead;
    for index in 0..steps.len() {
        let weights = &steps[index][column..][..V * S::LANES];
        prefetcher.advance(simd, (V * S::LANES * size_of::<Pair>()).div_ceil(CACHE_LINE));
        for part in 0..S::PARTS {
            tile.add_outer_product(
                #[inline(always)]
                |row| simd.splat_part(&inputs[row][index], part),
                #[inline(always)]
                |vector| simd.load_parts(&weights[vector * S::LANES..], part),
                S::dot_parts,
            );
        }
    }
    *ahead = prefetcher;
    tile.store(sums, column);
}

/// Scores one row against at least the `columns` of a panel: in bf16 only their vectors are read. The sums are exactly
/// those of [`multiply`].
pub fn multiply_columns<S: Simd>(simd: S, input: &[bf16], panel: Panel, columns: u64) -> Sums {
    let panel = match panel {
        Panel::Bf16(steps) => steps,
        Panel::Quantised(packed) => {
            let mut sums = Aligned([[0.0; PANEL]]);
            quantised::add_panel(simd, &mut sums.0, &Inputs::round_one(simd, input), 0..1, packed, packed.bytes);
            return sums.0[0];
        }
    };
    simd.enter(
        #[inline(always)]
        || {
            let (mut sums, mut room) = ([[0.0; PANEL]], [[0.0; 2]; CHUNK_STEPS]);
            for (input, chunk) in input.as_chunks().0.chunks(CHUNK_STEPS).zip(panel.chunks(CHUNK_STEPS)) {
                let input = simd.prepare(input, &mut room);
                for column in (0..PANEL).step_by(S::LANES) {
                    if columns >> column & ((1 << S::LANES) - 1) != 0 {
                        let address = chunk.as_ptr_range().end.cast::<Pair>().wrapping_add(column).cast();
                        let mut ahead = Prefetcher { address, stride: size_of::<Step>() };
                        add_tile::<S, 1, 1>(simd, &mut sums, [input], chunk, column, &mut ahead);
                    }
                }
            }
            sums[0]
        },
    )
}

/// Walks through the next chunk at the pace that covers it as the last tile finishes this one.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    pub address: *const u8,
    pub stride: usize,
}

impl Prefetcher {
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, simd: S, lines: usize) {
        for _ in 0..lines {
            simd.prefetch(self.address);
            self.address = self.address.wrapping_add(self.stride);
        }
    }
}
