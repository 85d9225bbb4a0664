//! Measures how fast all the threads together can read memory, which is the limit of a pass with few rows.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;

use super::memory::{Array, Paging};
use super::pool::Pool;
use super::simd::Simd;

/// Larger than the last-level cache of all but a few server processors.
const BALLAST_BYTES: usize = 512 << 20;
const UNIT_FLOATS: usize = 1 << 16;
const ROUNDS: usize = 3;

/// Written through, because untouched memory is all one page of zeros.
pub fn ballast() -> Result<Array<f32>> {
    let mut ballast = Array::zeroed(BALLAST_BYTES / size_of::<f32>(), Paging::Huge)?;
    ballast.fill(1.0);
    Ok(ballast)
}

/// Bytes a second, in the best of a few rounds.
pub fn bandwidth<S: Simd>(simd: S, pool: &Pool, ballast: &[f32]) -> f64 {
    let round = || {
        let start = Instant::now();
        pool.split(ballast.len() / UNIT_FLOATS, 1, |units| {
            read(simd, &ballast[units.start * UNIT_FLOATS..units.end * UNIT_FLOATS]);
        });
        size_of_val(ballast) as f64 / start.elapsed().as_secs_f64()
    };
    std::iter::repeat_with(round).take(ROUNDS).fold(0.0, f64::max)
}

fn read<S: Simd>(simd: S, floats: &[f32]) {
    simd.enter(
        #[inline(always)]
        || {
            let mut sums = [simd.splat(0.0); 8];
            for vectors in floats.chunks_exact(sums.len() * S::LANES) {
                for (sum, lanes) in sums.iter_mut().zip(vectors.chunks_exact(S::LANES)) {
                    *sum = simd.add(*sum, simd.load(lanes));
                }
            }
            black_box(sums);
        },
    );
}
