//! Which type `llama-quantize` gives each matrix. Only random weights need to know: a file names its own types.

use std::fmt;

use clap::ValueEnum;

use super::Config;
use crate::backend::Dtype;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Recipe {
    #[value(name = "Q8_0")]
    Q8_0,
    #[value(name = "Q4_0")]
    Q4_0,
    #[value(name = "Q5_0")]
    Q5_0,
    #[value(name = "Q4_K_M")]
    Q4KM,
    #[value(name = "Q5_K_M")]
    Q5KM,
    #[value(name = "Q6_K")]
    Q6K,
}

impl Recipe {
    /// The type of the matrix with this Hugging Face name.
    pub fn dtype(self, config: &Config, name: &str, columns: usize) -> Dtype {
        let is_head = name == if config.tied_head { "model.embed_tokens.weight" } else { "lm_head.weight" };
        let wanted = match self {
            Self::Q8_0 => Dtype::Q8_0,
            _ if is_head => Dtype::Q6K,
            Self::Q4KM | Self::Q5KM if is_raised(name, config.layers) => Dtype::Q6K,
            Self::Q4_0 => Dtype::Q4_0,
            Self::Q5_0 => Dtype::Q5_0,
            Self::Q4KM => Dtype::Q4K,
            Self::Q5KM => Dtype::Q5K,
            Self::Q6K => Dtype::Q6K,
        };
        match wanted {
            _ if columns.is_multiple_of(wanted.block_weights()) => wanted,
            Dtype::Q6K => Dtype::Q8_0,
            // For Q5_K llama-quantize falls back to Q5_1, which has the same bits and is not supported.
            _ => Dtype::Q5_0,
        }
    }
}

/// The value and down projections get more bits in the first and last eighth of the layers, and in every third between.
fn is_raised(name: &str, layers: usize) -> bool {
    let layer = name.split('.').nth(2).and_then(|number| number.parse::<usize>().ok());
    (name.ends_with("v_proj.weight") || name.ends_with("down_proj.weight"))
        && layer.is_some_and(|layer| layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2)
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no recipe is hidden").get_name())
    }
}
