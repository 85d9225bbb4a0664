//! Checks a device against the CPU. A mask keeps JSON valid whatever the numbers are, so only this finds a wrong kernel.

mod kernels;
mod models;

use std::fmt;

use anyhow::Result;

pub use kernels::check_kernels;
pub use models::{check_small_models, compare_with_cpu};

use crate::backend::cpu::Isa;
use crate::backend::{Device, DeviceChoice, DeviceKind};

/// How far a device's numbers are from the reference's.
#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    /// Relative to the size of the reference's numbers; NaN if any is NaN.
    pub error: f64,
    pub tolerance: f64,
}

impl Check {
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict = if self.passed() { "ok" } else { "FAILED" };
        write!(f, "{verdict:6}  {}: error {:.1e}, at most {:.1e} allowed", self.name, self.error, self.tolerance)
    }
}

fn open_cpu(isa: Isa) -> Result<Device> {
    DeviceChoice { kind: DeviceKind::Cpu, threads: None, isa: Some(isa) }.open()
}

/// The largest of `errors`, where a NaN is larger than anything.
fn worst(errors: impl IntoIterator<Item = f64>) -> f64 {
    errors.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

fn root_mean_square(values: impl ExactSizeIterator<Item = f32>) -> f64 {
    let count = values.len() as f64;
    (values.map(|value| f64::from(value).powi(2)).sum::<f64>() / count).sqrt()
}
