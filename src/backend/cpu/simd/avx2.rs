//! AVX2 with FMA, which widens each half of a pair to f32 with one shift or mask.
//!
//! SAFETY, for every block here: an `Avx2` exists only where the processor has the instructions, and each pointer
//! comes from a slice just cut to the length that is accessed.

use std::arch::x86_64::*;

use half::f16;

use super::{Isa, Pair, Simd, intrinsics, widen};

#[derive(Clone, Copy)]
pub struct Avx2(());

/// `vpmaddubsw` gives sums of 16 bits. They are added as they are for as long as they cannot overflow, and only then
/// widened. The loops are unrolled, so the count costs nothing at run time.
#[derive(Clone, Copy)]
pub struct Dots {
    wide: __m256i,
    narrow: __m256i,
    terms_in_narrow: usize,
}

/// Does nothing, but keeps the compiler from reordering sums, which would push the codes out of the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sums: __m256i) -> __m256i {
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl Avx2 {
    pub fn detect() -> Option<Self> {
        Isa::Avx2.is_supported().then_some(Self(()))
    }

    #[inline(always)]
    fn reduce(self, a: __m256, combine: impl Fn(Self, __m256, __m256) -> __m256) -> f32 {
        unsafe {
            let a = combine(self, a, _mm256_permute2f128_ps::<1>(a, a));
            let a = combine(self, a, _mm256_permute_ps::<0b01_00_11_10>(a));
            _mm256_cvtss_f32(combine(self, a, _mm256_movehdup_ps(a)))
        }
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const PARTS: usize = 2;
    type Floats = __m256;
    type Input = [f32; 2];
    type Words = __m256i;
    type Dots = Dots;
    const WIDE_BIAS: u8 = 128;

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_features<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { with_features(kernel) }
    }

    intrinsics! {
        add(a, b) = _mm256_add_ps;
        sub(a, b) = _mm256_sub_ps;
        mul(a, b) = _mm256_mul_ps;
        div(a, b) = _mm256_div_ps;
        mul_add(a, b, c) = _mm256_fmadd_ps;
        max(a, b) = _mm256_max_ps;
        min(a, b) = _mm256_min_ps;
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m256 {
        unsafe { _mm256_loadu_ps(from[..8].as_ptr()) }
    }

    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> __m256 {
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from[..8].as_ptr().cast())) }
    }

    #[inline(always)]
    fn store(self, to: &mut [f32], a: __m256) {
        unsafe { _mm256_storeu_ps(to[..8].as_mut_ptr(), a) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn shift_into_exponent(self, a: __m256) -> __m256 {
        unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a))) }
    }

    #[inline(always)]
    fn sum_lanes(self, a: __m256) -> f32 {
        self.reduce(a, Self::add)
    }

    #[inline(always)]
    fn max_lane(self, a: __m256) -> f32 {
        self.reduce(a, Self::max)
    }

    #[inline(always)]
    fn prepare<'a>(self, pairs: &'a [Pair], room: &'a mut [[f32; 2]]) -> &'a [[f32; 2]] {
        widen(pairs, room)
    }

    #[inline(always)]
    fn splat_part(self, input: &[f32; 2], part: usize) -> __m256 {
        self.splat(input[part])
    }

    #[inline(always)]
    fn load_parts(self, from: &[Pair], part: usize) -> __m256 {
        unsafe {
            let pairs = _mm256_loadu_si256(from[..8].as_ptr().cast());
            _mm256_castsi256_ps(match part {
                0 => _mm256_slli_epi32::<16>(pairs),
                _ => _mm256_and_si256(pairs, _mm256_set1_epi32(!0xffff)),
            })
        }
    }

    #[inline(always)]
    fn splat_word(self, word: u32) -> __m256i {
        unsafe { _mm256_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn load_words(self, from: &[u32]) -> __m256i {
        unsafe { _mm256_loadu_si256(from[..8].as_ptr().cast()) }
    }

    #[inline(always)]
    fn and(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_and_si256(a, b) }
    }

    #[inline(always)]
    fn or(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_or_si256(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, a: __m256i, bits: usize) -> __m256i {
        unsafe { _mm256_sllv_epi32(a, self.splat_word(bits as u32)) }
    }

    #[inline(always)]
    fn shift_right(self, a: __m256i, bits: usize) -> __m256i {
        unsafe { _mm256_srav_epi32(a, self.splat_word(bits as u32)) }
    }

    #[inline(always)]
    fn to_floats(self, a: __m256i) -> __m256 {
        unsafe { _mm256_cvtepi32_ps(a) }
    }

    #[inline(always)]
    fn start_dots(self, wide: __m256i) -> Dots {
        Dots { wide, narrow: self.splat_word(0), terms_in_narrow: 0 }
    }

    #[inline(always)]
    fn end_dots(self, Dots { wide, narrow, .. }: Dots) -> __m256i {
        unsafe { _mm256_add_epi32(wide, _mm256_madd_epi16(narrow, _mm256_set1_epi16(1))) }
    }

    /// Two products of a whole byte would overflow at once. So a wide code is centred on zero, and its sign goes over
    /// to the input.
    #[inline(always)]
    fn dot_quads(self, codes: __m256i, bits: usize, inputs: __m256i, mut sums: Dots) -> Dots {
        let terms_that_fit = 1 << 7_usize.saturating_sub(bits);
        if sums.terms_in_narrow == terms_that_fit {
            sums = self.start_dots(self.end_dots(sums));
        }
        unsafe {
            let pairs = if bits == 8 {
                let centred = _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN));
                _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(inputs, centred))
            } else {
                _mm256_maddubs_epi16(codes, inputs)
            };
            Dots {
                narrow: in_order(_mm256_add_epi16(sums.narrow, pairs)),
                terms_in_narrow: sums.terms_in_narrow + 1,
                ..sums
            }
        }
    }
}
