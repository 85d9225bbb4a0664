//! What does the mask cost? One step, timed four ways on the same weights and context.

mod bench;
mod charts;
mod kernels;
mod steps;
mod subject;
mod sweep;
mod times;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

pub use bench::{Progress, Variant};
pub use charts::CHARTS;
pub use kernels::{Kernel, KernelCost, ProductRate};
pub use steps::Cost;
pub use subject::Subject;
pub use sweep::SweepPoint;
pub use times::Times;

use crate::backend::{Description, Device};
use bench::Bench;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Timed rounds of the step and of its head. The default suits the device.
    pub repeats: Option<usize>,
    pub context: Option<usize>,
}

/// On a device that keeps no time, every time and rate is `None` and `products` is empty.
#[derive(Serialize)]
pub struct Profile {
    pub version: &'static str,
    pub model: String,
    pub random_weights: bool,
    pub device: Description,
    /// The tokens that the step attends to, its own included.
    pub context_tokens: usize,
    pub allowed_tokens: usize,
    pub vocabulary: usize,
    pub repeats: usize,
    /// The fastest that the device was seen to read its memory.
    pub limit_gb_per_s: Option<f64>,
    /// The ratio of the two steps' median wall times.
    pub fused_over_unmasked: Option<f64>,
    pub step: BTreeMap<Variant, Cost>,
    /// The head alone, with a cold cache.
    pub head: BTreeMap<Variant, Cost>,
    pub kernels: Vec<KernelCost>,
    pub sweep: Vec<SweepPoint>,
    pub products: Vec<ProductRate>,
}

impl Profile {
    pub fn measure(device: Device, subject: &Subject, options: Options, tell: Progress) -> Result<Self> {
        let mut bench = Bench::new(device, subject, options, tell)?;
        let step = steps::whole(&mut bench)?;
        let head = steps::head_alone(&mut bench)?;
        let sweep = sweep::measure(&mut bench)?;
        let kernels = kernels::of_a_step(&mut bench)?;
        let products = kernels::products(&mut bench)?;
        let median = |variant| step[&variant].wall.p50_us;
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            model: subject.name.clone(),
            random_weights: subject.has_random_weights(),
            device: bench.engine.describe(),
            context_tokens: subject.context.len(),
            allowed_tokens: subject.fork.count(),
            vocabulary: subject.config.vocabulary,
            repeats: bench.repeats,
            limit_gb_per_s: bench.limit_gb_per_s,
            fused_over_unmasked: median(Variant::Fused).zip(median(Variant::Unmasked)).map(|(a, b)| a / b),
            step,
            head,
            kernels,
            sweep,
            products,
        })
    }
}
