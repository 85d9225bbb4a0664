//! AVX-512, where `vdpbf16ps` multiplies both halves of 16 pairs at once, and `vpdpbusd` 16 quads of bytes.
//!
//! SAFETY, for every block here: an `Avx512` exists only where the processor has the instructions, and each pointer
//! comes from a slice just cut to the length that is accessed.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::{Isa, Pair, Simd, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        Isa::Avx512Bf16.is_supported().then_some(Self(()))
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const PARTS: usize = 1;
    type Floats = __m512;
    type Input = Pair;
    type Words = __m512i;
    type Dots = __m512i;

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512bf16,avx512vnni")]
        fn with_features<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { with_features(kernel) }
    }

    intrinsics! {
        add(a, b) = _mm512_add_ps;
        sub(a, b) = _mm512_sub_ps;
        mul(a, b) = _mm512_mul_ps;
        div(a, b) = _mm512_div_ps;
        mul_add(a, b, c) = _mm512_fmadd_ps;
        max(a, b) = _mm512_max_ps;
        min(a, b) = _mm512_min_ps;
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m512 {
        unsafe { _mm512_loadu_ps(from[..16].as_ptr()) }
    }

    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> __m512 {
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from[..16].as_ptr().cast())) }
    }

    #[inline(always)]
    fn store(self, to: &mut [f32], a: __m512) {
        unsafe { _mm512_storeu_ps(to[..16].as_mut_ptr(), a) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn shift_into_exponent(self, a: __m512) -> __m512 {
        unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a))) }
    }

    #[inline(always)]
    fn sum_lanes(self, a: __m512) -> f32 {
        unsafe { _mm512_reduce_add_ps(a) }
    }

    #[inline(always)]
    fn max_lane(self, a: __m512) -> f32 {
        unsafe { _mm512_reduce_max_ps(a) }
    }

    #[inline(always)]
    fn prepare<'a>(self, pairs: &'a [Pair], _room: &'a mut [[f32; 2]]) -> &'a [Pair] {
        pairs
    }

    #[inline(always)]
    fn splat_part(self, input: &Pair, _part: usize) -> __m512 {
        self.splat(bytemuck::cast(*input))
    }

    #[inline(always)]
    fn load_parts(self, from: &[Pair], _part: usize) -> __m512 {
        unsafe { _mm512_loadu_ps(from[..16].as_ptr().cast()) }
    }

    #[inline(always)]
    fn dot_parts(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        unsafe { _mm512_dpbf16_ps(c, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b)) }
    }

    #[inline(always)]
    fn splat_word(self, word: u32) -> __m512i {
        unsafe { _mm512_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn load_words(self, from: &[u32]) -> __m512i {
        unsafe { _mm512_loadu_si512(from[..16].as_ptr().cast()) }
    }

    #[inline(always)]
    fn and(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_and_si512(a, b) }
    }

    #[inline(always)]
    fn or(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_or_si512(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, a: __m512i, bits: usize) -> __m512i {
        unsafe { _mm512_sllv_epi32(a, self.splat_word(bits as u32)) }
    }

    #[inline(always)]
    fn shift_right(self, a: __m512i, bits: usize) -> __m512i {
        unsafe { _mm512_srav_epi32(a, self.splat_word(bits as u32)) }
    }

    #[inline(always)]
    fn start_dots(self, from: __m512i) -> __m512i {
        from
    }

    #[inline(always)]
    fn end_dots(self, dots: __m512i) -> __m512i {
        dots
    }

    #[inline(always)]
    fn to_floats(self, a: __m512i) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(a) }
    }

    #[inline(always)]
    fn dot_quads(self, codes: __m512i, _bits: usize, inputs: __m512i, sums: __m512i) -> __m512i {
        unsafe { _mm512_dpbusd_epi32(sums, codes, inputs) }
    }
}
