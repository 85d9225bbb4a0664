//! Rows of activations, rounded to int8 with a scale for every 32.

use std::cell::Cell;
use std::ops::Range;

use half::bf16;

use super::{CHUNK, QUAD, STRIP};
use crate::backend::cpu::memory::Disjoint;
use crate::backend::cpu::pool::Pool;
use crate::backend::cpu::simd::{Simd, to_f32};

/// Rows to a task.
const GRAIN: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Strip {
    pub quads: [u32; STRIP / QUAD],
    pub scale: f32,
    /// `−scale · Σ codes`, which a group's minimum multiplies.
    pub negated_total: f32,
    /// `−Σ codes`, which a format's zero multiplies, and the same for each half.
    pub negated_sum: i32,
    pub negated_halves: [i32; 2],
}

/// One row's share of a chunk.
pub type Strips = [Strip; CHUNK / STRIP];

/// `[chunks, rows]`, so that the tiles of a chunk read one stream.
pub struct Inputs {
    strips: Vec<Strips>,
    rows: usize,
}

thread_local! {
    /// Handed from one product to the next, so that only the first few allocate.
    static SPARE: Cell<Vec<Strips>> = const { Cell::new(Vec::new()) };
}

impl Inputs {
    /// Shares the rows among the pool's threads.
    pub fn round<S: Simd>(simd: S, pool: &Pool, values: &[bf16], width: usize) -> Self {
        Self::round_with(simd, values, width, |rows, task| pool.split(rows, GRAIN, task))
    }

    /// On this thread, which may be inside a task.
    pub fn round_one<S: Simd>(simd: S, row: &[bf16]) -> Self {
        Self::round_with(simd, row, row.len(), |rows, task| task(0..rows))
    }

    fn round_with<S: Simd>(
        simd: S,
        values: &[bf16],
        width: usize,
        split: impl FnOnce(usize, &(dyn Fn(Range<usize>) + Sync)),
    ) -> Self {
        let (rows, mut strips) = (values.len() / width, SPARE.take());
        strips.resize(strips.len().max(rows * width.div_ceil(CHUNK)), Strips::default());
        let places = Disjoint::new(&mut strips);
        split(rows, &|claimed| {
            simd.enter(
                #[inline(always)]
                || {
                    for row in claimed {
                        for (chunk, values) in values[row * width..][..width].chunks(CHUNK).enumerate() {
                            // SAFETY: each row is claimed once.
                            let strips = unsafe { &mut places.part(chunk * rows + row..chunk * rows + row + 1)[0] };
                            for (strip, values) in strips.iter_mut().zip(values.as_chunks().0) {
                                *strip = round_strip(simd, values);
                            }
                        }
                    }
                },
            )
        });
        Self { strips, rows }
    }

    pub(super) fn chunk(&self, index: usize) -> &[Strips] {
        &self.strips[index * self.rows..][..self.rows]
    }
}

impl Drop for Inputs {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.strips));
    }
}

#[inline(always)]
fn round_strip<S: Simd>(simd: S, values: &[bf16; STRIP]) -> Strip {
    // Adding this rounds to a whole number, and leaves it in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // As bits, a NaN is the largest of all, so it reaches the scale and from there every sum.
    let largest =
        to_f32(bf16::from_bits(values.iter().fold(0, |largest, value| largest.max(value.to_bits() & 0x7fff))));
    let (scale, inverse) = (largest / 127.0, if largest > 1e-30 { 127.0 / largest } else { 0.0 });
    let (mut codes, mut negated) = ([0; STRIP], [0.0; STRIP]);
    for ((code, negated), &value) in codes.iter_mut().zip(&mut negated).zip(values) {
        let rounded = to_f32(value) * inverse + ROUNDER;
        (*code, *negated) = (rounded.to_bits() as u8, ROUNDER - rounded);
    }
    let mut halves = [0.0; 2];
    for (sum, half) in halves.iter_mut().zip(negated.as_chunks::<{ STRIP / 2 }>().0) {
        let mut lanes = simd.load(half);
        for vector in half.chunks_exact(S::LANES).skip(1) {
            lanes = simd.add(lanes, simd.load(vector));
        }
        *sum = simd.sum_lanes(lanes);
    }
    let (sum, whole) = (halves[0] + halves[1], |sum: f32| (sum + ROUNDER).to_bits() as i16 as i32);
    Strip {
        quads: bytemuck::cast(codes),
        scale,
        negated_total: scale * sum,
        negated_sum: whole(sum),
        negated_halves: halves.map(whole),
    }
}
