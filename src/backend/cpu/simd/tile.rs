//! The register tile under every product: of inputs and weights, queries and keys, probabilities and values.

use std::ops::Range;

use super::Simd;

/// The most rows in a tile. Six leave room for the operands among 16 registers (6 × 2) and among 32 (6 × 4).
pub const TILE_ROWS: usize = 6;

/// How many vectors wide a tile of `rows` is: a power of two that fits the registers and spans at most 64 lanes.
pub const fn tile_vectors<S: Simd>(rows: usize) -> usize {
    let fitting = 1 << (S::REGISTERS * 3 / 4 / rows).ilog2();
    let most = if S::LANES > 8 { 64 / S::LANES } else { 8 };
    if fitting < most { fitting } else { most }
}

/// Part `index` of `0..total` cut into nearly equal `parts`. Seven rows make tiles of 3 and 4, as a tile of 1 is slow.
pub fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}

/// `R` rows of `V` vectors of running sums. Each lane adds its own terms in the order given, so a sum does not depend
/// on the shape of the tile that it was part of.
pub struct Tile<S: Simd, const R: usize, const V: usize> {
    simd: S,
    sums: [[S::Floats; V]; R],
}

impl<S: Simd, const R: usize, const V: usize> Tile<S, R, V> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self { simd, sums: [[simd.splat(0.0); V]; R] }
    }

    /// Takes up the sums in `lines`, from `column` on.
    #[inline(always)]
    pub fn load<const N: usize>(simd: S, lines: &[[f32; N]], column: usize) -> Self {
        let mut tile = Self::zero(simd);
        for (sums, line) in tile.sums.iter_mut().zip(&lines[..R]) {
            for (sum, lanes) in sums.iter_mut().zip(line[column..][..V * S::LANES].chunks_exact(S::LANES)) {
                *sum = simd.load(lanes);
            }
        }
        tile
    }

    #[inline(always)]
    pub fn store<const N: usize>(self, lines: &mut [[f32; N]], column: usize) {
        for (sums, line) in self.sums.iter().zip(&mut lines[..R]) {
            for (&sum, lanes) in sums.iter().zip(line[column..][..V * S::LANES].chunks_exact_mut(S::LANES)) {
                self.simd.store(lanes, sum);
            }
        }
    }

    /// One term for every sum: `sums[r][v] = mul_add(left(r), right(v), sums[r][v])`.
    #[inline(always)]
    pub fn add_outer_product(
        &mut self,
        left: impl Fn(usize) -> S::Floats,
        right: impl Fn(usize) -> S::Floats,
        mul_add: impl Fn(S, S::Floats, S::Floats, S::Floats) -> S::Floats,
    ) {
        let mut rights = [self.simd.splat(0.0); V];
        for (v, vector) in rights.iter_mut().enumerate() {
            *vector = right(v);
        }
        for r in 0..R {
            let left = left(r);
            for (sum, &right) in self.sums[r].iter_mut().zip(&rights) {
                *sum = mul_add(self.simd, left, right, *sum);
            }
        }
    }

    /// One term for every sum, with both its factors given by row and vector.
    #[inline(always)]
    pub fn add_each(&mut self, factors: impl Fn(usize, usize) -> (S::Floats, S::Floats)) {
        for r in 0..R {
            for v in 0..V {
                let (left, right) = factors(r, v);
                self.sums[r][v] = self.simd.mul_add(left, right, self.sums[r][v]);
            }
        }
    }
}
