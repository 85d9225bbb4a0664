//! Finds each of the forward pass's tensors by name, and puts it on a device.

use std::collections::HashMap;

use anyhow::Result;

use super::forward::{Layer, Model};
use super::{Config, Weights};
use crate::backend::{Backend, Norm, Projection, Qkv, Tensor};

impl<B: Backend> Model<B> {
    /// Loads a model that can reach `positions` tokens into a sequence.
    pub fn load(backend: &B, config: &Config, weights: &dyn Weights, positions: usize) -> Result<Self> {
        let shapes = config.slots().into_iter().map(|slot| (slot.name, [slot.rows, slot.columns])).collect();
        let loader = Loader { backend, config, weights, shapes };
        Ok(Self {
            embedding: loader.matrix("model.embed_tokens")?,
            rope: backend.vector(&rope_table(&config.rope_frequencies, positions))?,
            layers: (0..config.layers).map(|index| loader.layer(index)).collect::<Result<_>>()?,
            final_norm: loader.norm("model.norm")?,
            untied_head: (!config.tied_head).then(|| loader.matrix("lm_head")).transpose()?,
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
    shapes: HashMap<String, [usize; 2]>,
}

impl<B: Backend> Loader<'_, B> {
    fn layer(&self, index: usize) -> Result<Layer<B>> {
        let &Config { qkv_bias, head_norm, .. } = self.config;
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let projection = |letter: char, normed: bool| -> Result<Projection<B>> {
            let linear = name(&format!("self_attn.{letter}_proj"));
            Ok(Projection {
                weight: self.matrix(&linear)?,
                bias: qkv_bias.then(|| self.vector(&format!("{linear}.bias"))).transpose()?,
                head_norm: normed.then(|| self.norm(&name(&format!("self_attn.{letter}_norm")))).transpose()?,
            })
        };
        Ok(Layer {
            index,
            attention_norm: self.norm(&name("input_layernorm"))?,
            qkv: Qkv {
                query: projection('q', head_norm)?,
                key: projection('k', head_norm)?,
                value: projection('v', false)?,
            },
            output: self.matrix(&name("self_attn.o_proj"))?,
            mlp_norm: self.norm(&name("post_attention_layernorm"))?,
            gate: self.matrix(&name("mlp.gate_proj"))?,
            up: self.matrix(&name("mlp.up_proj"))?,
            down: self.matrix(&name("mlp.down_proj"))?,
        })
    }

    fn norm(&self, module: &str) -> Result<Norm<B>> {
        Ok(Norm { gains: self.vector(&format!("{module}.weight"))?, epsilon: self.config.norm_epsilon })
    }

    fn matrix(&self, module: &str) -> Result<B::Weight> {
        self.tensor(&format!("{module}.weight"), |tensor| self.backend.weight(tensor))
    }

    fn vector(&self, name: &str) -> Result<B::Vector> {
        self.tensor(name, |tensor| self.backend.vector(&tensor.to_f32()))
    }

    fn tensor<T>(&self, name: &str, copy: impl Fn(&Tensor) -> Result<T>) -> Result<T> {
        let ([rows, columns], mut copied) = (self.shapes[name], None);
        self.weights.with_tensor(name, rows, columns, &mut |tensor| copy(tensor).map(|value| copied = Some(value)))?;
        Ok(copied.expect("a tensor that was found has been handed over"))
    }
}
