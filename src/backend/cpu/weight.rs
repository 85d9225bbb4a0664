//! Matrices, packed in the order that a product reads them.

use anyhow::{Result, ensure};

use super::memory::{Arena, Array, CACHE_LINE, Disjoint};
use super::pool::Pool;
use super::simd::{Pair, Simd};
use crate::backend::{Tensor, WIDTH_MULTIPLE};

/// The outputs in a panel.
pub const PANEL: usize = 64;

/// What one pair of inputs is multiplied by, for each output of a panel.
pub type Step = [Pair; PANEL];

/// `[outputs / PANEL, inputs / 2, PANEL, 2]`, the last panel padded with zeros.
///
/// A panel is contiguous and has an output in each lane, so a product streams it and never sums across lanes.
pub struct Weight {
    steps: Array<Step>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

impl Weight {
    pub(super) fn pack<S: Simd>(simd: S, pool: &Pool, arena: &Arena, tensor: &Tensor) -> Result<Self> {
        let (outputs, inputs) = (tensor.rows, tensor.columns);
        ensure!(
            outputs > 0 && inputs > 0 && inputs.is_multiple_of(WIDTH_MULTIPLE),
            "a matrix is [{outputs}, {inputs}], but needs rows and a width that is a multiple of {WIDTH_MULTIPLE}"
        );
        let (panels, depth, row_bytes) = (outputs.div_ceil(PANEL), inputs / 2, tensor.bytes.len() / outputs);
        let mut steps = arena.take(pool, panels * depth)?;
        let packed = Disjoint::new(&mut steps);
        pool.split(panels, 1, |claimed| {
            let (panel, first) = (claimed.start, claimed.start * PANEL);
            let rows = PANEL.min(outputs - first);
            let source = Tensor { rows, bytes: &tensor.bytes[first * row_bytes..][..rows * row_bytes], ..*tensor };
            // SAFETY: each panel is claimed once.
            transpose(simd, unsafe { packed.part(panel * depth..(panel + 1) * depth) }, source.to_bf16().as_chunks().0);
        });
        Ok(Self { steps, outputs, inputs })
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    pub(super) fn panel(&self, index: usize) -> &[Step] {
        &self.steps[index * self.inputs / 2..][..self.inputs / 2]
    }

    pub(super) fn read_row(&self, row: usize, to: &mut [f32]) {
        assert!(row < self.outputs, "row {row} lies outside a matrix of {}", self.outputs);
        for (to, step) in to.as_chunks_mut().0.iter_mut().zip(self.panel(row / PANEL)) {
            *to = step[row % PANEL].map(f32::from);
        }
    }
}

/// `panel[step][row] = rows[row][step]`, in squares of a cache line by a cache line.
fn transpose<S: Simd>(simd: S, panel: &mut [Step], rows: &[Pair]) {
    const SIDE: usize = CACHE_LINE / size_of::<Pair>();
    let depth = panel.len();
    for (band, rows) in rows.chunks(SIDE * depth).enumerate() {
        // The processor does not foresee so many short streams, so the next band is fetched as one long one.
        let mut ahead = rows.as_ptr_range().end;
        for (square, steps) in panel.as_chunks_mut::<SIDE>().0.iter_mut().enumerate() {
            for (lane, row) in (band * SIDE..PANEL).zip(rows.chunks_exact(depth)) {
                simd.prefetch(ahead.cast());
                ahead = ahead.wrapping_add(SIDE);
                for (step, &pair) in steps.iter_mut().zip(&row[square * SIDE..][..SIDE]) {
                    step[lane] = pair;
                }
            }
        }
    }
}
