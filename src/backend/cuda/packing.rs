//! Moves the bits of GGUF's blocks into the layout that `kernels/weights.cuh` describes and reads.

use super::kernels::parameters;
use super::memory::Address;
use crate::backend::{Block, Dtype, Tensor};

/// In weights.
const CHUNK: usize = 8;
const STEP: usize = 4 * CHUNK;
const STRETCH: usize = STEPS * STEP;

const STEPS: usize = 4;
const BAND_ROWS: usize = 4;

/// In a record.
const SHARES: usize = BAND_ROWS * STEP / CHUNK;
const LOW_WORDS: usize = SHARES * STEPS;
const SCALE_WORDS: usize = BAND_ROWS * STEPS / 2;

const SECTOR_WORDS: usize = 8;

#[repr(u32)]
#[derive(Clone, Copy, PartialEq)]
pub enum Scaling {
    None,
    Direct,
    WithMinimum,
    ByHalves,
}

parameters! {
    #[derive(Clone, Copy)]
    pub(super) struct Matrix {
        bytes: Address,
        row_bytes: u32,
        scaling: Scaling,
        high_bits: u32,
        zero: u32,
        first_factor: u32,
    }
}

impl Matrix {
    /// Rows of `columns` numbers that are not quantised.
    pub fn plain<T>(bytes: Address, columns: usize) -> Self {
        let row_bytes = (columns * size_of::<T>()) as u32;
        Self { bytes, row_bytes, scaling: Scaling::None, high_bits: 0, zero: 0, first_factor: 0 }
    }

    pub fn is_quantised(&self) -> bool {
        self.scaling != Scaling::None
    }
}

/// What a tensor takes of a card's memory, in the type that it is held in.
pub fn weight_bytes(dtype: Dtype, rows: usize, columns: usize) -> usize {
    if dtype.is_quantised() { 4 * Layout::new(dtype, columns).words(rows) } else { dtype.bytes(rows * columns) }
}

/// A band of a quantised matrix, in words of 4 bytes.
pub struct Layout {
    dtype: Dtype,
    scaling: Scaling,
    high_bits: usize,
    record_words: usize,
    first_factor: usize,
    band_words: usize,
}

impl Layout {
    pub fn new(dtype: Dtype, columns: usize) -> Self {
        let (format, high_bits) = (dtype.format(), dtype.format().bits - 4);
        let (scaling, factors) = match dtype.block_weights() {
            STEP => (Scaling::Direct, 0),
            block => (if format.has_mins { Scaling::WithMinimum } else { Scaling::ByHalves }, columns / block),
        };
        let record_words = LOW_WORDS + SHARES * high_bits + SCALE_WORDS;
        let first_factor = columns.div_ceil(STRETCH) * record_words;
        let band_words = (first_factor + factors * BAND_ROWS).next_multiple_of(SECTOR_WORDS);
        Self { dtype, scaling, high_bits, record_words, first_factor, band_words }
    }

    fn words(&self, rows: usize) -> usize {
        rows.div_ceil(BAND_ROWS) * self.band_words
    }

    pub fn matrix_at(&self, bytes: Address) -> Matrix {
        Matrix {
            bytes,
            row_bytes: (4 * self.band_words / BAND_ROWS) as u32,
            scaling: self.scaling,
            high_bits: self.high_bits as u32,
            zero: self.dtype.format().zero.into(),
            first_factor: 4 * self.first_factor as u32,
        }
    }

    /// What rounds the last stretch and the last band up has scales of 0.
    pub fn pack(&self, tensor: &Tensor) -> Vec<u32> {
        let (dtype, mut words) = (self.dtype, vec![0; self.words(tensor.rows)]);
        let steps = dtype.block_weights() / STEP;
        for (row, blocks) in tensor.bytes.chunks_exact(dtype.bytes(tensor.columns)).enumerate() {
            let (band, in_band) = (&mut words[row / BAND_ROWS * self.band_words..], row % BAND_ROWS);
            for (index, bytes) in blocks.chunks_exact(dtype.block_bytes()).enumerate() {
                let block = Block::read(dtype, bytes);
                for (in_block, codes) in block.codes.as_chunks().0[..steps].iter().enumerate() {
                    let step = index * steps + in_block;
                    let record = &mut band[step / STEPS * self.record_words..][..self.record_words];
                    self.put_step(record, in_band, step % STEPS, codes, self.scale_field(&block, in_block));
                }
                if self.scaling != Scaling::Direct {
                    band[self.first_factor + index * BAND_ROWS + in_band] =
                        u32::from(block.scale.to_bits()) | u32::from(block.min_scale.to_bits()) << 16;
                }
            }
        }
        words
    }

    fn scale_field(&self, block: &Block, step: usize) -> u16 {
        let scale = |group: usize| block.group_scales[group].cast_unsigned();
        match self.scaling {
            Scaling::WithMinimum => u16::from_le_bytes([scale(step), block.group_mins[step]]),
            Scaling::ByHalves => u16::from_le_bytes([scale(2 * step), scale(2 * step + 1)]),
            Scaling::Direct | Scaling::None => block.scale.to_bits(),
        }
    }

    fn put_step(&self, record: &mut [u32], in_band: usize, step: usize, codes: &[u8; STEP], scale_field: u16) {
        const NIBBLES: u32 = 0x0f0f_0f0f;
        let (high_bits, first_bit) = (self.high_bits, step * 2 * self.high_bits);
        for (chunk, &codes) in codes.as_chunks::<CHUNK>().0.iter().enumerate() {
            let (share, codes) = (in_band * 4 + chunk, u64::from_le_bytes(codes));
            let (first, second) = (codes as u32, (codes >> 32) as u32);
            record[share * STEPS + step] = first & NIBBLES | (second & NIBBLES) << 4;
            let high = first >> 4 & NIBBLES | (second >> 4 & NIBBLES) << high_bits;
            record[LOW_WORDS + share * high_bits + first_bit / 8] |= high << (first_bit % 8);
        }
        record[LOW_WORDS + SHARES * high_bits + (in_band * STEPS + step) / 2] |=
            u32::from(scale_field) << (step % 2 * 16);
    }
}
