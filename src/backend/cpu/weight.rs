//! Matrices, packed in the order that a product reads them.

use anyhow::{Result, ensure};

use super::memory::{Arena, Array, CACHE_LINE, Disjoint};
use super::pool::Pool;
use super::quantised::{self, Packed};
use super::simd::{Pair, Simd};
use crate::backend::{Dtype, Tensor, WIDTH_MULTIPLE};

/// The outputs in a panel.
pub const PANEL: usize = 64;

/// What one pair of inputs is multiplied by, for each output of a panel.
pub type Step = [Pair; PANEL];

/// A list of panels, the last padded with zeros.
///
/// A panel is contiguous and has an output in each lane, so a product streams it and never sums across lanes.
pub struct Weight {
    bytes: Array<u8>,
    /// Bf16, or a quantised type.
    dtype: Dtype,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

#[derive(Clone, Copy)]
pub enum Panel<'w> {
    /// `[inputs / 2, PANEL, 2]`
    Bf16(&'w [Step]),
    Quantised(Packed<'w>),
}

impl Weight {
    pub(super) fn pack<S: Simd>(simd: S, pool: &Pool, arena: &Arena, tensor: &Tensor) -> Result<Self> {
        let (outputs, inputs) = (tensor.rows, tensor.columns);
        let dtype = if tensor.dtype.is_quantised() { tensor.dtype } else { Dtype::Bf16 };
        let multiple = WIDTH_MULTIPLE.max(dtype.block_weights());
        ensure!(
            outputs > 0 && inputs > 0 && inputs.is_multiple_of(multiple),
            "a matrix is [{outputs}, {inputs}], but needs rows and a width that is a multiple of {multiple}"
        );
        let (panels, size, row_bytes) =
            (outputs.div_ceil(PANEL), dtype.bytes(PANEL * inputs), tensor.dtype.bytes(inputs));
        let mut bytes = arena.take(pool, panels * size)?;
        let packed = Disjoint::new(&mut bytes);
        pool.split(panels, 1, |claimed| {
            let (index, first) = (claimed.start, claimed.start * PANEL);
            let rows = PANEL.min(outputs - first);
            let source = Tensor { rows, bytes: &tensor.bytes[first * row_bytes..][..rows * row_bytes], ..*tensor };
            // SAFETY: each panel is claimed once.
            let panel = unsafe { packed.part(index * size..(index + 1) * size) };
            match dtype {
                Dtype::Bf16 => transpose(simd, bytemuck::cast_slice_mut(panel), source.to_bf16().as_chunks().0),
                _ => quantised::pack(simd, dtype, inputs, panel, source.bytes),
            }
        });
        Ok(Self { bytes, dtype, outputs, inputs })
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    pub(super) fn panel(&self, index: usize) -> Panel<'_> {
        let size = self.dtype.bytes(PANEL * self.inputs);
        let bytes = &self.bytes[index * size..][..size];
        match self.dtype {
            Dtype::Bf16 => Panel::Bf16(bytemuck::cast_slice(bytes)),
            dtype => Panel::Quantised(Packed { dtype, inputs: self.inputs, bytes }),
        }
    }

    pub(super) fn read_row(&self, row: usize, to: &mut [f32]) {
        assert!(row < self.outputs, "row {row} lies outside a matrix of {}", self.outputs);
        match self.panel(row / PANEL) {
            Panel::Bf16(steps) => {
                for (to, step) in to.as_chunks_mut().0.iter_mut().zip(steps) {
                    *to = step[row % PANEL].map(f32::from);
                }
            }
            Panel::Quantised(packed) => packed.read_row(row % PANEL, to),
        }
    }
}

impl<'w> Panel<'w> {
    pub fn inputs(self) -> usize {
        match self {
            Self::Bf16(steps) => 2 * steps.len(),
            Self::Quantised(packed) => packed.inputs,
        }
    }

    pub fn bytes(self) -> &'w [u8] {
        match self {
            Self::Bf16(steps) => bytemuck::cast_slice(steps),
            Self::Quantised(packed) => packed.bytes,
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
