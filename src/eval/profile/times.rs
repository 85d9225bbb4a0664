//! The spread of repeated timings.

use std::time::Duration;

use serde::Serialize;

use crate::eval::statistics::percentiles;

/// Microseconds, or `None` where nothing was timed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Times {
    pub p50_us: Option<f64>,
    pub p90_us: Option<f64>,
    pub p99_us: Option<f64>,
}

impl FromIterator<Duration> for Times {
    fn from_iter<I: IntoIterator<Item = Duration>>(durations: I) -> Self {
        let microseconds: Vec<f64> = durations.into_iter().map(|time| time.as_nanos() as f64 / 1e3).collect();
        if microseconds.is_empty() {
            return Self::default();
        }
        let [p50_us, p90_us, p99_us] = percentiles(microseconds, [50, 90, 99]).map(Some);
        Self { p50_us, p90_us, p99_us }
    }
}
