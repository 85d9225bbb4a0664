//! The bytes of each quantised type, read into one form. Nothing else on the host knows how a file arranges them.

use half::f16;

use super::Dtype;

/// Neighbouring weights of a row. With the type's [`Format`](super::Format), weight `i` of group `g = i / group` is
///
/// `scale · group_scales[g] · (codes[i] − zero) − min_scale · group_mins[g]`
///
/// A block of 32 is one group with a scale of 1, and fills only the start of each list.
pub struct Block {
    pub scale: f16,
    pub min_scale: f16,
    pub group_scales: [i8; 16],
    pub group_mins: [u8; 8],
    pub codes: [u8; 256],
}

impl Block {
    /// `bytes` starts with a block of `dtype`. Inlined, so that a caller that knows the type gets vectorised loops.
    #[inline(always)]
    pub fn read(dtype: Dtype, bytes: &[u8]) -> Self {
        let bytes = &bytes[..dtype.block_bytes()];
        let half_at = |at: usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let mut block = Self {
            scale: half_at(0),
            min_scale: f16::ZERO,
            group_scales: [1; 16],
            group_mins: [0; 8],
            codes: [0; 256],
        };
        let codes = &mut block.codes[..dtype.block_weights()];
        match dtype {
            // Scale, 32 signed bytes.
            Dtype::Q8_0 => codes.iter_mut().zip(&bytes[2..]).for_each(|(code, byte)| *code = byte ^ 0x80),
            // Scale, 32 nibbles.
            Dtype::Q4_0 => add_bits::<4, 16>(codes, &bytes[2..], 0),
            // Scale, 32 fifth bits, 32 nibbles.
            Dtype::Q5_0 => {
                add_bits::<1, 1>(codes, &bytes[2..6], 4);
                add_bits::<4, 16>(codes, &bytes[6..], 0);
            }
            // Scale, scale of minimums, 12 bytes for the groups, 256 nibbles.
            Dtype::Q4K => add_bits::<4, 32>(codes, &bytes[16..], 0),
            // As Q4_K, with 256 fifth bits before the nibbles.
            Dtype::Q5K => {
                add_bits::<1, 32>(codes, &bytes[16..48], 4);
                add_bits::<4, 32>(codes, &bytes[48..], 0);
            }
            // 256 nibbles, 256 pairs of high bits, 16 signed scales for the groups, scale.
            Dtype::Q6K => {
                add_bits::<4, 64>(codes, &bytes[..128], 0);
                add_bits::<2, 32>(codes, &bytes[128..192], 4);
                block.group_scales.copy_from_slice(bytemuck::cast_slice(&bytes[192..208]));
                block.scale = half_at(208);
            }
            Dtype::Bf16 | Dtype::F16 | Dtype::F32 => unreachable!("only a quantised type has blocks"),
        }
        if dtype.format().has_mins {
            block.min_scale = half_at(2);
            block.read_groups(&bytes[4..16]);
        }
        block
    }

    /// Eight scales and eight minimums of 6 bits. The first four of each have a byte, whose two spare bits complete
    /// the nibbles of the last four.
    #[inline(always)]
    fn read_groups(&mut self, bytes: &[u8]) {
        for group in 0..4 {
            let (scale, min, nibbles) = (bytes[group], bytes[4 + group], bytes[8 + group]);
            self.group_scales[group] = (scale & 63) as i8;
            self.group_mins[group] = min & 63;
            self.group_scales[4 + group] = (scale >> 6 << 4 | nibbles & 15) as i8;
            self.group_mins[4 + group] = min >> 6 << 4 | nibbles >> 4;
        }
    }

    pub fn weights(&self, dtype: Dtype) -> impl Iterator<Item = f32> {
        let (format, scale, min_scale) = (dtype.format(), self.scale.to_f32(), self.min_scale.to_f32());
        self.codes[..dtype.block_weights()].chunks(format.group).enumerate().flat_map(move |(group, codes)| {
            let scale = scale * f32::from(self.group_scales[group]);
            let min = if format.has_mins { min_scale * f32::from(self.group_mins[group]) } else { 0.0 };
            codes.iter().map(move |&code| scale * (f32::from(code) - f32::from(format.zero)) - min)
        })
    }
}

/// Puts `BITS` bits into each code, from bit `place` up. A run of `RUN` bytes holds those of `RUN` codes in its lowest
/// bits, those of the next `RUN` codes in the bits above, and so on.
#[inline(always)]
fn add_bits<const BITS: usize, const RUN: usize>(codes: &mut [u8], bytes: &[u8], place: usize) {
    for (codes, run) in codes.chunks_exact_mut(RUN * 8 / BITS).zip(bytes.as_chunks::<RUN>().0) {
        for (field, codes) in codes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(run) {
                *code |= (byte >> (field * BITS) & ((1 << BITS) - 1)) << place;
            }
        }
    }
}
