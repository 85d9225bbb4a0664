//! How `mma.m16n8k16` and `ldmatrix` spread matrices over a warp.
//!
//! Both are built from 8×8 tiles of 16-bit numbers, one register each: lane `4r + p` holds columns `2p` and `2p + 1`
//! of row `r`, the first in its low half.

use super::{LANES, Lanes, each_lane};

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
            let b = each_lane(|lane| widen(b[right][lane] >> shift));
            for bottom in 0..2 {
                let a = each_lane(|lane| widen(a[2 * right + bottom][lane] >> shift));
                for odd in 0..2 {
                    for pair in 0..4 {
                        for lane in 0..LANES {
                            let (row, column) = (lane / 4, 2 * (lane % 4) + odd);
                            let sum = &mut sums[2 * bottom + odd][lane];
                            *sum = a[4 * row + pair].mul_add(b[4 * column + pair], *sum);
                        }
                    }
                }
            }
        }
    }
}
