//! The int8 product of rows and one panel, for every quantised type.
//!
//! Bound by: memory bandwidth for a few rows, and arithmetic above. A group of inputs is summed exactly in integers;
//! the groups are then scaled and added in order, so a sum does not depend on rows, tiles or threads.

use std::array::from_fn;
use std::cell::RefCell;
use std::ops::Range;

use super::inputs::{Strip, Strips};
use super::packed::{Chunk, Line, Packed, Scales, code_quads};
use super::{CHUNK, Inputs, QUAD, STRIP};
use crate::backend::cpu::memory::CACHE_LINE;
use crate::backend::cpu::product::{Prefetcher, Sums};
use crate::backend::cpu::simd::{Simd, TILE_ROWS, Tile, share, tile_vectors, with_const};
use crate::backend::cpu::weight::PANEL;
use crate::backend::{Dtype, Format};

thread_local! {
    /// Too large to clear for each panel.
    static SCALES: RefCell<Scales> = const { RefCell::new(Scales::new()) };
}

/// The next chunk, and the cache lines of it to fetch with each strip of this one.
struct Ahead {
    address: *const u8,
    lines: usize,
}

/// `sums += inputs[rows] · panel`, prefetching into the start of the `next` panel.
pub fn add_panel<S: Simd>(simd: S, sums: &mut [Sums], inputs: &Inputs, rows: Range<usize>, panel: Packed, next: &[u8]) {
    let kind = Dtype::QUANTISED.iter().position(|&dtype| dtype == panel.dtype).expect("the panel is quantised");
    let tiles = rows.len().div_ceil(TILE_ROWS);
    let lines = panel.dtype.bytes(STRIP * PANEL).div_ceil(CACHE_LINE * tiles);
    SCALES.with_borrow_mut(|scales| {
        for (index, chunk) in panel.chunks().enumerate() {
            let end = chunk.bytes.as_ptr_range().end;
            let address = if end == panel.bytes.as_ptr_range().end { next.as_ptr() } else { end };
            let mut ahead = Ahead { address, lines };
            let (inputs, chunk) = (&inputs.chunk(index)[rows.clone()], chunk.open(simd, scales));
            for tile in 0..tiles {
                let rows = share(rows.len(), tiles, tile);
                let (sums, inputs, ahead) = (&mut sums[rows.clone()], &inputs[rows], &mut ahead);
                with_const!(sums.len(), R in [1, 2, 3, 4, 5, 6] => with_const!(kind, T in [0, 1, 2, 3, 4, 5] => {
                    add_chunk::<S, R, T>(simd, sums, inputs, chunk, ahead)
                }));
            }
        }
    });
}

/// `sums += inputs · chunk` for one tile of rows, compiled for type `T` of [`Dtype::QUANTISED`].
fn add_chunk<S: Simd, const R: usize, const T: usize>(
    simd: S,
    sums: &mut [Sums],
    inputs: &[Strips],
    chunk: Chunk,
    ahead: &mut Ahead,
) {
    let inputs: &[Strips; R] = inputs.try_into().expect("a tile has R rows");
    simd.enter(
        #[inline(always)]
        move || {
            let format = const { Dtype::QUANTISED[T].format() };
            // Each sum takes two registers, one for integers and one for floats.
            with_const!(const { tile_vectors::<S>(2 * R) }, V in [1, 2, 4, 8] => {
                let passes = PANEL / (V * S::LANES);
                let (mut prefetcher, lines) = (Prefetcher { address: ahead.address, stride: CACHE_LINE }, ahead.lines.div_ceil(passes));
                for column in (0..passes).map(|pass| pass * V * S::LANES) {
                    let mut tile = Tile::<S, R, V>::load(simd, sums, column);
                    for (strip, codes) in (0..CHUNK / STRIP).zip(chunk.codes.chunks_exact(format.bits)) {
                        prefetcher.advance(simd, lines);
                        let operands = Operands { format, inputs: from_fn(|row| &inputs[row][strip]), codes, column };
                        add_strip(simd, &mut tile, operands, chunk.scales, strip);
                    }
                    tile.store(sums, column);
                }
                ahead.address = prefetcher.address;
            })
        },
    );
}

/// One strip of a tile's rows, and of the panel's outputs from `column` on.
#[derive(Clone, Copy)]
struct Operands<'a, const R: usize> {
    format: Format,
    inputs: [&'a Strip; R],
    codes: &'a [Line],
    column: usize,
}

/// `sum += Σ_groups weights' scale · inputs' scale · dot − min · Σ input`
#[inline(always)]
fn add_strip<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &mut Tile<S, R, V>,
    operands: Operands<R>,
    scales: &Scales,
    strip: usize,
) {
    let Operands { format, inputs, column, .. } = operands;
    let groups = STRIP / format.group;
    add_group(simd, tile, operands, 0, &scales.scales[strip * groups]);
    if groups == 2 {
        add_group(simd, tile, operands, 1, &scales.scales[strip * groups + 1]);
    }
    if format.has_mins {
        tile.add_outer_product(
            #[inline(always)]
            |row| simd.splat(inputs[row].negated_total),
            #[inline(always)]
            |vector| simd.load(&scales.mins[strip][column + vector * S::LANES..]),
            S::mul_add,
        );
    }
}

/// The inner loop. `dot = Σ (code − zero) · input` is found as `Σ code · input − zero · Σ input`.
#[inline(always)]
fn add_group<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &mut Tile<S, R, V>,
    Operands { format, inputs, codes, column }: Operands<R>,
    group: usize,
    scales: &[f32; PANEL],
) {
    let (quads, zero) = (format.group / QUAD, format.zero - if format.bits == 8 { S::WIDE_BIAS } else { 0 });
    let mut dots = [[simd.start_dots(simd.splat_word(0)); V]; R];
    if zero > 0 {
        for (dots, input) in dots.iter_mut().zip(inputs) {
            let negated_sum = if format.group == STRIP { input.negated_sum } else { input.negated_halves[group] };
            *dots = [simd.start_dots(simd.shift_left(simd.splat_word(negated_sum as u32), zero.ilog2() as usize)); V];
        }
    }
    unrolled(
        quads,
        #[inline(always)]
        |place| {
            let (quad, mut vectors) = (group * quads + place, [simd.splat_word(0); V]);
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = code_quads(simd, codes, column + index * S::LANES, quad, format.bits);
            }
            for (dots, input) in dots.iter_mut().zip(inputs) {
                let input = simd.splat_word(input.quads[quad]);
                for (dot, &codes) in dots.iter_mut().zip(&vectors) {
                    *dot = simd.dot_quads(codes, format.bits, input, *dot);
                }
            }
        },
    );
    tile.add_each(
        #[inline(always)]
        |row, vector| {
            let scale = simd.mul(simd.load(&scales[column + vector * S::LANES..]), simd.splat(inputs[row].scale));
            (scale, simd.to_floats(simd.end_dots(dots[row][vector])))
        },
    );
}

/// `for index in 0..count`, for a constant count of 4 or 8. As a loop the compiler may keep it, and then it would not
/// know the shifts that unpack a quad.
#[inline(always)]
fn unrolled(count: usize, mut body: impl FnMut(usize)) {
    body(0);
    body(1);
    body(2);
    body(3);
    if count == 8 {
        body(4);
        body(5);
        body(6);
        body(7);
    }
}
