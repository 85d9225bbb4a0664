//! What a device must do for a fitted head: sum hidden states into features, compare those with the examples', and
//! pick each field's value.
//!
//! A sequence's features are one *line*, `[levels, blocks, hidden]`, which stays on the device from pass to pass.
//! A level is a tapped layer. The first [`SHARED_BLOCKS`] blocks serve every field, and then each field has its own.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::Backend;

pub const SHARED_BLOCKS: usize = 2;

pub trait FittedOps: Backend {
    /// `line[level][block of row] += weight of row × x[row] / |x[row]|`, row after row, so that the sums do not depend
    /// on how a sequence is split into passes. A [`Line`] that is new starts from zero.
    fn tap(
        &self,
        lines: &mut Self::Buffer<f32>,
        x: &Self::Buffer<f32>,
        level: usize,
        shape: &LineShape,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// For each read, over the blocks of its [`Subject`]: `features = Σ_level scales[level] ⊙ line[level] - shifts`.
    fn standardise(
        &self,
        features: &mut Self::Buffer<f32>,
        lines: &Self::Buffer<f32>,
        head: &FittedWeights<Self::Vector>,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// `similarities[j] = exp(features · examples[field][j] / |features| - 1)`, and the last one is `|features|`.
    fn compare(
        &self,
        similarities: &mut Self::Buffer<f32>,
        features: &Self::Buffer<f32>,
        head: &FittedWeights<Self::Vector>,
        batch: &Self::Staged,
    ) -> Result<()>;

    /// [`Backend::pick`] with the scores `matrix[id] · similarities + bias[id]`, for reads of the allowed rows.
    fn pick_value(
        &self,
        similarities: &Self::Buffer<f32>,
        head: &FittedWeights<Self::Vector>,
        batch: &mut Self::Staged,
    ) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct LineShape {
    pub levels: usize,
    pub fields: usize,
    pub hidden: usize,
}

impl LineShape {
    pub fn blocks(&self) -> usize {
        SHARED_BLOCKS + self.fields
    }

    pub fn level_width(&self) -> usize {
        self.blocks() * self.hidden
    }

    pub fn width(&self) -> usize {
        self.levels * self.level_width()
    }

    /// The width of one field's features.
    pub fn field_width(&self) -> usize {
        (SHARED_BLOCKS + 1) * self.hidden
    }

    /// Where a field's features lie in a level.
    pub fn columns_of(&self, field: usize) -> impl Iterator<Item = usize> + use<> {
        let own = (SHARED_BLOCKS + field) * self.hidden;
        (0..SHARED_BLOCKS * self.hidden).chain(own..own + self.hidden)
    }
}

/// A fitted head's numbers, on the host or on a device.
pub struct FittedWeights<V> {
    pub shape: LineShape,
    /// The similarities of a read: a multiple of [`WIDTH_MULTIPLE`](super::WIDTH_MULTIPLE).
    pub columns: usize,
    pub rows: usize,
    /// `[levels, blocks, hidden]`
    pub scales: V,
    /// `[blocks, hidden]`
    pub shifts: V,
    /// `[fields, columns - 1, field width]`, each of unit length or zero.
    pub examples: V,
    /// `[rows, columns]`
    pub matrix: V,
    /// `[rows]`
    pub bias: V,
}

impl FittedWeights<Vec<f32>> {
    pub fn upload<B: Backend>(&self, b: &B) -> Result<FittedWeights<B::Vector>> {
        Ok(FittedWeights {
            shape: self.shape,
            columns: self.columns,
            rows: self.rows,
            scales: b.vector(&self.scales)?,
            shifts: b.vector(&self.shifts)?,
            examples: b.vector(&self.examples)?,
            matrix: b.vector(&self.matrix)?,
            bias: b.vector(&self.bias)?,
        })
    }
}

/// Where a row's hidden states go.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Tap {
    pub block: u32,
    pub weight: f32,
}

impl Tap {
    pub const NONE: Tap = Tap { block: u32::MAX, weight: 0.0 };
}

/// The line that a span adds to. No two spans of a batch name the same one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Line {
    /// Below [`Limits::spans`](super::Limits::spans).
    pub index: u32,
    /// 1 for a sequence's first span, else 0.
    pub is_new: u32,
}

/// What a read asks about.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Subject {
    pub line: u32,
    pub field: u32,
}
