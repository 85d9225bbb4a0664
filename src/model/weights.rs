//! Where the forward pass gets its tensors.

use anyhow::Result;
use half::bf16;

use crate::backend::Tensor;

pub trait Weights: Send + Sync {
    /// Lends the tensor with this Hugging Face name, which must have this shape. A vector has one row.
    fn with_tensor(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
        use_it: &mut dyn FnMut(&Tensor) -> Result<()>,
    ) -> Result<()>;
}

/// Weights for any shape with nothing to download. They depend only on the seed and the tensor's name.
#[derive(Clone, Copy, Debug)]
pub struct RandomWeights {
    seed: u64,
}

impl RandomWeights {
    pub fn new(seed: u64) -> Self {
        Self { seed }
    }
}

impl Weights for RandomWeights {
    fn with_tensor(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
        use_it: &mut dyn FnMut(&Tensor) -> Result<()>,
    ) -> Result<()> {
        let (centre, spread) = match name {
            _ if name.ends_with("norm.weight") => (1.0, 0.25),
            _ if name.ends_with(".bias") => (0.0, 0.25),
            // A variance of 1 / columns keeps a product as large as its input.
            _ => (0.0, (3.0 / columns as f32).sqrt()),
        };
        // One random byte a weight, so that billions take seconds.
        let levels: [bf16; 256] = std::array::from_fn(|i| bf16::from_f32(centre + spread * (i as f32 / 127.5 - 1.0)));
        let seed = name.bytes().fold(self.seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..));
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
