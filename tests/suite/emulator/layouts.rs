//! The kernels and the emulator could share one misreading of how a matrix is spread over a warp. So the emulator is
//! checked against a source that has run on real cards: the layouts in CuTe (CUTLASS 4.2), `mma_traits_sm80.hpp` and
//! `copy_traits_sm75.hpp`.

use anyhow::Result;
use half::{bf16, f16};

use super::stage::Scene;
use crate::support::cuda::Settings;

tests![mma_follows_cutes_layouts, ldmatrix_follows_cutes_layouts];

/// CuTe splits an index into digits, lowest first, and adds up each digit times a stride: here `(radix, stride)`.
fn offset(digits: &[(usize, usize)], mut index: usize) -> usize {
    let term = |&(radix, stride): &(usize, usize)| {
        let digit = index % radix;
        index /= radix;
        digit * stride
    };
    digits.iter().map(term).sum()
}

fn mma_follows_cutes_layouts() -> Result<()> {
    // From `lane + 32 × value` to a place in the column-major matrices A (m, k), B (n, k) and C (m, n).
    const A: &[(usize, usize)] = &[(4, 32), (8, 1), (2, 16), (2, 8), (2, 128)];
    const B: &[(usize, usize)] = &[(4, 16), (8, 1), (2, 8), (2, 64)];
    const C: &[(usize, usize)] = &[(4, 32), (8, 1), (2, 16), (2, 8)];
    // Small whole numbers, so that every format and every sum is exact.
    let mut random = fastrand::Rng::with_seed(1);
    let [a, b, c] = [256, 128, 128].map(|count| (0..count).map(|_| f32::from(random.i8(..))).collect::<Vec<_>>());
    let product = |at: usize| c[at] + (0..16).map(|k| a[at % 16 + 16 * k] * b[at / 16 + 8 * k]).sum::<f32>();
    let want: Vec<_> = (0..128).map(|index| product(offset(C, index)).to_bits()).collect();

    let to_bf16: fn(f32) -> u16 = |value| bf16::from_f32(value).to_bits();
    for (kernel, narrow) in [("mma_bf16", to_bf16), ("mma_f16", |value| f16::from_f32(value).to_bits())] {
        let registers = |matrix: &[f32], layout| -> Vec<u32> {
            let half =
                |word: usize, high: usize| narrow(matrix[offset(layout, word % 32 + 32 * (word / 32 * 2 + high))]);
            (0..matrix.len() / 2).map(|word| u32::from(half(word, 0)) | u32::from(half(word, 1)) << 16).collect()
        };
        let sums = (0..128).map(|index| c[offset(C, index)].to_bits()).collect();
        let input = [registers(&a, A), registers(&b, B), sums].concat();
        let scene = Scene { threads: 32, input, output_words: 128, ..Scene::of(kernel) };
        assert_eq!(scene.output(&Settings::default())?, want, "{kernel}");
    }
    Ok(())
}

fn ldmatrix_follows_cutes_layouts() -> Result<()> {
    // From `lane + 32 × bit` of the registers to a bit of the rows, which lie end to end in the order of their lanes.
    const PLAIN: &[(usize, usize)] = &[(32, 32), (32, 1), (4, 1024)];
    const TRANSPOSED: &[(usize, usize)] = &[(4, 256), (8, 16), (16, 1), (2, 128), (4, 1024)];
    let mut random = fastrand::Rng::with_seed(2);
    let rows: Vec<u32> = (0..128).map(|_| random.u32(..)).collect();
    for (suffix, layout) in [("", PLAIN), ("_trans", TRANSPOSED)] {
        let bit = |word: usize, bit: usize| {
            let source = offset(layout, word % 32 + 32 * (word / 32 * 32 + bit));
            (rows[source / 32] >> (source % 32) & 1) << bit
        };
        for tiles in [1, 2, 4] {
            let want: Vec<u32> = (0..32 * tiles).map(|word| (0..32).map(|index| bit(word, index)).sum()).collect();
            let scene = Scene { threads: 32, input: rows.clone(), ..Scene::of(&format!("ldmatrix_x{tiles}{suffix}")) };
            assert_eq!(scene.output(&Settings::default())?[..want.len()], want, "{}", scene.kernel);
        }
    }
    Ok(())
}
