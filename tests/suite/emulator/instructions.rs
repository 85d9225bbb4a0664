//! What nvcc makes of everyday expressions, against the same expressions in Rust. The lists follow probes.cu.

use anyhow::Result;
use half::{bf16, f16};

use super::stage::Scene;
use crate::support::cuda::Settings;

tests![integer_and_warp_instructions_match_rust, float_instructions_match_rust];

fn one_warp(kernel: &str, input: Vec<u32>) -> Result<Vec<u32>> {
    Scene { threads: 32, input, output_words: 1024, ..Scene::of(kernel) }.output(&Settings::default())
}

fn integer_and_warp_instructions_match_rust() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(3);
    let input: Vec<u32> = [0, 1 << 31, u32::MAX].into_iter().chain((3..64).map(|_| random.u32(..))).collect();
    let output = one_warp("integers", input.clone())?;
    for lane in 0..32 {
        let (a, b) = (input[lane], input[32 + lane]);
        let collatz = |&n: &u32| (n != 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        let first_set = if a << lane == 0 { 0 } else { (a << lane).trailing_zeros() + 1 };
        let want = [
            a / (b % 999 + 1),
            (a as i32 % (b % 999 + 1) as i32) as u32,
            (a as i32 / 7) as u32,
            (a as i32 >> (b % 32)) as u32,
            ((u64::from(a) * u64::from(b)) >> 32) as u32,
            ((u64::from(a) * u64::from(b)).wrapping_mul(b.into()) >> 29) as u32,
            (a >> 8) as i8 as u32,
            a.count_ones() + 100 * (b >> lane).leading_zeros() + 10000 * first_set,
            u32::from_le_bytes([(a >> 8) as u8, (b >> 8) as u8, a as u8, (b >> 24) as u8]),
            b << lane | a.unbounded_shr(32 - lane as u32),
            (a as i32).min(b as i32) as u32 ^ a.max(b),
            std::iter::successors(Some(a % 100 + 1), collatz).count() as u32 - 1,
            (0..32).map(|other| (input[other] % 2) << other).sum(),
            input[lane / 16 * 16..][..16].iter().fold(0, |most, &value| value.max(most)),
            input[lane.checked_sub(3).unwrap_or(lane)],
            input[if lane % 8 < 6 { lane + 2 } else { lane }],
            input[lane / 16 * 16 + b as usize % 16],
        ];
        let got: Vec<_> = (0..want.len()).map(|row| output[32 * row + lane]).collect();
        assert_eq!(got, want, "lane {lane}");
    }
    Ok(())
}

fn float_instructions_match_rust() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(4);
    let edges = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 2.5, 1e-6, 70000.0];
    let input: Vec<f32> = edges.into_iter().chain((edges.len()..64).map(|_| 40.0 * random.f32() - 20.0)).collect();
    let output = one_warp("floats", input.iter().map(|value| value.to_bits()).collect())?;
    for lane in 0..32 {
        let (a, b) = (input[lane], input[32 + lane]);
        // Beside each is the rounding errors allowed: CUDA builds three of these from approximations.
        let want = [
            (a.mul_add(b, 1.0), 0.0),
            (a / b, 0.0),
            (a.exp(), 2.0),
            (b.abs().powf(-0.5), 2.0),
            (b.abs().ln(), 2.0),
            (a.max(b), 0.0),
            (a.partial_cmp(&b).map_or(2.0, |order| if order.is_lt() { 1.0 } else { 3.0 }), 0.0),
            (a.round_ties_even() as i32 as f32, 0.0),
            (bf16::from_f32(b).to_f32(), 0.0),
            (f16::from_f32(a).to_f32(), 0.0),
        ];
        for (row, (want, roundings)) in want.into_iter().enumerate() {
            let got = f32::from_bits(output[32 * row + lane]);
            let is_near = want.is_finite() && (got - want).abs() <= roundings * f32::EPSILON * want.abs();
            assert!(
                got == want || is_near || got.is_nan() && want.is_nan(),
                "row {row} of {a} and {b}: got {got}, want {want}"
            );
        }
    }
    Ok(())
}
