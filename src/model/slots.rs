//! The tensors that a shape implies: their names in either kind of file, and their sizes.

use super::{Config, Weights};
use crate::backend::Dtype;

/// The place of one tensor in the model.
#[derive(Clone, Debug)]
pub struct Slot {
    /// As in a Hugging Face checkpoint.
    pub name: String,
    pub gguf_name: String,
    /// 1 for a vector.
    pub rows: usize,
    pub columns: usize,
}

impl Slot {
    /// The type that a device holds it in.
    pub fn held_as(&self, weights: &dyn Weights) -> Dtype {
        if self.rows == 1 { Dtype::F32 } else { weights.quantised_as(&self.name, self.columns).unwrap_or(Dtype::Bf16) }
    }

    pub fn bytes(&self, weights: &dyn Weights) -> usize {
        self.held_as(weights).bytes(self.rows * self.columns)
    }
}

impl Config {
    pub fn slots(&self) -> Vec<Slot> {
        let &Self { hidden, intermediate, heads, vocabulary, .. } = self;
        let (queries, keys) = (heads.query_width(), heads.key_value_width());
        let once = [
            (true, "model.embed_tokens.weight", "token_embd.weight", vocabulary, hidden),
            (true, "model.norm.weight", "output_norm.weight", 1, hidden),
            (!self.tied_head, "lm_head.weight", "output.weight", vocabulary, hidden),
        ];
        let in_each_layer = [
            (true, "input_layernorm.weight", "attn_norm.weight", 1, hidden),
            (true, "self_attn.q_proj.weight", "attn_q.weight", queries, hidden),
            (true, "self_attn.k_proj.weight", "attn_k.weight", keys, hidden),
            (true, "self_attn.v_proj.weight", "attn_v.weight", keys, hidden),
            (self.qkv_bias, "self_attn.q_proj.bias", "attn_q.bias", 1, queries),
            (self.qkv_bias, "self_attn.k_proj.bias", "attn_k.bias", 1, keys),
            (self.qkv_bias, "self_attn.v_proj.bias", "attn_v.bias", 1, keys),
            (self.head_norm, "self_attn.q_norm.weight", "attn_q_norm.weight", 1, heads.size),
            (self.head_norm, "self_attn.k_norm.weight", "attn_k_norm.weight", 1, heads.size),
            (true, "self_attn.o_proj.weight", "attn_output.weight", hidden, queries),
            (true, "post_attention_layernorm.weight", "ffn_norm.weight", 1, hidden),
            (true, "mlp.gate_proj.weight", "ffn_gate.weight", intermediate, hidden),
            (true, "mlp.up_proj.weight", "ffn_up.weight", intermediate, hidden),
            (true, "mlp.down_proj.weight", "ffn_down.weight", hidden, intermediate),
        ];
        let layers = (0..self.layers).map(|i| (format!("model.layers.{i}."), format!("blk.{i}."), &in_each_layer[..]));
        let mut slots = Vec::new();
        for (prefix, gguf_prefix, table) in [(String::new(), String::new(), &once[..])].into_iter().chain(layers) {
            for &(_, name, gguf_name, rows, columns) in table.iter().filter(|(is_there, ..)| *is_there) {
                slots.push(Slot {
                    name: prefix.clone() + name,
                    gguf_name: gguf_prefix.clone() + gguf_name,
                    rows,
                    columns,
                });
            }
        }
        slots
    }
}
