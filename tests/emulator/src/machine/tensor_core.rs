//! How `mma.m16n8k16` and `ldmatrix` spread matrices over a warp.
//!
//! Both are built from 8×8 tiles of 16-bit numbers, one register each: lane `4r + p` holds columns `2p` and `2p + 1`
//! of row `r`, the first in its low half.

use super::{Lanes, each_lane};

/// A tile from its eight rows, as `ldmatrix` delivers it.
#[inline(always)]
pub fn tile(rows: &[[u8; 16]; 8]) -> Lanes<u32> {
    let words = rows.as_flattened().as_chunks().0;
    each_lane(|lane| u32::from_le_bytes(words[lane]))
}

#[inline(always)]
pub fn transposed(tile: &Lanes<u32>) -> Lanes<u32> {
    let element = |row: usize, column: usize| tile[4 * row + column / 2] >> (16 * (column % 2)) & 0xffff;
    each_lane(|lane| element(2 * (lane % 4), lane / 4) | element(2 * (lane % 4) + 1, lane / 4) << 16)
}

/// `sums += A B`, with A 16×16 and B 16×8.
///
/// `a` is A's tiles: top left, bottom left, top right, bottom right. `b` is the tiles of Bᵀ: left, right. In lane
/// `4r + p`, `sums` holds columns `2p` and `2p + 1` of row `r`, then the same of row `r + 8`.
#[inline(always)]
pub fn multiply_add(sums: &mut [Lanes<f32>; 4], a: [&Lanes<u32>; 4], b: [&Lanes<u32>; 2], widen: impl Fn(u32) -> f32) {
    for right in 0..2 {
        for shift in [0, 16] {
            let top = each_lane(|lane| widen(a[2 * right][lane] >> shift));
            let bottom = each_lane(|lane| widen(a[2 * right + 1][lane] >> shift));
            let b = each_lane(|lane| widen(b[right][lane] >> shift));
            add_four_terms(sums, [&top, &bottom], &b);
        }
    }
}

/// Each sum gains the dot product of its row's four lanes of `a` with its column's four lanes of `b`.
#[inline(always)]
fn add_four_terms(sums: &mut [Lanes<f32>; 4], a: [&Lanes<f32>; 2], b: &Lanes<f32>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: the processor has both, as just checked.
        return unsafe { add_four_terms_avx2(sums, a, b) };
    }
    for (index, sums) in sums.iter_mut().enumerate() {
        for (lane, sum) in sums.iter_mut().enumerate() {
            let (row, column) = (lane / 4, 2 * (lane % 4) + index % 2);
            *sum = (0..4).fold(*sum, |sum, term| a[index / 2][4 * row + term].mul_add(b[4 * column + term], sum));
        }
    }
}

/// The same, bit for bit. The compiler does not find these shuffles, and without them `mma` is half of a run.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
#[inline]
fn add_four_terms_avx2(sums: &mut [Lanes<f32>; 4], a: [&Lanes<f32>; 2], b: &Lanes<f32>) {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    // Transposed within each half, vector `term` has that term of the even columns, then of the odd ones.
    let b: [__m256; 4] = cast(*b);
    let low = [_mm256_unpacklo_ps(b[0], b[1]), _mm256_unpacklo_ps(b[2], b[3])];
    let high = [_mm256_unpackhi_ps(b[0], b[1]), _mm256_unpackhi_ps(b[2], b[3])];
    let terms = [
        _mm256_shuffle_ps::<0x44>(low[0], low[1]),
        _mm256_shuffle_ps::<0xee>(low[0], low[1]),
        _mm256_shuffle_ps::<0x44>(high[0], high[1]),
        _mm256_shuffle_ps::<0xee>(high[0], high[1]),
    ];
    for (a, [even_sums, odd_sums]) in a.into_iter().zip(sums.as_chunks_mut().0) {
        let (a, mut even, mut odd): ([__m256; 4], [__m256; 4], [__m256; 4]) =
            (cast(*a), cast(*even_sums), cast(*odd_sums));
        for (term, b) in terms.into_iter().enumerate() {
            let (b_even, b_odd) = (_mm256_permute2f128_ps::<0x00>(b, b), _mm256_permute2f128_ps::<0x11>(b, b));
            for two_rows in 0..4 {
                let a = _mm256_permutevar_ps(a[two_rows], _mm256_set1_epi32(term as i32));
                even[two_rows] = _mm256_fmadd_ps(a, b_even, even[two_rows]);
                odd[two_rows] = _mm256_fmadd_ps(a, b_odd, odd[two_rows]);
            }
        }
        (*even_sums, *odd_sums) = (cast(even), cast(odd));
    }
}
