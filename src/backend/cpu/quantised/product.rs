//! The int8 product of rows and one panel, for every quantised type.
//!
//! Bound by: memory bandwidth for a few rows, and arithmetic above. A group of inputs is summed exactly in integers;
//! the groups are then scaled and added in order, so a sum does not depend on rows, tiles or threads.

use std::cell::RefCell;
use std::ops::Range;

use super::inputs::Strips;
use super::packed::{Packed, Room, Unpacked};
use super::{Inputs, QUAD, STRIP};
use crate::backend::cpu::memory::CACHE_LINE;
use crate::backend::cpu::product::{Prefetcher, Sums};
use crate::backend::cpu::simd::{Simd, TILE_ROWS, share, tile_vectors, with_const};
use crate::backend::cpu::weight::PANEL;

thread_local! {
    /// Too large to clear for each panel.
    static ROOM: RefCell<Room> = const { RefCell::new(Room::new()) };
}

/// The next chunk, and the cache lines of it to fetch with each strip of this one.
struct Ahead(Prefetcher, usize);

/// `sums += inputs[rows] · panel`, prefetching into the start of the `next` panel.
pub fn add_panel<S: Simd>(simd: S, sums: &mut [Sums], inputs: &Inputs, rows: Range<usize>, panel: Packed, next: &[u8]) {
    let (format, tiles) = (panel.dtype.format(), rows.len().div_ceil(TILE_ROWS));
    // Unpacking takes a share of the prefetching, as each tile does.
    let lines = panel.dtype.bytes(STRIP * PANEL).div_ceil(CACHE_LINE * (tiles + 1));
    ROOM.with_borrow_mut(|room| {
        for (index, chunk) in panel.chunks().enumerate() {
            let end = chunk.bytes.as_ptr_range().end;
            let address = if end == panel.bytes.as_ptr_range().end { next.as_ptr() } else { end };
            let mut ahead = Ahead(Prefetcher { address, stride: CACHE_LINE }, lines);
            let (inputs, chunk) = (&inputs.chunk(index)[rows.clone()], unpack(simd, chunk, room, &mut ahead));
            for tile in 0..tiles {
                let rows = share(rows.len(), tiles, tile);
                let (sums, inputs, ahead) = (&mut sums[rows.clone()], &inputs[rows], &mut ahead);
                with_const!(sums.len(), R in [1, 2, 3, 4, 5, 6] => match (format.group, format.bits) {
                    (16, _) => add_chunk::<S, R, 16, false>(simd, sums, inputs, chunk, format.zero, ahead),
                    (_, 8) => add_chunk::<S, R, 32, true>(simd, sums, inputs, chunk, format.zero, ahead),
                    _ => add_chunk::<S, R, 32, false>(simd, sums, inputs, chunk, format.zero, ahead),
                });
            }
        }
    });
}

fn unpack<'a, S: Simd>(simd: S, chunk: Packed<'a>, room: &'a mut Room, ahead: &mut Ahead) -> Unpacked<'a> {
    simd.enter(
        #[inline(always)]
        move || {
            chunk.unpack(
                simd,
                room,
                #[inline(always)]
                || ahead.0.advance(simd, ahead.1),
            )
        },
    )
}

/// `GROUP` inputs share a scale. `WIDE` codes take all 8 bits.
fn add_chunk<S: Simd, const R: usize, const GROUP: usize, const WIDE: bool>(
    simd: S,
    sums: &mut [Sums],
    inputs: &[Strips],
    chunk: Unpacked,
    zero: u8,
    ahead: &mut Ahead,
) {
    let (sums, inputs): (&mut [Sums; R], &[Strips; R]) =
        (sums.try_into().expect("a tile has R rows"), inputs.try_into().expect("a tile has R rows"));
    let zero = i32::from(zero) - if WIDE { S::WIDE_BIAS } else { 0 };
    simd.enter(
        #[inline(always)]
        move || {
            with_const!(const { tile_vectors::<S>(R) }, V in [2, 4, 8] => {
                for strip in 0..(chunk.codes.len() * QUAD / STRIP).min(inputs[0].len()) {
                    ahead.0.advance(simd, ahead.1);
                    for part in 0..STRIP / GROUP {
                        for column in (0..PANEL / (V * S::LANES)).map(|tile| tile * V * S::LANES) {
                            add_group::<S, R, V, GROUP, WIDE>(simd, sums, inputs, chunk, zero, [strip, part, column]);
                        }
                    }
                }
            })
        },
    );
}

/// The inner loop. The integer sums take the registers, so the f32 sums stay in the first-level cache.
#[inline(always)]
fn add_group<S: Simd, const R: usize, const V: usize, const GROUP: usize, const WIDE: bool>(
    simd: S,
    sums: &mut [Sums; R],
    inputs: &[Strips; R],
    chunk: Unpacked,
    zero: i32,
    [strip, part, column]: [usize; 3],
) {
    let (group, quads) = (strip * (STRIP / GROUP) + part, GROUP / QUAD);
    // Σ (code − zero) · input = Σ code · input − zero · Σ input
    let mut dots = [[simd.splat_word(0); V]; R];
    for (dots, strips) in dots.iter_mut().zip(inputs) {
        let halves = strips[strip].sums;
        let sum = if GROUP == STRIP { halves[0] + halves[1] } else { halves[part] };
        *dots = [simd.splat_word((-zero * sum) as u32); V];
    }
    for (quad, line) in chunk.codes[group * quads..][..quads].iter().enumerate() {
        let mut codes = [simd.splat_word(0); V];
        for (vector, codes) in codes.iter_mut().enumerate() {
            *codes = simd.load_words(&line[column + vector * S::LANES..]);
        }
        for (dots, strips) in dots.iter_mut().zip(inputs) {
            let input = simd.splat_word(strips[strip].quads[part * quads + quad]);
            for (dot, &codes) in dots.iter_mut().zip(&codes) {
                *dot = simd.dot_quads::<WIDE>(codes, input, *dot);
            }
        }
    }
    match chunk.mins {
        None => add_scaled(simd, sums, inputs, dots, [strip, column], &chunk.scales[group], None),
        Some(mins) => add_scaled(simd, sums, inputs, dots, [strip, column], &chunk.scales[group], Some(&mins[strip])),
    }
}

/// `sum += weight's scale · input's scale · dot − min · Σ input`
#[inline(always)]
fn add_scaled<S: Simd, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [Sums; R],
    inputs: &[Strips; R],
    dots: [[S::Words; V]; R],
    [strip, column]: [usize; 2],
    scales: &[f32; PANEL],
    mins: Option<&[f32; PANEL]>,
) {
    for row in 0..R {
        let input = &inputs[row][strip];
        let (input_scale, negated_total) = (simd.splat(input.scale), simd.splat(input.negated_total));
        for (vector, dot) in dots[row].into_iter().enumerate() {
            let lanes = column + vector * S::LANES;
            let scale = simd.mul(simd.load(&scales[lanes..]), input_scale);
            let mut sum = simd.mul_add(simd.to_floats(dot), scale, simd.load(&sums[row][lanes..]));
            if let Some(mins) = mins {
                sum = simd.mul_add(simd.load(&mins[lanes..]), negated_total, sum);
            }
            simd.store(&mut sums[row][lanes..], sum);
        }
    }
}
