//! The few vector operations that the kernels are written in, once for each instruction set.
//!
//! Code gets an instruction set only when it is inlined into [`Simd::enter`]. That is why every function and closure
//! between `enter` and a vector operation is `#[inline(always)]`. Plain loops in there are vectorised by the compiler.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;
mod tile;

use std::f32::consts::LN_2;

use half::{bf16, f16};

#[cfg(target_arch = "x86_64")]
use self::{avx2::Avx2, avx512::Avx512};
use super::Isa;
use crate::backend::WIDTH_MULTIPLE;
pub use portable::Portable;
pub use tile::{TILE_ROWS, Tile, share, tile_vectors};

/// Two neighbouring terms of a dot product, which is what a lane of `vdpbf16ps` takes.
pub type Pair = [bf16; 2];

/// An instruction set. A value of the type is proof that the processor has it.
///
/// Loads and stores touch the first [`Simd::LANES`] items of their slice.
pub trait Simd: Copy + Send + Sync {
    const LANES: usize;
    const REGISTERS: usize;
    type Floats: Copy;

    /// Runs `kernel`, compiled for this instruction set.
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, from: &[f32]) -> Self::Floats;
    fn load_f16(self, from: &[f16]) -> Self::Floats;
    fn store(self, to: &mut [f32], a: Self::Floats);
    /// Starts to bring a line into the second-level cache. Any address will do.
    fn prefetch(self, address: *const u8);

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Gives `b` where either is NaN.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Gives `b` where either is NaN.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Shifts each lane's lowest bits into its exponent field.
    fn shift_into_exponent(self, a: Self::Floats) -> Self::Floats;
    fn sum_lanes(self, a: Self::Floats) -> f32;
    fn max_lane(self, a: Self::Floats) -> f32;

    /// The multiplications that a pair takes: 1 where the processor multiplies bf16, and 2 where it is widened to f32.
    const PARTS: usize;
    /// A pair of inputs, in the form that is cheapest to broadcast.
    type Input: Copy;

    /// Puts `pairs` in that form, using `room` if they need converting.
    fn prepare<'a>(self, pairs: &'a [Pair], room: &'a mut [[f32; 2]]) -> &'a [Self::Input];
    /// One part of a pair, in every lane.
    fn splat_part(self, input: &Self::Input, part: usize) -> Self::Floats;
    /// One part of a pair for each lane.
    fn load_parts(self, from: &[Pair], part: usize) -> Self::Floats;
    /// `a · b + c`, for parts of pairs.
    #[inline(always)]
    fn dot_parts(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
        self.mul_add(a, b, c)
    }

    /// 32-bit lanes, as signed numbers or as four bytes each.
    type Words: Copy;
    /// The running sums of [`Simd::dot_quads`].
    type Dots: Copy;
    /// What that takes off each code of 8 bits.
    const WIDE_BIAS: u8 = 0;

    fn splat_word(self, word: u32) -> Self::Words;
    fn load_words(self, from: &[u32]) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, a: Self::Words, bits: usize) -> Self::Words;
    /// Keeps the sign.
    fn shift_right(self, a: Self::Words, bits: usize) -> Self::Words;
    fn to_floats(self, a: Self::Words) -> Self::Floats;
    fn start_dots(self, from: Self::Words) -> Self::Dots;
    fn end_dots(self, dots: Self::Dots) -> Self::Words;
    /// `sums + codes · inputs` in each lane, for four unsigned codes of `bits` bits and four inputs from -127 to 127.
    fn dot_quads(self, codes: Self::Words, bits: usize, inputs: Self::Words, sums: Self::Dots) -> Self::Dots;

    /// `2^x` to 4 parts in a million. It is 0 from -127 down, infinite from 128 up, and NaN for NaN.
    #[inline(always)]
    fn exp2(self, x: Self::Floats) -> Self::Floats {
        // Adding this rounds to a whole number n, and leaves the biased exponent of 2^n in the lowest bits.
        const ROUNDER: f32 = ((3 << 22) + 127) as f32;
        let x = self.min(self.splat(128.0), self.max(self.splat(-127.0), x));
        let rounded = self.add(x, self.splat(ROUNDER));
        let fraction = self.sub(x, self.sub(rounded, self.splat(ROUNDER)));

        const TAYLOR: [f32; 6] = {
            let (mut terms, mut degree) = ([1.0; 6], 1);
            while degree < terms.len() {
                terms[degree] = terms[degree - 1] * LN_2 / degree as f32;
                degree += 1;
            }
            terms
        };
        let mut power = self.splat(TAYLOR[5]);
        for degree in (0..5).rev() {
            power = self.mul_add(power, fraction, self.splat(TAYLOR[degree]));
        }
        self.mul(power, self.shift_into_exponent(rounded))
    }
}

