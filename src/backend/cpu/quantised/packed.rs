//! A quantised panel in memory: how it is packed at load, and unpacked in a product.
//!
//! As in a bf16 panel each lane holds one output, here with four of its codes: a *quad*. A chunk of a panel is
//!
//! | Part | For each | Holds |
//! |---|---|---|
//! | Scales | block | 64 f16; with minimums, 64 more for their scale |
//! | Groups | block of 256 | 16 bytes an output: the groups' scales, or their scales and minimums in 6 bits |
//! | Codes | strip of 32 | the lines of 8 quads, squeezed to the format's bits |
//!
//! which is exactly the size that it has in the file.

use half::f16;

use super::{CHUNK, QUAD, STRIP};
use crate::backend::cpu::simd::{Portable, Simd};
use crate::backend::cpu::weight::PANEL;
use crate::backend::{Block, Dtype, Format};

/// A quad for each output of a panel.
pub type Line = [u32; PANEL];

const STRIP_QUADS: usize = STRIP / QUAD;
const GROUP_QUADS: usize = 4;
/// Has a 1 in each byte.
const BYTES: u32 = 0x0101_0101;

/// A panel, or one chunk of it.
#[derive(Clone, Copy)]
pub struct Packed<'w> {
    pub dtype: Dtype,
    pub inputs: usize,
    pub bytes: &'w [u8],
}

/// Of a chunk's groups, in f32: `weight = scales[group] · (code − zero) − mins[group]`.
#[repr(align(64))]
pub struct Scales {
    pub scales: [[f32; PANEL]; 16],
    /// Left as they were by a format that has none.
    pub mins: [[f32; PANEL]; 8],
}

/// A chunk, ready to multiply.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    /// Still squeezed: see [`code_quads`].
    pub codes: &'a [Line],
    pub scales: &'a Scales,
}

impl Scales {
    pub const fn new() -> Self {
        Self { scales: [[0.0; PANEL]; 16], mins: [[0.0; PANEL]; 8] }
    }
}

/// Runs `body` on the instruction set, with the type as a constant so that its shifts and masks are too.
fn specialised<S: Simd>(simd: S, dtype: Dtype, body: impl FnOnce(Dtype)) {
    simd.enter(
        #[inline(always)]
        || match dtype {
            Dtype::Q8_0 => body(Dtype::Q8_0),
            Dtype::Q4_0 => body(Dtype::Q4_0),
            Dtype::Q5_0 => body(Dtype::Q5_0),
            Dtype::Q4K => body(Dtype::Q4K),
            Dtype::Q5K => body(Dtype::Q5K),
            Dtype::Q6K => body(Dtype::Q6K),
            Dtype::Bf16 | Dtype::F16 | Dtype::F32 => unreachable!("only a quantised type is packed here"),
        },
    );
}

/// The bits in a group's scale, which a block of one group does not have.
#[inline(always)]
fn group_bits(dtype: Dtype) -> usize {
    match dtype {
        Dtype::Q4K | Dtype::Q5K => 6,
        Dtype::Q6K => 8,
        _ => 0,
    }
}

/// In a chunk of `inputs`, the bytes of the scales and the lines of the groups.
#[inline(always)]
fn parts(dtype: Dtype, inputs: usize) -> (usize, usize) {
    let scales = inputs / dtype.block_weights() * (1 + usize::from(dtype.format().has_mins));
    (scales * size_of::<[f16; PANEL]>(), GROUP_QUADS * group_bits(dtype) / 8)
}

/// Fills a panel from up to [`PANEL`] rows as a file holds them.
pub fn pack<S: Simd>(simd: S, dtype: Dtype, inputs: usize, panel: &mut [u8], rows: &[u8]) {
    specialised(
        simd,
        dtype,
        #[inline(always)]
        |dtype| {
            for (lane, row) in rows.chunks_exact(dtype.bytes(inputs)).enumerate() {
                let chunks = panel.chunks_mut(dtype.bytes(CHUNK * PANEL));
                for (chunk, blocks) in chunks.zip(row.chunks(dtype.bytes(CHUNK))) {
                    pack_lane(dtype, chunk, lane, blocks);
                }
            }
        },
    );
}

#[inline(always)]
fn pack_lane(dtype: Dtype, chunk: &mut [u8], lane: usize, blocks: &[u8]) {
    let (format, inputs) = (dtype.format(), blocks.len() / dtype.block_bytes() * dtype.block_weights());
    let (scale_bytes, group_lines) = parts(dtype, inputs);
    let (scales, lines) = chunk.split_at_mut(scale_bytes);
    let scales: &mut [[f16; PANEL]] = bytemuck::cast_slice_mut(scales);
    let (groups, codes) = bytemuck::cast_slice_mut::<u8, Line>(lines).split_at_mut(group_lines);
    let mut strips = codes.chunks_exact_mut(format.bits);
    for (index, bytes) in blocks.chunks_exact(dtype.block_bytes()).enumerate() {
        let mut block = Block::read(dtype, bytes);
        scales[index][lane] = block.scale;
        if format.has_mins {
            scales[1][lane] = block.min_scale;
            block.group_scales[8..].copy_from_slice(bytemuck::cast_slice(&block.group_mins));
        }
        if group_lines > 0 {
            squeeze::<GROUP_QUADS>(groups, lane, bytemuck::cast(block.group_scales), group_bits(dtype));
        }
        for (&codes, lines) in block.codes[..dtype.block_weights()].as_chunks::<STRIP>().0.iter().zip(&mut strips) {
            squeeze::<STRIP_QUADS>(lines, lane, bytemuck::cast(codes), format.bits);
        }
    }
}

