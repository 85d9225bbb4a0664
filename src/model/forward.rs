//! The forward pass of Qwen2, Qwen3 and Llama, written once for every back end.

use anyhow::Result;
use half::bf16;

use super::{Config, Probe};
use crate::backend::{Backend, Extent, FittedOps, Limits, Norm, Qkv};

pub struct Model<B: Backend> {
    pub(super) embedding: B::Weight,
    pub(super) rope: B::Vector,
    pub(super) layers: Vec<Layer<B>>,
    pub(super) final_norm: Norm<B>,
    /// `None` where the embedding is also the head.
    pub(super) untied_head: Option<B::Weight>,
}

/// One pre-norm decoder layer.
pub(super) struct Layer<B: Backend> {
    pub index: usize,
    pub attention_norm: Norm<B>,
    pub qkv: Qkv<B>,
    pub output: B::Weight,
    pub mlp_norm: Norm<B>,
    pub gate: B::Weight,
    pub up: B::Weight,
    pub down: B::Weight,
}

impl<B: Backend> Model<B> {
    /// Writes the keys and values of the batch's rows to the cache, and stops where the last layer has attended.
    pub fn extend(&self, b: &B, batch: &B::Staged, cache: &mut B::Cache, s: &mut Scratch<B>) -> Result<()> {
        b.copy_pages(cache, batch)?;
        b.embed(&mut s.rows.x, &self.embedding, batch)?;
        for layer in &self.layers {
            layer.attend(b, batch, cache, &self.rope, s)?;
            if layer.index + 1 < self.layers.len() {
                layer.update(b, batch, &mut s.rows)?;
            }
        }
        Ok(())
    }

    /// Goes on from [`Model::extend`] to the picks.
    pub fn read(&self, b: &B, batch: &mut B::Staged, s: &mut Scratch<B>) -> Result<()> {
        self.finish(b, batch, s)?;
        self.pick(b, batch, s)
    }

    /// What is left of the last layer reaches nothing but the head, so only the rows that are read go through it.
    pub fn finish(&self, b: &B, batch: &B::Staged, s: &mut Scratch<B>) -> Result<()> {
        b.gather_reads(&mut s.reads.x, &s.rows.x, batch)?;
        b.gather_reads(&mut s.reads.attended, &s.rows.attended, batch)?;
        self.layers[self.layers.len() - 1].update(b, batch, &mut s.reads)?;
        b.rms_norm(&mut s.reads.normed, &s.reads.x, &self.final_norm, batch)
    }

    /// id = argmax, over the allowed ids, of Whead[id] · RMSNorm(x)
    pub fn pick(&self, b: &B, batch: &mut B::Staged, s: &Scratch<B>) -> Result<()> {
        b.pick(&s.reads.normed, self.untied_head.as_ref().unwrap_or(&self.embedding), batch)
    }
}

impl<B: FittedOps> Model<B> {
    /// Runs the layers as far as the probe's deepest, and adds each tapped layer's output to the probe's lines.
    pub fn tap(
        &self,
        b: &B,
        batch: &B::Staged,
        cache: &mut B::Cache,
        s: &mut Scratch<B>,
        probe: &mut Probe<B>,
    ) -> Result<()> {
        b.copy_pages(cache, batch)?;
        b.embed(&mut s.rows.x, &self.embedding, batch)?;
        let mut done = 0;
        for (level, &depth) in probe.depths.iter().enumerate() {
            for layer in &self.layers[done..depth] {
                layer.attend(b, batch, cache, &self.rope, s)?;
                layer.update(b, batch, &mut s.rows)?;
            }
            b.tap(&mut probe.lines, &s.rows.x, level, &probe.shape, batch)?;
            done = depth;
        }
        Ok(())
    }
}

impl<B: Backend> Layer<B> {
    /// a = Attention(RoPE(Wq n), RoPE(Wk n), Wv n), where n = RMSNorm(x). The only place where rows meet.
    fn attend(
        &self,
        b: &B,
        batch: &B::Staged,
        cache: &mut B::Cache,
        rope: &B::Vector,
        s: &mut Scratch<B>,
    ) -> Result<()> {
        b.rms_norm(&mut s.rows.normed, &s.rows.x, &self.attention_norm, batch)?;
        b.project_qkv(&mut s.queries, cache, self.index, &s.rows.normed, &self.qkv, rope, batch)?;
        b.attend(&mut s.rows.attended, &s.queries, cache, self.index, batch)
    }

    /// Adds the layer's two updates to the residual stream.
    fn update(&self, b: &B, batch: &B::Staged, s: &mut Activations<B>) -> Result<()> {
        // x += Wo a
        b.add_linear(&mut s.x, &s.attended, &self.output, batch)?;
        // x += Wdown (SiLU(Wgate n) ⊙ Wup n), where n = RMSNorm(x)
        b.rms_norm(&mut s.normed, &s.x, &self.mlp_norm, batch)?;
        b.swiglu(&mut s.gated, &s.normed, &self.gate, &self.up, batch)?;
        b.add_linear(&mut s.x, &s.gated, &self.down, batch)
    }
}

/// Every buffer of a pass, allocated once.
pub struct Scratch<B: Backend> {
    /// `[rows, query heads × head size]`
    queries: B::Buffer<f32>,
    rows: Activations<B>,
    reads: Activations<B>,
}

struct Activations<B: Backend> {
    /// The residual stream, `[lines, hidden]`.
    x: B::Buffer<f32>,
    /// `[lines, hidden]`
    normed: B::Buffer<bf16>,
    /// `[lines, query heads × head size]`
    attended: B::Buffer<bf16>,
    /// `[lines, intermediate]`
    gated: B::Buffer<bf16>,
}

impl<B: Backend> Scratch<B> {
    pub fn new(b: &B, config: &Config, limits: &Limits) -> Result<Self> {
        let query_width = config.heads.query_width();
        let activations = |extent| -> Result<Activations<B>> {
            Ok(Activations {
                x: b.buffer(limits, extent, config.hidden)?,
                normed: b.buffer(limits, extent, config.hidden)?,
                attended: b.buffer(limits, extent, query_width)?,
                gated: b.buffer(limits, extent, config.intermediate)?,
            })
        };
        Ok(Self {
            queries: b.buffer(limits, Extent::Rows, query_width)?,
            rows: activations(Extent::Rows)?,
            reads: activations(Extent::Reads)?,
        })
    }
}