/// [`Simd::prepare`] for the instruction sets that multiply only f32.
#[inline(always)]
fn widen<'a>(pairs: &[Pair], room: &'a mut [[f32; 2]]) -> &'a [[f32; 2]] {
    let room = &mut room[..pairs.len()];
    for (wide, &narrow) in room.as_flattened_mut().iter_mut().zip(pairs.as_flattened()) {
        *wide = to_f32(narrow);
    }
    room
}

/// Unlike [`bf16::to_f32`] this has no case for NaN, so it is one shift.
#[inline(always)]
pub fn to_f32(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// To nearest, ties to even. Unlike [`bf16::from_f32`] it has no branch, so a loop of it is vectorised.
#[inline(always)]
pub fn round_to_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = if value.is_nan() { f32::NAN.to_bits() } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    bf16::from_bits((rounded >> 16) as u16)
}

/// `to[i] = map(from[i])`, in runs whose fixed length lets the compiler make each a few whole vectors.
#[inline(always)]
pub fn map_lanes<T>(to: &mut [T], from: &[f32], map: impl Fn(f32) -> T) {
    for (to, from) in to.as_chunks_mut::<WIDTH_MULTIPLE>().0.iter_mut().zip(from.as_chunks::<WIDTH_MULTIPLE>().0) {
        for (to, &from) in to.iter_mut().zip(from) {
            *to = map(from);
        }
    }
}

/// The instruction set chosen at run time.
#[derive(Clone, Copy)]
pub enum AnySimd {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    Portable(Portable),
}

impl AnySimd {
    /// `None` if this processor lacks `isa`.
    pub fn new(isa: Isa) -> Option<Self> {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Avx2::detect().map(Self::Avx2),
            #[cfg(not(target_arch = "x86_64"))]
            Isa::Avx512Bf16 | Isa::Avx2 => None,
            Isa::Portable => Some(Self::Portable(Portable)),
        }
    }
}

/// Evaluates `body` with `simd` bound to the instruction set inside an [`AnySimd`].
macro_rules! with_simd {
    ($any:expr, $simd:ident => $body:expr) => {
        match $any {
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::simd::AnySimd::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::simd::AnySimd::Avx2($simd) => $body,
            $crate::backend::cpu::simd::AnySimd::Portable($simd) => $body,
        }
    };
}

/// Evaluates `body` with `size`, which is one of those listed, as a constant.
macro_rules! with_const {
    ($size:expr, $name:ident in [$($listed:literal),*] => $body:expr) => {
        match $size {
            $($listed => {
                const $name: usize = $listed;
                $body
            })*
            other => unreachable!("no kernel is compiled for a size of {other}"),
        }
    };
}

/// Implements methods of [`Simd`] that are one intrinsic on whole registers.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($($method:ident($($operand:ident),*) = $intrinsic:path;)*) => {$(
        #[inline(always)]
        fn $method(self, $($operand: Self::Floats),*) -> Self::Floats {
            // SAFETY: `self` proves that the processor has the instruction.
            unsafe { $intrinsic($($operand),*) }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
use intrinsics;
pub(super) use {with_const, with_simd};
