//! The number formats that a checkpoint's tensors come in.

use std::fmt;

/// The quantised ones are GGUF's, and hold a row as a run of [blocks](super::Block).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    Bf16,
    F16,
    F32,
    Q8_0,
    Q4_0,
    Q5_0,
    Q4K,
    Q5K,
    Q6K,
}

/// What a quantised type's codes mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// In a code.
    pub bits: usize,
    /// The code that stands for nothing.
    pub zero: u8,
    /// How many weights share a scale.
    pub group: usize,
    /// Whether a group also has a minimum to subtract.
    pub has_mins: bool,
}

impl Dtype {
    pub const QUANTISED: [Self; 6] = [Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4K, Self::Q5K, Self::Q6K];

    pub const fn is_quantised(self) -> bool {
        self.block_weights() > 1
    }

    pub const fn block_weights(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 | Self::F32 => 1,
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 => 32,
            Self::Q4K | Self::Q5K | Self::Q6K => 256,
        }
    }

    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q5_0 => 22,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
        }
    }

    /// What `weights`, a whole number of blocks, take in a file.
    pub const fn bytes(self, weights: usize) -> usize {
        weights / self.block_weights() * self.block_bytes()
    }

    /// # Panics
    /// For a type that is not quantised.
    pub const fn format(self) -> Format {
        let (bits, zero, group, has_mins) = match self {
            Self::Q8_0 => (8, 128, 32, false),
            Self::Q4_0 => (4, 8, 32, false),
            Self::Q5_0 => (5, 16, 32, false),
            Self::Q4K => (4, 0, 32, true),
            Self::Q5K => (5, 0, 32, true),
            Self::Q6K => (6, 32, 16, false),
            Self::Bf16 | Self::F16 | Self::F32 => panic!("only a quantised type has codes"),
        };
        Format { bits, zero, group, has_mins }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Bf16 => "BF16",
            Self::F16 => "F16",
            Self::F32 => "F32",
            Self::Q8_0 => "Q8_0",
            Self::Q4_0 => "Q4_0",
            Self::Q5_0 => "Q5_0",
            Self::Q4K => "Q4_K",
            Self::Q5K => "Q5_K",
            Self::Q6K => "Q6_K",
        })
    }
}
