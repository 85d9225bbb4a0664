//! The shapes and weights that operations take.

use std::borrow::Cow;

use bytemuck::Pod;
use half::{bf16, f16};

use super::{Backend, Block, Dtype};

/// Every matrix's width is a multiple of this, so that no kernel has a ragged inner loop.
pub const WIDTH_MULTIPLE: usize = 64;

/// The head sizes that attention is written for.
pub const HEAD_SIZES: [usize; 2] = [64, 128];

/// What a buffer of activations can hold.
pub trait Element: Pod + Send + Sync {}
impl Element for f32 {}
impl Element for bf16 {}

/// What a buffer has one line for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Rows,
    Reads,
    Spans,
}

/// Numbers as a checkpoint stores them: row-major, little-endian, and not always aligned.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub dtype: Dtype,
    /// 1 for a vector.
    pub rows: usize,
    /// A whole number of the type's blocks.
    pub columns: usize,
    pub bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    pub fn from_bf16(rows: usize, columns: usize, values: &'a [bf16]) -> Self {
        assert_eq!(values.len(), rows * columns, "a tensor's values must fill its shape");
        Self { dtype: Dtype::Bf16, rows, columns, bytes: bytemuck::cast_slice(values) }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let halves = self.bytes.as_chunks().0.iter().copied();
        match self.dtype {
            Dtype::Bf16 => halves.map(|bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
            Dtype::F16 => halves.map(|bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
            Dtype::F32 => bytemuck::pod_collect_to_vec(self.bytes),
            quantised => {
                let mut values = Vec::with_capacity(self.rows * self.columns);
                for bytes in self.bytes.chunks_exact(quantised.block_bytes()) {
                    values.extend(Block::read(quantised, bytes).weights(quantised));
                }
                values
            }
        }
    }

    /// Rounded to nearest; borrowed where the file already holds aligned bf16.
    pub fn to_bf16(&self) -> Cow<'a, [bf16]> {
        match (self.dtype, bytemuck::try_cast_slice(self.bytes)) {
            (Dtype::Bf16, Ok(values)) => Cow::Borrowed(values),
            _ => self.to_f32().into_iter().map(bf16::from_f32).collect(),
        }
    }
}

/// Grouped-query attention: query head `h` reads key/value head `h / group()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    /// One of [`HEAD_SIZES`].
    pub size: usize,
}

impl Heads {
    /// Query heads for each key/value head; any whole number.
    pub fn group(&self) -> usize {
        self.query / self.key_value
    }

    pub fn query_width(&self) -> usize {
        self.query * self.size
    }

    pub fn key_value_width(&self) -> usize {
        self.key_value * self.size
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: Heads,
    pub pages: usize,
}

pub struct Norm<B: Backend> {
    pub gains: B::Vector,
    pub epsilon: f32,
}

/// One of the three projections into attention.
pub struct Projection<B: Backend> {
    pub weight: B::Weight,
    /// Qwen2 has one on all three.
    pub bias: Option<B::Vector>,
    /// Qwen3 normalises each query and key head, with gains of the head's size.
    pub head_norm: Option<Norm<B>>,
}

pub struct Qkv<B: Backend> {
    pub query: Projection<B>,
    pub key: Projection<B>,
    pub value: Projection<B>,
}
