//! Seeded quantised matrices, and their values by a plain reading of the formats, one weight at a time.

use anyhow::Result;
use half::f16;
use trieage::backend::{Backend, Dtype, Tensor};
use trieage::model::random_blocks;

use super::reference::{Matrix, Near, dot};

pub struct Quantised {
    pub dtype: Dtype,
    pub columns: usize,
    pub bytes: Vec<u8>,
    pub values: Vec<f32>,
}

impl Quantised {
    /// As [`Matrix::weights`]. The type may also be bf16, for operations on matrices of both kinds.
    pub fn weights(dtype: Dtype, seed: u64, rows: usize, columns: usize) -> Self {
        if dtype == Dtype::Bf16 {
            let values = Matrix::weights(seed, rows, columns).values;
            let bytes = bytemuck::cast_slice(&values).to_vec();
            return Self { dtype, columns, bytes, values: values.into_iter().map(f32::from).collect() };
        }
        Self::from_bytes(dtype, columns, random_blocks(dtype, rows * columns, (3.0 / columns as f32).sqrt(), seed))
    }

    pub fn from_bytes(dtype: Dtype, columns: usize, bytes: Vec<u8>) -> Self {
        let weights = |block| (0..dtype.block_weights()).map(move |index| weight(dtype, block, index));
        let values = bytes.chunks(dtype.block_bytes()).flat_map(weights).collect();
        Self { dtype, columns, bytes, values }
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.columns..][..self.columns]
    }

    pub fn on<B: Backend>(&self, backend: &B) -> Result<B::Weight> {
        backend.weight(&Tensor { dtype: self.dtype, rows: self.rows(), columns: self.columns, bytes: &self.bytes })
    }

    /// `input · selfᵀ`, row-major, by a back end that may round each weight by `weight_error` of itself.
    pub fn times(&self, input: &Matrix, weight_error: f64) -> Vec<Near> {
        let weights: Vec<f64> = self.values.iter().copied().map(f64::from).collect();
        let input: Vec<f64> = input.values.iter().map(|value| value.to_f64()).collect();
        let product = |weights: &[f64], input: &[f64]| {
            let Near { value, error } = dot(weights, input);
            // The roundings have random signs, and each is at most `weight_error`: this is over five deviations.
            let squares: f64 = weights.iter().zip(input).map(|(weight, input)| (weight * input).powi(2)).sum();
            Near { value, error: error + 3.0 * weight_error * squares.sqrt() }
        };
        let rows = input.chunks(self.columns);
        rows.flat_map(|input| weights.chunks(self.columns).map(move |weights| product(weights, input))).collect()
    }
}

/// How much a back end may round a quantised weight, relatively, before it multiplies.
pub fn weight_error<B: Backend>(backend: &B) -> f64 {
    if backend.describe().kind == "cpu" { 0.0 } else { 1.0 / 256.0 }
}

impl Matrix {
    /// Activations between -1 and 1 that both bf16 and int8 hold exactly: each 32 are whole multiples of a power of
    /// two, and the largest is 127 of it.
    pub fn whole_inputs(seed: u64, rows: usize, columns: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let run = |_| {
            let mut multiples: [i8; 32] = std::array::from_fn(|_| random.i8(-127..=127));
            multiples[random.usize(..32)] = if random.bool() { 127 } else { -127 };
            let unit = 0.5f32.powi(random.i32(7..10));
            multiples.map(|multiple| f32::from(multiple) * unit)
        };
        Self::rounded(columns, (0..rows * columns / 32).flat_map(run))
    }
}

fn weight(dtype: Dtype, block: &[u8], i: usize) -> f32 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let bits = |at: usize, from: usize, count: usize| f32::from(block[at] >> from & ((1 << count) - 1));
    match dtype {
        Dtype::Q8_0 => half(0) * f32::from(block[2 + i] as i8),
        Dtype::Q4_0 => half(0) * (bits(2 + i % 16, i / 16 * 4, 4) - 8.0),
        Dtype::Q5_0 => half(0) * (bits(6 + i % 16, i / 16 * 4, 4) + 16.0 * bits(2 + i / 8, i % 8, 1) - 16.0),
        Dtype::Q4K | Dtype::Q5K => {
            let (group, place) = (i / 32, i % 32);
            let (scale, min) = match group {
                0..4 => (bits(4 + group, 0, 6), bits(8 + group, 0, 6)),
                _ => (
                    bits(8 + group, 0, 4) + 16.0 * bits(group, 6, 2),
                    bits(8 + group, 4, 4) + 16.0 * bits(4 + group, 6, 2),
                ),
            };
            let nibble = |start: usize| bits(start + group / 2 * 32 + place, group % 2 * 4, 4);
            let code = if dtype == Dtype::Q4K { nibble(16) } else { nibble(48) + 16.0 * bits(16 + place, group, 1) };
            half(0) * scale * code - half(2) * min
        }
        Dtype::Q6K => {
            let (part, quarter, place) = (i / 128, i % 128 / 32, i % 32);
            let low = bits(part * 64 + quarter % 2 * 32 + place, quarter / 2 * 4, 4);
            let high = bits(128 + part * 32 + place, quarter * 2, 2);
            half(208) * f32::from(block[192 + i / 16] as i8) * (low + 16.0 * high - 32.0)
        }
        Dtype::Bf16 | Dtype::F16 | Dtype::F32 => unreachable!("{dtype} has no blocks"),
    }
}
