//! Weights for any shape with nothing to download.

use anyhow::Result;
use half::{bf16, f16};

use super::{Config, Recipe, Weights};
use crate::backend::{Dtype, Tensor};

/// They depend only on the seed, the recipe and the tensor's name.
#[derive(Clone, Debug)]
pub struct RandomWeights {
    seed: u64,
    quantisation: Option<(Recipe, Config)>,
}

impl RandomWeights {
    /// In bf16.
    pub fn new(seed: u64) -> Self {
        Self { seed, quantisation: None }
    }

    /// With the types that a GGUF file of this recipe and shape has.
    pub fn quantised(self, recipe: Recipe, config: &Config) -> Self {
        Self { quantisation: Some((recipe, config.clone())), ..self }
    }
}

impl Weights for RandomWeights {
    fn quantised_as(&self, name: &str, columns: usize) -> Option<Dtype> {
        self.quantisation.as_ref().map(|(recipe, config)| recipe.dtype(config, name, columns))
    }

    fn with_tensor(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
        use_it: &mut dyn FnMut(&Tensor) -> Result<()>,
    ) -> Result<()> {
        let seed = name.bytes().fold(self.seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..));
        // A variance of 1 / columns keeps a product as large as its input.
        let (centre, spread) = match self.quantised_as(name, columns) {
            _ if name.ends_with("norm.weight") => (1.0, 0.25),
            _ if name.ends_with(".bias") => (0.0, 0.25),
            None => (0.0, (3.0 / columns as f32).sqrt()),
            Some(dtype) => {
                let bytes = random_blocks(dtype, rows * columns, (columns as f32).sqrt().recip(), seed);
                return use_it(&Tensor { dtype, rows, columns, bytes: &bytes });
            }
        };
        // One random byte a weight, so that billions take seconds.
        let levels: [bf16; 256] = std::array::from_fn(|i| bf16::from_f32(centre + spread * (i as f32 / 127.5 - 1.0)));
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; columns];
        let mut values = Vec::with_capacity(rows * columns);
        for _ in 0..rows {
            random.fill(&mut bytes);
            values.extend(bytes.iter().map(|&byte| levels[usize::from(byte)]));
        }
        use_it(&Tensor::from_bf16(rows, columns, &values))
    }
}

/// Blocks of a quantised type whose weights have a mean of 0 and about this standard deviation. Every bit is random
/// but those of the f16 scales, which have either sign.
pub fn random_blocks(dtype: Dtype, weights: usize, deviation: f32, seed: u64) -> Vec<u8> {
    // The deviation that random bits give under a scale of 1, and where the scale lies.
    let (unscaled, place) = match dtype {
        Dtype::Q8_0 => (73.9, 0),
        Dtype::Q4_0 => (4.64, 0),
        Dtype::Q5_0 => (9.25, 0),
        Dtype::Q4K => (258.0, 0),
        Dtype::Q5K => (527.0, 0),
        Dtype::Q6K => (1366.0, 208),
        Dtype::Bf16 | Dtype::F16 | Dtype::F32 => panic!("only a quantised type has blocks"),
    };
    let format = dtype.format();
    let mean_code = ((1 << format.bits) - 1) as f32 / 2.0;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = vec![0; dtype.bytes(weights)];
    random.fill(&mut bytes);
    for block in bytes.chunks_exact_mut(dtype.block_bytes()) {
        let scale = deviation / unscaled * (0.5 + random.f32()) * if random.bool() { 1.0 } else { -1.0 };
        block[place..][..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        if format.has_mins {
            block[2..4].copy_from_slice(&f16::from_f32(scale * mean_code).to_le_bytes());
        }
    }
    bytes
}
