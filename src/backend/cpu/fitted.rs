//! The operations of a fitted head. Bound by: memory bandwidth, for the examples' features.

use anyhow::Result;

use super::Cpu;
use super::head::Best;
use super::memory::Buffer;
use super::simd::{Simd, with_simd};
use super::staged::Staged;
use crate::backend::{FittedOps, FittedWeights, LineShape, Op, Pick, Read, Tap};

impl FittedOps for Cpu {
    fn tap(
        &self,
        lines: &mut Buffer<f32>,
        x: &Buffer<f32>,
        level: usize,
        shape: &LineShape,
        staged: &Staged,
    ) -> Result<()> {
        staged.timer.time(Op::Tap, || {
            for (span, line) in staged.batch.spans.iter().zip(&staged.batch.lines) {
                let start = line.index as usize * shape.width() + level * shape.level_width();
                let blocks = &mut lines.values[start..][..shape.level_width()];
                if line.is_new != 0 {
                    blocks.fill(0.0);
                }
                let rows = span.first_row as usize..(span.first_row + span.rows) as usize;
                for (&tap, row) in staged.batch.taps[rows.clone()].iter().zip(rows) {
                    if tap != Tap::NONE {
                        let state = x.line(row);
                        let factor = tap.weight / self.length(state);
                        let block = &mut blocks[tap.block as usize * shape.hidden..];
                        block.iter_mut().zip(state).for_each(|(sum, value)| *sum += factor * value);
                    }
                }
            }
        })
    }

    fn standardise(
        &self,
        features: &mut Buffer<f32>,
        lines: &Buffer<f32>,
        head: &FittedWeights<Vec<f32>>,
        staged: &Staged,
    ) -> Result<()> {
        let shape = head.shape;
        staged.timer.time(Op::Standardise, || {
            for (features, subject) in features.values.chunks_exact_mut(features.width).zip(&staged.batch.subjects) {
                let line = lines.line(subject.line as usize);
                for (feature, column) in features.iter_mut().zip(shape.columns_of(subject.field as usize)) {
                    let levels = (column..shape.width()).step_by(shape.level_width());
                    *feature = levels.map(|at| head.scales[at] * line[at]).sum::<f32>() - head.shifts[column];
                }
            }
        })
    }

    fn compare(
        &self,
        similarities: &mut Buffer<f32>,
        features: &Buffer<f32>,
        head: &FittedWeights<Vec<f32>>,
        staged: &Staged,
    ) -> Result<()> {
        let (subjects, count, width) = (&staged.batch.subjects, head.columns - 1, features.width);
        staged.timer.time(Op::Compare, || {
            let lengths: Vec<f32> = (0..subjects.len()).map(|read| self.length(features.line(read))).collect();
            let similarities = similarities.writer();
            // Examples go outermost, so that each comes from memory once for all reads.
            self.pool.split(head.columns, 16, |claimed| {
                for (read, subject) in subjects.iter().enumerate() {
                    // SAFETY: each column is claimed once.
                    let places = unsafe { similarities.part(read, claimed.start, claimed.len()) };
                    for (place, column) in places.iter_mut().zip(claimed.clone()) {
                        *place = if column == count {
                            lengths[read]
                        } else {
                            let example = &head.examples[(subject.field as usize * count + column) * width..][..width];
                            (self.dot(features.line(read), example) / lengths[read] - 1.0).exp()
                        };
                    }
                }
            });
        })
    }

    fn pick_value(
        &self,
        similarities: &Buffer<f32>,
        head: &FittedWeights<Vec<f32>>,
        staged: &mut Staged,
    ) -> Result<()> {
        staged.picker.check_masks(&staged.batch.reads, head.rows)?;
        let Staged { timer, picker, picks, batch, .. } = staged;
        let pick = |(index, read): (usize, &Read)| -> Pick {
            let mut best = Best::new(picker.is_empty(read), read.with_scores);
            for id in picker.allowed(read) {
                let row = &head.matrix[id * head.columns..][..head.columns];
                best.consider(id, self.dot(row, similarities.line(index)) + head.bias[id]);
            }
            best.pick()
        };
        timer.time(Op::Pick, || *picks = batch.reads.iter().enumerate().map(pick).collect())
    }
}

impl Cpu {
    fn dot(&self, a: &[f32], b: &[f32]) -> f32 {
        with_simd!(self.simd, simd => dot(simd, a, b))
    }

    /// Never zero, so that it can divide.
    fn length(&self, values: &[f32]) -> f32 {
        (self.dot(values, values) + f32::MIN_POSITIVE).sqrt()
    }
}

/// For lengths that are a multiple of four vectors. Four sums hide the latency of an addition.
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    simd.enter(
        #[inline(always)]
        || {
            let mut sums = [simd.splat(0.0); 4];
            for (a, b) in a.chunks_exact(4 * S::LANES).zip(b.chunks_exact(4 * S::LANES)) {
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.mul_add(simd.load(&a[index * S::LANES..]), simd.load(&b[index * S::LANES..]), *sum);
                }
            }
            simd.sum_lanes(simd.add(simd.add(sums[0], sums[1]), simd.add(sums[2], sums[3])))
        },
    )
}
