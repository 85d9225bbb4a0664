//! Arrays of four, which the compiler turns into the 128-bit vectors that every 64-bit processor has.

use std::array::from_fn;

use half::f16;

use super::{Pair, Simd, widen};

#[derive(Clone, Copy)]
pub struct Portable;

type Four = [f32; 4];

/// Implements methods of [`Simd`] from what they do to one lane.
macro_rules! lanewise {
    ($($method:ident($($operand:ident),*) = $lane:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $($operand: Four),*) -> Four {
            from_fn(|lane| {
                $(let $operand = $operand[lane];)*
                $lane
            })
        }
    )*};
}

impl Simd for Portable {
    const LANES: usize = 4;
    const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 16 } else { 32 };
    const PARTS: usize = 2;
    type Floats = Four;
    type Input = [f32; 2];
    type Words = [u32; 4];
    type Dots = [u32; 4];

    #[inline(never)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    lanewise! {
        add(a, b) = a + b;
        sub(a, b) = a - b;
        mul(a, b) = a * b;
        div(a, b) = a / b;
        // Where the instruction may be missing, `mul_add` is a slow library call.
        mul_add(a, b, c) = if cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c };
        max(a, b) = if a > b { a } else { b };
        min(a, b) = if a < b { a } else { b };
        shift_into_exponent(a) = f32::from_bits(a.to_bits() << 23);
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Four {
        [value; 4]
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Four {
        let from = &from[..4];
        from_fn(|lane| from[lane])
    }

    /// Without branches, which the library's conversion has and which would keep it out of vectors.
    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> Four {
        const REBIAS: f32 = (1u128 << (127 - 15)) as f32;
        let from = &from[..4];
        from_fn(|lane| {
            let bits = u32::from(from[lane].to_bits());
            let magnitude = f32::from_bits((bits & 0x7fff) << 13) * REBIAS;
            let not_finite = if magnitude > f16::MAX.to_f32_const() { f32::INFINITY.to_bits() } else { 0 };
            f32::from_bits(magnitude.to_bits() | not_finite | (bits & 0x8000) << 16)
        })
    }

    #[inline(always)]
    fn store(self, to: &mut [f32], a: Four) {
        to[..4].copy_from_slice(&a);
    }

    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    #[inline(always)]
    fn sum_lanes(self, [a, b, c, d]: Four) -> f32 {
        (a + c) + (b + d)
    }

    #[inline(always)]
    fn max_lane(self, [a, b, c, d]: Four) -> f32 {
        a.max(c).max(b.max(d))
    }

    #[inline(always)]
    fn prepare<'a>(self, pairs: &'a [Pair], room: &'a mut [[f32; 2]]) -> &'a [[f32; 2]] {
        widen(pairs, room)
    }

    #[inline(always)]
    fn splat_part(self, input: &[f32; 2], part: usize) -> Four {
        self.splat(input[part])
    }

    #[inline(always)]
    fn load_parts(self, from: &[Pair], part: usize) -> Four {
        let from = &from[..4];
        from_fn(|lane| {
            let pair: u32 = bytemuck::cast(from[lane]);
            f32::from_bits(if part == 0 { pair << 16 } else { pair & !0xffff })
        })
    }

    #[inline(always)]
    fn splat_word(self, word: u32) -> [u32; 4] {
        [word; 4]
    }

    #[inline(always)]
    fn load_words(self, from: &[u32]) -> [u32; 4] {
        let from = &from[..4];
        from_fn(|lane| from[lane])
    }

    #[inline(always)]
    fn and(self, a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        from_fn(|lane| a[lane] & b[lane])
    }

    #[inline(always)]
    fn or(self, a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        from_fn(|lane| a[lane] | b[lane])
    }

    #[inline(always)]
    fn shift_left(self, a: [u32; 4], bits: usize) -> [u32; 4] {
        from_fn(|lane| a[lane] << bits)
    }

    #[inline(always)]
    fn shift_right(self, a: [u32; 4], bits: usize) -> [u32; 4] {
        from_fn(|lane| (a[lane] as i32 >> bits) as u32)
    }

    #[inline(always)]
    fn start_dots(self, from: [u32; 4]) -> [u32; 4] {
        from
    }

    #[inline(always)]
    fn end_dots(self, dots: [u32; 4]) -> [u32; 4] {
        dots
    }

    #[inline(always)]
    fn to_floats(self, a: [u32; 4]) -> Four {
        from_fn(|lane| a[lane] as i32 as f32)
    }

    /// Each product fits 16 bits, where every processor has a vector multiplication.
    #[inline(always)]
    fn dot_quads(self, codes: [u32; 4], _bits: usize, inputs: [u32; 4], sums: [u32; 4]) -> [u32; 4] {
        let (codes, inputs): ([u16; 8], [i16; 8]) = (bytemuck::cast(codes), bytemuck::cast(inputs));
        let low: [i16; 8] = from_fn(|pair| (codes[pair] & 255) as i16 * (inputs[pair] << 8 >> 8));
        let high: [i16; 8] = from_fn(|pair| (codes[pair] >> 8) as i16 * (inputs[pair] >> 8));
        let (low, high): ([i32; 4], [i32; 4]) = (bytemuck::cast(low), bytemuck::cast(high));
        let both_halves = |word: i32| (word << 16 >> 16) + (word >> 16);
        from_fn(|lane| sums[lane].wrapping_add_signed(both_halves(low[lane]) + both_halves(high[lane])))
    }
}
