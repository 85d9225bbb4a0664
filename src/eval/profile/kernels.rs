//! Where a step's time goes, against the bytes that the model's shape says each kernel must read.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use half::{bf16, f16};
use serde::Serialize;

use super::bench::{Bench, one_pass};
use super::{Subject, Times, Variant};
use crate::backend::{Batch, Launch, Op};
use crate::engine::{Program, Sequence, Step};
use crate::model::{Config, Slot};

/// The products are timed at these rows, and at the most that a pass holds.
const PRODUCT_ROWS: [usize; 4] = [1, 8, 40, 64];
const ROWS_A_SEQUENCE: usize = 32;

/// The back end's operations, told apart where one is used on matrices of two shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    Embed,
    RmsNorm,
    ProjectQkv,
    Attend,
    AddLinearOutput,
    Swiglu,
    AddLinearDown,
    GatherReads,
    PickWholeHead,
    PickAllowedRows,
}

impl Kernel {
    const ALL: [Self; 10] = [
        Self::Embed,
        Self::RmsNorm,
        Self::ProjectQkv,
        Self::Attend,
        Self::AddLinearOutput,
        Self::Swiglu,
        Self::AddLinearDown,
        Self::GatherReads,
        Self::PickWholeHead,
        Self::PickAllowedRows,
    ];

    pub(super) fn head(variant: Variant) -> Self {
        if variant == Variant::Fused { Self::PickAllowedRows } else { Self::PickWholeHead }
    }

    fn calls(self, config: &Config) -> usize {
        match self {
            Self::Embed | Self::PickWholeHead | Self::PickAllowedRows => 1,
            Self::GatherReads => 2,
            Self::RmsNorm => 2 * config.layers + 1,
            _ => config.layers,
        }
    }

    /// The `[outputs, inputs]` of a layer's product, with the matrices of one launch stacked.
    fn matrix(self, &Config { hidden, intermediate, heads, .. }: &Config) -> Option<[usize; 2]> {
        match self {
            Self::ProjectQkv => Some([heads.query_width() + 2 * heads.key_value_width(), hidden]),
            Self::AddLinearOutput => Some([hidden, heads.query_width()]),
            Self::Swiglu => Some([2 * intermediate, hidden]),
            Self::AddLinearDown => Some([hidden, intermediate]),
            _ => None,
        }
    }

    /// The modules whose matrices it reads.
    fn modules(self, config: &Config) -> &'static [&'static str] {
        match self {
            Self::ProjectQkv => &["q_proj", "k_proj", "v_proj"],
            Self::AddLinearOutput => &["o_proj"],
            Self::Swiglu => &["gate_proj", "up_proj"],
            Self::AddLinearDown => &["down_proj"],
            Self::PickWholeHead | Self::PickAllowedRows if !config.tied_head => &["lm_head"],
            Self::PickWholeHead | Self::PickAllowedRows | Self::Embed => &["embed_tokens"],
            Self::RmsNorm | Self::Attend | Self::GatherReads => &[],
        }
    }

    /// What all its calls read in one sequence's step. A product's one row of input is too small to count.
    pub(super) fn bytes(self, Subject { config, weights, context, .. }: &Subject, allowed: usize) -> usize {
        let is_read =
            |slot: &&Slot| self.modules(config).iter().any(|name| slot.name.ends_with(&format!("{name}.weight")));
        let matrices: usize = config.slots().iter().filter(is_read).map(|slot| slot.bytes(weights.as_ref())).sum();
        let (calls, stream) = (self.calls(config), config.hidden * size_of::<f32>());
        match self {
            Self::Embed => matrices / config.vocabulary,
            Self::RmsNorm => calls * 2 * stream,
            Self::Attend => calls * context.len() * 2 * config.heads.key_value_width() * size_of::<f16>(),
            Self::GatherReads => stream + config.heads.query_width() * size_of::<bf16>(),
            Self::PickAllowedRows => allowed * (matrices / config.vocabulary),
            _ => matrices,
        }
    }
}

/// All of a kernel's calls in one step.
#[derive(Clone, Debug, Serialize)]
pub struct KernelCost {
    pub kernel: Kernel,
    pub calls: usize,
    pub bytes: usize,
    pub p50_us: Option<f64>,
    pub gb_per_s: Option<f64>,
    pub share_of_limit: Option<f64>,
}

