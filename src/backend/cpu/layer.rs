//! The operations of a layer around attention: the norm, and the three products with their epilogues.

use std::f32::consts::LOG2_E;

use half::bf16;

use super::Cpu;
use super::cache::Cache;
use super::memory::Buffer;
use super::pool::Pool;
use super::product::{Blocks, multiply};
use super::simd::{Simd, map_lanes, round_to_bf16};
use super::weight::{PANEL, Weight};
use crate::backend::{Norm, Qkv, Row, WIDTH_MULTIPLE};

/// Rows to a task, for the operations that cost less than waking a thread does on fewer.
const LIGHT_GRAIN: usize = 8;

pub fn embed(pool: &Pool, x: &mut Buffer<f32>, table: &Weight, rows: &[Row]) {
    let x = x.writer();
    pool.split(rows.len(), 1, |claimed| {
        // SAFETY: each row is claimed once.
        table.read_row(rows[claimed.start].token as usize, unsafe { x.part(claimed.start, 0, table.inputs) });
    });
}

pub fn rms_norm<S: Simd>(
    simd: S,
    pool: &Pool,
    normed: &mut Buffer<bf16>,
    x: &Buffer<f32>,
    norm: &Norm<Cpu>,
    rows: usize,
) {
    let normed = normed.writer();
    pool.split(rows, LIGHT_GRAIN, |rows| {
        simd.enter(
            #[inline(always)]
            || {
                for row in rows {
                    let scale = inverse_rms(simd, x.line(row), norm.epsilon);
                    // SAFETY: each row is claimed once.
                    let normed = unsafe { normed.part(row, 0, x.width) };
                    for ((normed, x), gain) in normed.iter_mut().zip(x.line(row)).zip(&norm.gains) {
                        *normed = round_to_bf16(x * scale * gain);
                    }
                }
            },
        )
    });
}

pub fn add_linear<S: Simd>(simd: S, pool: &Pool, x: &mut Buffer<f32>, input: &[bf16], weight: &Weight) {
    let x = x.writer();
    let blocks = Blocks { count: weight.panels(), panels_each: 1, panel: |block, _| weight.panel(block) };
    multiply(
        simd,
        pool,
        input,
        blocks,
        #[inline(always)]
        |block, row, sums| {
            // SAFETY: each block of each row comes once.
            for (x, sum) in unsafe { x.part(row, block * PANEL, PANEL) }.iter_mut().zip(sums) {
                *x += *sum;
            }
        },
    );
}

pub fn swiglu<S: Simd>(simd: S, pool: &Pool, gated: &mut Buffer<bf16>, normed: &[bf16], gate_and_up: [&Weight; 2]) {
    let gated = gated.writer();
    let panel = |block, index: usize| gate_and_up[index].panel(block);
    multiply(
        simd,
        pool,
        normed,
        Blocks { count: gate_and_up[0].panels(), panels_each: 2, panel },
        #[inline(always)]
        |block, row, sums| {
            let (gates, ups) = sums[..2 * PANEL].split_at_mut(PANEL);
            for (gates, ups) in gates.chunks_exact_mut(S::LANES).zip(ups.chunks_exact(S::LANES)) {
                // SiLU(g) = g / (1 + e^-g)
                let gate = simd.load(gates);
                let decay = simd.exp2(simd.mul(gate, simd.splat(-LOG2_E)));
                simd.store(gates, simd.mul(simd.div(gate, simd.add(simd.splat(1.0), decay)), simd.load(ups)));
            }
            // SAFETY: each block of each row comes once.
            map_lanes(unsafe { gated.part(row, block * PANEL, PANEL) }, gates, round_to_bf16);
        },
    );
}

/// Where the heads of a projection go.
pub struct QkvTargets<'a> {
    pub queries: &'a mut Buffer<f32>,
    pub cache: &'a mut Cache,
    pub layer: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Query,
    Key,
    Value,
}

/// All three projections are one job, with a head to a block, so that its epilogue can norm and rotate it.
pub fn project_qkv<S: Simd>(
    simd: S,
    pool: &Pool,
    QkvTargets { queries, cache, layer }: QkvTargets,
    normed: &[bf16],
    qkv: &Qkv<Cpu>,
    rope: &[f32],
    rows: &[Row],
) {
    let heads = cache.shape.heads;
    let locate = |block: usize| match block.checked_sub(heads.query) {
        None => (Role::Query, &qkv.query, block),
        Some(head) if head < heads.key_value => (Role::Key, &qkv.key, head),
        Some(head) => (Role::Value, &qkv.value, head - heads.key_value),
    };
    let panels_each = heads.size / PANEL;
    let panel = |block, index| {
        let (_, projection, head) = locate(block);
        projection.weight.panel(head * panels_each + index)
    };
    let (queries, cache) = (queries.writer(), cache.writer());
    multiply(
        simd,
        pool,
        normed,
        Blocks { count: heads.query + 2 * heads.key_value, panels_each, panel },
        #[inline(always)]
        |block, row, sums| {
            let (role, projection, head) = locate(block);
            if let Some(bias) = &projection.bias {
                sums.iter_mut().zip(&bias[head * heads.size..]).for_each(|(sum, bias)| *sum += bias);
            }
            if let Some(norm) = &projection.head_norm {
                let scale = inverse_rms(simd, sums, norm.epsilon);
                sums.iter_mut().zip(&norm.gains).for_each(|(sum, gain)| *sum *= scale * gain);
            }
            if role != Role::Value {
                rotate(simd, sums, &rope[rows[row].position as usize * heads.size..][..heads.size]);
            }
            // SAFETY: each head of each row comes once, and no two rows of a batch have the same slot.
            unsafe {
                match role {
                    Role::Query => queries.part(row, head * heads.size, heads.size).copy_from_slice(sums),
                    Role::Key => cache.write_key(layer, head, rows[row].slot as usize, sums),
                    Role::Value => cache.write_value(layer, head, rows[row].slot as usize, sums),
                }
            }
        },
    );
}

/// RoPE: turns dimension `j` of the first half with dimension `j` of the second. `angles` is cosines, then sines.
#[inline(always)]
fn rotate<S: Simd>(simd: S, head: &mut [f32], angles: &[f32]) {
    let half = head.len() / 2;
    for j in (0..half).step_by(S::LANES) {
        let (x, y) = (simd.load(&head[j..]), simd.load(&head[half + j..]));
        let (cos, sin) = (simd.load(&angles[j..]), simd.load(&angles[half + j..]));
        simd.store(&mut head[j..], simd.sub(simd.mul(x, cos), simd.mul(y, sin)));
        simd.store(&mut head[half + j..], simd.mul_add(x, sin, simd.mul(y, cos)));
    }
}

/// `1 / sqrt(mean(x²) + epsilon)`
#[inline(always)]
fn inverse_rms<S: Simd>(simd: S, x: &[f32], epsilon: f32) -> f32 {
    // Four running sums hide the latency of an addition.
    const { assert!(WIDTH_MULTIPLE.is_multiple_of(4 * S::LANES)) };
    let mut squares = [simd.splat(0.0); 4];
    for vectors in x.chunks_exact(4 * S::LANES) {
        for (sum, lanes) in squares.iter_mut().zip(vectors.chunks_exact(S::LANES)) {
            *sum = simd.mul_add(simd.load(lanes), simd.load(lanes), *sum);
        }
    }
    let [a, b, c, d] = squares;
    (simd.sum_lanes(simd.add(simd.add(a, b), simd.add(c, d))) / x.len() as f32 + epsilon).sqrt().recip()
}
