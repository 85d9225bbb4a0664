//! The launches of a fitted head's operations. Each kernel's contract stands above it in `kernels/fitted.cu`.

use anyhow::{Result, ensure};

use super::kernels::parameters;
use super::memory::Memory;
use super::operations::Head;
use super::packing::Matrix;
use super::{Buffer, Cuda, Staged};
use crate::backend::{Extent, FittedOps, FittedWeights, LineShape, Op, SHARED_BLOCKS};

/// The similarities that a block of `compare` computes.
const BLOCK_COLUMNS: usize = 64;

parameters! {
    struct Shape { levels: u32, blocks: u32, hidden: u32 }
}

impl Shape {
    /// The shape of `lines`, once that is checked.
    fn of(lines: &Buffer<f32>, shape: &LineShape, batch: &Staged) -> Result<Self> {
        lines.check_width(shape.width())?;
        batch.lines(lines, Extent::Spans)?;
        Ok(Self { levels: shape.levels as u32, blocks: shape.blocks() as u32, hidden: shape.hidden as u32 })
    }
}

impl FittedOps for Cuda {
    fn tap(
        &self,
        lines: &mut Buffer<f32>,
        x: &Buffer<f32>,
        level: usize,
        shape: &LineShape,
        batch: &Staged,
    ) -> Result<()> {
        ensure!(level < shape.levels, "level {level} lies outside a line of {}", shape.levels);
        x.check_width(shape.hidden)?;
        batch.lines(x, Extent::Rows)?;
        let (grid, shape) = ([batch.padded.spans, shape.blocks(), 1], Shape::of(lines, shape, batch)?);
        let (lines, x, level) = (lines.address(), x.address(), level as u32);
        // SAFETY: the widths and lines were just checked. That it has taps and lines is the batch's promise.
        unsafe { self.kernels.launch("tap", grid, &[&lines, &x, &batch.address(), &shape, &level]) }?;
        self.end(Op::Tap)
    }

    fn standardise(
        &self,
        features: &mut Buffer<f32>,
        lines: &Buffer<f32>,
        head: &FittedWeights<Memory<f32>>,
        batch: &Staged,
    ) -> Result<()> {
        features.check_width(head.shape.field_width())?;
        let scales = head.scales.address_as_vector(head.shape.width())?;
        let shifts = head.shifts.address_as_vector(head.shape.level_width())?;
        let grid = [batch.lines(features, Extent::Reads)?.padded, SHARED_BLOCKS + 1, 1];
        let (shape, features, lines) = (Shape::of(lines, &head.shape, batch)?, features.address(), lines.address());
        // SAFETY: the widths and lines were just checked. That its subjects exist is the batch's promise.
        unsafe {
            self.kernels.launch("standardise", grid, &[&features, &lines, &scales, &shifts, &batch.address(), &shape])
        }?;
        self.end(Op::Standardise)
    }

    fn compare(
        &self,
        similarities: &mut Buffer<f32>,
        features: &Buffer<f32>,
        head: &FittedWeights<Memory<f32>>,
        batch: &Staged,
    ) -> Result<()> {
        let blocks = head.columns / BLOCK_COLUMNS;
        similarities.check_width(blocks * BLOCK_COLUMNS).and(similarities.check_width(head.columns))?;
        let examples = head.examples.address_as_vector(head.shape.fields * (head.columns - 1) * features.width)?;
        let grid = [batch.lines_of(features, similarities)?.padded, blocks, 1];
        let (columns, width) = (head.columns as u32, features.width as u32);
        let (to, from) = (similarities.address(), features.address());
        // SAFETY: as for `standardise`.
        unsafe { self.kernels.launch("compare", grid, &[&to, &from, &examples, &batch.address(), &columns, &width]) }?;
        self.end(Op::Compare)
    }

    fn pick_value(
        &self,
        similarities: &Buffer<f32>,
        head: &FittedWeights<Memory<f32>>,
        batch: &mut Staged,
    ) -> Result<()> {
        if batch.lines(similarities, Extent::Reads)?.padded > 0 {
            ensure!(batch.padded.whole_head_reads == 0, "a fitted head is read only by its allowed rows");
            let matrix = head.matrix.address_as_vector(batch.padded.mask_width * similarities.width)?;
            let rows = Head {
                matrix: Matrix::plain::<f32>(matrix, similarities.width),
                bias: head.bias.address_as_vector(batch.padded.mask_width)?,
                inputs: similarities.address(),
                depth: similarities.width as u32,
            };
            // SAFETY: the head was just checked against the masks and `similarities`, and all are f32.
            unsafe { self.launch_pick_allowed_rows("pick_value", &rows, batch) }?;
        }
        batch.recordings.picks = true;
        self.end(Op::Pick)
    }
}
