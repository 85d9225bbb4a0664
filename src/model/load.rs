//! Finds each of the forward pass's tensors by name and shape, and puts it on a device.

use anyhow::Result;

use super::forward::{Layer, Model};
use super::{Config, Weights};
use crate::backend::{Backend, Norm, Projection, Qkv, Tensor};

impl<B: Backend> Model<B> {
    /// Loads a model that can reach `positions` tokens into a sequence.
    pub fn load(backend: &B, config: &Config, weights: &dyn Weights, positions: usize) -> Result<Self> {
        let loader = Loader { backend, config, weights };
        let vocabulary_matrix = |name| loader.matrix(name, config.vocabulary, config.hidden);
        Ok(Self {
            embedding: vocabulary_matrix("model.embed_tokens")?,
            rope: backend.vector(&rope_table(&config.rope_frequencies, positions))?,
            layers: (0..config.layers).map(|index| loader.layer(index)).collect::<Result<_>>()?,
            final_norm: loader.norm("model.norm", config.hidden)?,
            untied_head: (!config.tied_head).then(|| vocabulary_matrix("lm_head")).transpose()?,
        })
    }
}

/// For each position, the cosines of its angles and then their sines.
fn rope_table(frequencies: &[f32], positions: usize) -> Vec<f32> {
    let mut table = Vec::with_capacity(positions * 2 * frequencies.len());
    for position in 0..positions {
        let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
        table.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
    }
    table
}

struct Loader<'a, B> {
    backend: &'a B,
    config: &'a Config,
    weights: &'a dyn Weights,
}

impl<B: Backend> Loader<'_, B> {
    fn layer(&self, index: usize) -> Result<Layer<B>> {
        let &Config { hidden, intermediate, heads, head_norm, .. } = self.config;
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let projection = |letter: char, outputs: usize, normed: bool| -> Result<Projection<B>> {
            let linear = name(&format!("self_attn.{letter}_proj"));
            let norm = name(&format!("self_attn.{letter}_norm"));
            Ok(Projection {
                weight: self.matrix(&linear, outputs, hidden)?,
                bias: self.config.qkv_bias.then(|| self.vector(&format!("{linear}.bias"), outputs)).transpose()?,
                head_norm: normed.then(|| self.norm(&norm, heads.size)).transpose()?,
            })
        };
        Ok(Layer {
            index,
            attention_norm: self.norm(&name("input_layernorm"), hidden)?,
            qkv: Qkv {
                query: projection('q', heads.query_width(), head_norm)?,
                key: projection('k', heads.key_value_width(), head_norm)?,
                value: projection('v', heads.key_value_width(), false)?,
            },
            output: self.matrix(&name("self_attn.o_proj"), hidden, heads.query_width())?,
            mlp_norm: self.norm(&name("post_attention_layernorm"), hidden)?,
            gate: self.matrix(&name("mlp.gate_proj"), intermediate, hidden)?,
            up: self.matrix(&name("mlp.up_proj"), intermediate, hidden)?,
            down: self.matrix(&name("mlp.down_proj"), hidden, intermediate)?,
        })
    }

    fn norm(&self, module: &str, width: usize) -> Result<Norm<B>> {
        Ok(Norm { gains: self.vector(&format!("{module}.weight"), width)?, epsilon: self.config.norm_epsilon })
    }

    fn matrix(&self, module: &str, outputs: usize, inputs: usize) -> Result<B::Weight> {
        self.tensor(&format!("{module}.weight"), outputs, inputs, |tensor| self.backend.weight(tensor))
    }

    fn vector(&self, name: &str, width: usize) -> Result<B::Vector> {
        self.tensor(name, 1, width, |tensor| self.backend.vector(&tensor.to_f32()))
    }

    fn tensor<T>(&self, name: &str, rows: usize, columns: usize, copy: impl Fn(&Tensor) -> Result<T>) -> Result<T> {
        let mut copied = None;
        self.weights.with_tensor(name, rows, columns, &mut |tensor| copy(tensor).map(|value| copied = Some(value)))?;
        Ok(copied.expect("a tensor that was found has been handed over"))
    }
}