/// Stores `N` quads of `bits`-bit codes in `N · bits / 8` lines: their nibbles two to a byte, then the bits above.
#[inline(always)]
fn squeeze<const N: usize>(lines: &mut [Line], lane: usize, quads: [u32; N], bits: usize) {
    let mut words = quads;
    if bits < 8 {
        words = [0; N];
        for (index, quad) in quads.into_iter().enumerate() {
            words[index / 2] |= (quad & (15 * BYTES)) << (index % 2 * 4);
            let high = index * (bits - 4);
            words[N / 2 + high / 8] |= (quad >> 4 & (15 * BYTES)) << (high % 8);
        }
    }
    for (line, word) in lines[..N * bits / 8].iter_mut().zip(words) {
        line[lane] = word;
    }
}

/// Undoes [`squeeze`] for quad `index`, in a vector of lanes from `column` on.
#[inline(always)]
fn spread<S: Simd, const N: usize>(simd: S, lines: &[Line], column: usize, index: usize, bits: usize) -> S::Words {
    if bits == 8 {
        return simd.load_words(&lines[index][column..]);
    }
    let nibbles = simd.shift_right(simd.load_words(&lines[index / 2][column..]), index % 2 * 4);
    let nibbles = simd.and(nibbles, simd.splat_word(15 * BYTES));
    if bits == 4 {
        return nibbles;
    }
    let high = index * (bits - 4);
    let word = simd.load_words(&lines[N / 2 + high / 8][column..]);
    let moved = if high % 8 < 4 { simd.shift_left(word, 4 - high % 8) } else { simd.shift_right(word, high % 8 - 4) };
    simd.or(nibbles, simd.and(moved, simd.splat_word(((1 << bits) - 16) * BYTES)))
}

/// Quad `index` of a strip's `lines`, with a byte for each code.
#[inline(always)]
pub fn code_quads<S: Simd>(simd: S, lines: &[Line], column: usize, index: usize, bits: usize) -> S::Words {
    spread::<S, STRIP_QUADS>(simd, lines, column, index, bits)
}

impl<'w> Packed<'w> {
    pub(super) fn chunks(self) -> impl Iterator<Item = Packed<'w>> {
        let chunks = self.bytes.chunks(self.dtype.bytes(CHUNK * PANEL)).enumerate();
        chunks.map(move |(index, bytes)| Self { inputs: CHUNK.min(self.inputs - index * CHUNK), bytes, ..self })
    }

    /// Works out a chunk's scales, which all tiles share.
    pub(super) fn open<S: Simd>(self, simd: S, room: &'w mut Scales) -> Chunk<'w> {
        let (scale_bytes, group_lines) = parts(self.dtype, self.inputs);
        let (scales, lines) = self.bytes.split_at(scale_bytes);
        let (groups, codes) = bytemuck::cast_slice::<u8, Line>(lines).split_at(group_lines);
        specialised(
            simd,
            self.dtype,
            #[inline(always)]
            |dtype| unpack_scales(simd, dtype, bytemuck::cast_slice(scales), groups, room),
        );
        Chunk { codes, scales: room }
    }

    /// The weights of one of a panel's outputs.
    pub fn read_row(self, lane: usize, to: &mut [f32]) {
        let (Format { bits, zero, group, has_mins }, mut room) = (self.dtype.format(), Scales::new());
        let (column, place) = (lane - lane % Portable::LANES, lane % Portable::LANES);
        for (chunk, to) in self.chunks().zip(to.chunks_mut(CHUNK)) {
            let Chunk { codes, scales: Scales { scales, mins } } = chunk.open(Portable, &mut room);
            for (index, to) in to.as_chunks_mut::<QUAD>().0.iter_mut().enumerate() {
                let (strip, group) = (&codes[index / STRIP_QUADS * bits..], index * QUAD / group);
                let (scale, min) = (scales[group][lane], if has_mins { mins[group][lane] } else { 0.0 });
                let quad = code_quads(Portable, strip, column, index % STRIP_QUADS, bits)[place];
                *to = quad.to_le_bytes().map(|code| scale * (f32::from(code) - f32::from(zero)) - min);
            }
        }
    }
}

#[inline(always)]
fn unpack_scales<S: Simd>(simd: S, dtype: Dtype, scales: &[[f16; PANEL]], groups: &[Line], room: &mut Scales) {
    for column in (0..PANEL / S::LANES).map(|vector| vector * S::LANES) {
        if group_bits(dtype) == 0 {
            for (to, scales) in room.scales.iter_mut().zip(scales) {
                simd.store(&mut to[column..], simd.load_f16(&scales[column..]));
            }
            continue;
        }
        for index in 0..GROUP_QUADS {
            let quad = spread::<S, GROUP_QUADS>(simd, groups, column, index, group_bits(dtype));
            let (to, scales) = match index * QUAD {
                first @ 8.. if dtype.format().has_mins => (&mut room.mins[first - 8..], &scales[1]),
                first => (&mut room.scales[first..], &scales[0]),
            };
            let scale = simd.load_f16(&scales[column..]);
            for (byte, to) in to[..QUAD].iter_mut().enumerate() {
                let signed = simd.shift_right(simd.shift_left(quad, 24 - 8 * byte), 24);
                simd.store(&mut to[column..], simd.mul(scale, simd.to_floats(signed)));
            }
        }
    }
}