/// One call of a product, with the work that its kernel fuses onto it.
#[derive(Clone, Debug, Serialize)]
pub struct ProductRate {
    pub kernel: Kernel,
    pub rows: usize,
    pub outputs: usize,
    pub inputs: usize,
    pub p50_us: f64,
    pub tflop_per_s: f64,
}

/// The time of each call of each kernel in one pass.
type Laps = BTreeMap<Kernel, Vec<Duration>>;

fn time_each(bench: &mut Bench, batch: &Batch, program: Program, head: Kernel) -> Result<Laps> {
    let (mut laps, mut previous) = (Laps::new(), None);
    for (op, time) in bench.engine.runner().run(batch, program, Launch::TimeEachOp)?.op_times {
        let kernel = match op {
            // These batches copy no page and have no fitted head.
            Op::CopyPages | Op::Tap | Op::Standardise | Op::Compare => continue,
            Op::Embed => Kernel::Embed,
            Op::RmsNorm => Kernel::RmsNorm,
            Op::ProjectQkv => Kernel::ProjectQkv,
            Op::Attend => Kernel::Attend,
            Op::AddLinear if previous == Some(Op::Swiglu) => Kernel::AddLinearDown,
            Op::AddLinear => Kernel::AddLinearOutput,
            Op::Swiglu => Kernel::Swiglu,
            Op::GatherReads => Kernel::GatherReads,
            Op::Pick => head,
        };
        laps.entry(kernel).or_default().push(time);
        previous = Some(op);
    }
    Ok(laps)
}

/// From unmasked and fused steps, which differ only in their last kernel.
pub(super) fn of_a_step(bench: &mut Bench) -> Result<Vec<KernelCost>> {
    let subject = bench.subject;
    let cases = [bench.case(Variant::Unmasked, &subject.fork, 1)?, bench.case(Variant::Fused, &subject.fork, 1)?];
    let passes = bench.interleave("timing each kernel", &cases, bench.repeats.div_ceil(4), |bench, case| {
        time_each(bench, &case.batch, Program::Read, Kernel::head(case.variant))
    })?;
    let cost = |kernel: Kernel| {
        let totals = passes.iter().flatten().filter_map(|laps| Some(laps.get(&kernel)?.iter().sum()));
        let p50_us = totals.collect::<Times>().p50_us;
        let bytes = kernel.bytes(subject, subject.fork.count());
        let gb_per_s = p50_us.map(|us| bytes as f64 / us / 1e3);
        let share_of_limit = gb_per_s.zip(bench.limit_gb_per_s).map(|(rate, limit)| rate / limit);
        KernelCost { kernel, calls: kernel.calls(&subject.config), bytes, p50_us, gb_per_s, share_of_limit }
    };
    Ok(Kernel::ALL.map(cost).into())
}

/// The layers' products as a pass's rows grow, from bound by bandwidth to bound by arithmetic.
pub(super) fn products(bench: &mut Bench) -> Result<Vec<ProductRate>> {
    if !bench.keeps_time {
        return Ok(Vec::new());
    }
    let subject = bench.subject;
    let row_counts = [&PRODUCT_ROWS[..], &[bench.engine.capacity().limits.rows]].concat();
    let passes = bench.interleave("timing the matrix products", &row_counts, bench.few_repeats(), |bench, &rows| {
        let tokens: Vec<u32> = subject.context.iter().copied().cycle().take(rows).collect();
        let steps = tokens.chunks(ROWS_A_SEQUENCE).map(Step::chain).collect();
        let (batch, _pages) = one_pass(&bench.engine, &Sequence::default(), steps)?;
        time_each(bench, &batch, Program::Extend, Kernel::PickWholeHead)
    })?;
    let rate = |kernel: Kernel, rows: usize, passes: &[Laps]| {
        let [outputs, inputs] = kernel.matrix(&subject.config)?;
        let p50_us = passes.iter().filter_map(|laps| laps.get(&kernel)).flatten().copied().collect::<Times>().p50_us?;
        let tflop_per_s = (2 * rows * outputs * inputs) as f64 / p50_us / 1e6;
        Some(ProductRate { kernel, rows, outputs, inputs, p50_us, tflop_per_s })
    };
    let at_each_count = row_counts.iter().zip(&passes);
    Ok(at_each_count
        .flat_map(|(&rows, passes)| Kernel::ALL.map(|kernel| rate(kernel, rows, passes)))
        .flatten()
        .collect())
}
