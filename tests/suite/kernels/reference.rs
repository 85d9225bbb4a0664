//! The equations in f64. Each result carries the error that the stated number formats allow, which is the tolerance.

use std::ops::{Add, Mul, Neg};

use half::{bf16, f16};

/// The largest relative error of rounding to each format.
const BF16: f64 = 1.0 / 256.0;
const F16: f64 = 1.0 / 2048.0;
const F32: f64 = f32::EPSILON as f64 / 2.0;
/// What a fast exponential, root or division may be off by, relatively.
const FAST_FUNCTION: f64 = 1e-5;

/// A value, and how far from it a correct kernel may be.
#[derive(Clone, Copy, Debug)]
pub struct Near {
    pub value: f64,
    pub error: f64,
}

impl Near {
    pub fn exact(value: impl Into<f64>) -> Self {
        Self { value: value.into(), error: 0.0 }
    }

    fn allowing(self, relative: f64) -> Self {
        Self { error: self.error + relative * (self.value.abs() + self.error), ..self }
    }

    pub fn in_bf16(self) -> Self {
        self.allowing(BF16)
    }

    /// Must be rounded to f16, so it is exact unless the error reaches across to the next f16.
    pub fn stored_as_f16(self) -> Self {
        let round = |offset: f64| f16::from_f64(self.value + offset).to_f64();
        Self { value: round(0.0), error: round(self.error) - round(-self.error) }
    }
}

impl Add for Near {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, error: self.error + other.error }.allowing(F32)
    }
}

impl Mul for Near {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let error = self.error * (other.value.abs() + other.error) + other.error * self.value.abs();
        Self { value: self.value * other.value, error }.allowing(F32)
    }
}

impl Neg for Near {
    type Output = Self;

    fn neg(self) -> Self {
        Self { value: -self.value, ..self }
    }
}

pub fn assert_near<T: Copy + Into<f64>>(got: &[T], want: &[Near], case: &str) {
    assert_eq!(got.len(), want.len(), "{case}: lengths differ");
    for (index, (&got, &Near { value, error })) in got.iter().zip(want).enumerate() {
        // Asks "near?", not "far?", as NaN answers no to both. It passes only where the reference has it too.
        let got: f64 = got.into();
        let near = got == value || (got - value).abs() <= error || (got.is_nan() && value.is_nan());
        assert!(near, "{case}[{index}]: got {got}, want {value} ± {error:.1e}");
    }
}

/// The roundings of an f32 sum have random signs, so they grow as the root of their number.
fn sum_error(terms: usize, magnitude: f64) -> f64 {
    2.0 * F32 * (terms as f64).sqrt() * magnitude
}

/// `[rows, columns]`, with values that bf16 holds exactly.
pub struct Matrix {
    pub columns: usize,
    pub values: Vec<bf16>,
}

impl Matrix {
    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn row(&self, index: usize) -> &[bf16] {
        &self.values[index * self.columns..][..self.columns]
    }

    /// `input · selfᵀ`, row-major.
    pub fn times(&self, input: &Matrix) -> Vec<Near> {
        let [weights, input] = [self, input].map(|matrix| matrix.values.iter().map(|v| v.to_f64()).collect::<Vec<_>>());
        let rows = input.chunks(self.columns);
        rows.flat_map(|input| weights.chunks(self.columns).map(move |weights| dot(weights, input))).collect()
    }
}

/// Sums in eight strands only so that the tests are quick.
pub fn dot(a: &[f64], b: &[f64]) -> Near {
    let (mut sums, mut magnitudes) = ([0.0; 8], [0.0; 8]);
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        for strand in 0..8 {
            sums[strand] += a[strand] * b[strand];
            magnitudes[strand] += (a[strand] * b[strand]).abs();
        }
    }
    Near { value: sums.iter().sum(), error: sum_error(a.len(), magnitudes.iter().sum()) }
}

pub fn rms_norm(x: &[Near], gains: &[f32], epsilon: f32) -> Vec<Near> {
    let rms = |part: fn(&Near) -> f64| (x.iter().map(|x| part(x).powi(2)).sum::<f64>() / x.len() as f64).sqrt();
    let root = rms(|x| x.value).hypot(f64::from(epsilon).sqrt());
    let scale = Near::exact(1.0 / root).allowing(rms(|x| x.error) / root + sum_error(x.len(), 1.0) + FAST_FUNCTION);
    x.iter().zip(gains).map(|(&x, &gain)| x * scale * Near::exact(gain)).collect()
}

pub fn silu(gate: Near) -> Near {
    const STEEPEST_SLOPE: f64 = 1.1;
    let value = gate.value / (1.0 + (-gate.value).exp());
    Near { value, error: STEEPEST_SLOPE * gate.error }.allowing(FAST_FUNCTION)
}

/// `angles` is cosines, then sines.
pub fn rope(head: &[Near], angles: &[f32]) -> Vec<Near> {
    let half = head.len() / 2;
    let turned = |j: usize| if j < half { -head[j + half] } else { head[j - half] };
    let (cos, sin) = (|j| Near::exact(angles[j % half]), |j| Near::exact(angles[half + j % half]));
    (0..head.len()).map(|j| head[j] * cos(j) + turned(j) * sin(j)).collect()
}

/// One head's attention over `(key, value)` pairs. A back end may round the query and the probabilities to f16.
pub fn attend(query: &[Near], seen: &[(&[Near], &[Near])]) -> Vec<Near> {
    let scale = (query.len() as f64).sqrt().recip();
    let score = |key: &[Near]| {
        let (mut value, mut error) = (0.0, 0.0);
        for (q, k) in query.iter().zip(key) {
            value += q.value * k.value;
            error += (q.error + (F16 + FAST_FUNCTION) * q.value.abs()) * k.value.abs() + q.value.abs() * k.error;
        }
        Near { value: value * scale, error: error * scale }
    };
    let scores: Vec<Near> = seen.iter().map(|(key, _)| score(key)).collect();
    let max = scores.iter().fold(f64::MIN, |max, score| max.max(score.value));
    let total: f64 = scores.iter().map(|score| (score.value - max).exp()).sum();
    let probabilities: Vec<f64> = scores.iter().map(|score| (score.value - max).exp() / total).collect();

    let mut mean = vec![Near::exact(0.0); query.len()];
    for (p, (_, values)) in probabilities.iter().zip(seen) {
        mean.iter_mut().zip(*values).for_each(|(mean, v)| mean.value += p * v.value);
    }
    for ((p, score), (_, values)) in probabilities.iter().zip(&scores).zip(seen) {
        // An error in a score moves weight to or from its value. Rounding a probability scales its term, or drops it
        // if it is below the smallest f16.
        let moved = p * score.error.exp_m1();
        let rounded = p * (2.0 * F16 + FAST_FUNCTION) + f16::MIN_POSITIVE_SUBNORMAL.to_f64() / total;
        for (mean, v) in mean.iter_mut().zip(*values) {
            mean.error += moved * (v.value - mean.value).abs() + rounded * v.value.abs() + p * v.error;
        }
    }
    mean.into_iter().map(Near::in_bf16).collect()
}
