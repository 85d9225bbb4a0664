//! A pass for a fitted head: the first layers only, tapped for features, and then the head in place of the model's.

use anyhow::Result;

use crate::backend::{Extent, FittedOps, FittedWeights, Limits, LineShape};

/// The tapped layers and the lines that they fill, with a head if one has been fitted.
pub struct Probe<B: FittedOps> {
    /// For each level, how many layers come before it. Rising.
    pub(super) depths: Vec<usize>,
    pub(super) shape: LineShape,
    pub(super) lines: B::Buffer<f32>,
    head: Option<Head<B>>,
}

struct Head<B: FittedOps> {
    weights: FittedWeights<B::Vector>,
    /// `[reads, field width]`
    features: B::Buffer<f32>,
    /// `[reads, columns]`
    similarities: B::Buffer<f32>,
}

/// What a [`Probe`] is made from.
pub struct ProbePlan {
    pub depths: Vec<usize>,
    pub shape: LineShape,
    pub head: Option<FittedWeights<Vec<f32>>>,
}

impl<B: FittedOps> Probe<B> {
    pub fn new(b: &B, plan: &ProbePlan, limits: &Limits) -> Result<Self> {
        let head = |weights: &FittedWeights<Vec<f32>>| -> Result<Head<B>> {
            Ok(Head {
                weights: weights.upload(b)?,
                features: b.buffer(limits, Extent::Reads, plan.shape.field_width())?,
                similarities: b.buffer(limits, Extent::Reads, weights.columns)?,
            })
        };
        Ok(Self {
            depths: plan.depths.clone(),
            shape: plan.shape,
            lines: b.buffer(limits, Extent::Spans, plan.shape.width())?,
            head: plan.head.as_ref().map(head).transpose()?,
        })
    }

    /// value = argmax, over the field's values, of A[value] · exp(cos(features, examples) - 1) + bias[value]
    pub fn read(&mut self, b: &B, batch: &mut B::Staged) -> Result<()> {
        let Some(Head { weights, features, similarities }) = &mut self.head else { return Ok(()) };
        b.standardise(features, &self.lines, weights, batch)?;
        b.compare(similarities, features, weights, batch)?;
        b.pick_value(similarities, weights, batch)
    }

    /// The first `count` lines.
    pub fn download(&self, b: &B, count: usize) -> Result<Vec<Vec<f32>>> {
        Ok(b.download(&self.lines, count)?.chunks_exact(self.shape.width()).map(<[f32]>::to_vec).collect())
    }
}
