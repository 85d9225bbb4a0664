//! How far a share of a few hundred tickets can be trusted.

use std::fmt;

use serde::{Serialize, Serializer};

/// A count out of a total. In JSON it is the fraction, or null of an empty total.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub count: usize,
    pub total: usize,
}

impl Share {
    pub fn fraction(self) -> Option<f64> {
        (self.total > 0).then(|| self.count as f64 / self.total as f64)
    }

    /// Wilson's 95% score interval, which stays honest near 0 and 1 and for small totals.
    pub fn interval(self) -> Option<[f64; 2]> {
        const Z: f64 = 1.959963984540054;
        let (p, n) = (self.fraction()?, self.total as f64);
        // The upper bound is the lower bound of the complement, mirrored.
        let lower = |p: f64| {
            let spread = Z * (p * (1.0 - p) / n + (Z / (2.0 * n)).powi(2)).sqrt();
            p * p / (p + Z * Z / (2.0 * n) + spread)
        };
        Some([lower(p), 1.0 - lower(1.0 - p)])
    }
}

impl FromIterator<bool> for Share {
    fn from_iter<I: IntoIterator<Item = bool>>(outcomes: I) -> Share {
        let add = |share: Share, hit| Share { count: share.count + usize::from(hit), total: share.total + 1 };
        outcomes.into_iter().fold(Share::default(), add)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.fraction() {
            Some(fraction) => write!(f, "{:.1}%", 100.0 * fraction),
            None => f.write_str("no labels"),
        }
    }
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.fraction().serialize(serializer)
    }
}

/// Nearest-rank percentiles of at least one value.
pub fn percentiles<const N: usize>(mut values: Vec<f64>, percents: [usize; N]) -> [f64; N] {
    values.sort_by(f64::total_cmp);
    percents.map(|percent| values[(values.len() * percent).div_ceil(100) - 1])
}

/// McNemar's exact two-sided test: the chance that a fair coin splits the disputed tickets at least this unevenly.
pub fn mcnemar(wins: usize, losses: usize) -> f64 {
    let tosses = (wins + losses) as f64;
    // ln(C(tosses, k) / 2^tosses), in logarithms because 2^-tosses underflows past a thousand tickets.
    let mut ln_chance = -tosses * std::f64::consts::LN_2;
    let mut tail = 0.0;
    for k in 0..=wins.min(losses) {
        tail += ln_chance.exp();
        ln_chance += ((tosses - k as f64) / (k as f64 + 1.0)).ln();
    }
    (2.0 * tail).min(1.0)
}
