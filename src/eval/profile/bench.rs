//! Takes the same step again and again, in any of the four ways and for any number of sequences.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::{Options, Subject};
use crate::backend::{Batch, Bitmask, Device, Launch, Read, Scoring};
use crate::engine::{Engine, Pass, Program, Sequence, Step, Work};

/// A CPU's step takes some tens of milliseconds, and a card's about one.
const CPU_REPEATS: usize = 40;
const CUDA_REPEATS: usize = 500;

const BATCH_SIZES: [usize; 3] = [1, 8, 64];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variant {
    /// The whole head, and the argmax on the device.
    Unmasked,
    /// Every logit goes to the host, which masks them and takes the argmax.
    HostMasked,
    /// The whole head, then the mask and the argmax on the device.
    DeviceMasked,
    /// Only the allowed rows of the head.
    Fused,
}

impl Variant {
    pub const ALL: [Self; 4] = [Self::Unmasked, Self::HostMasked, Self::DeviceMasked, Self::Fused];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unmasked => "unmasked",
            Self::HostMasked => "host_masked",
            Self::DeviceMasked => "device_masked",
            Self::Fused => "fused",
        }
    }
}

impl Serialize for Variant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Told the stage, and how many of how many samples it has taken.
pub type Progress<'a> = &'a dyn Fn(&'static str, usize, usize);

/// One way to take the step, ready to run.
pub(super) struct Case {
    pub variant: Variant,
    pub mask: Bitmask,
    pub batch: Batch,
}

pub(super) struct Sample {
    /// The first sequence's.
    pub token: u32,
    pub host_bytes: usize,
    pub wall: Option<Duration>,
    pub device: Option<Duration>,
}

pub(super) struct Bench<'a> {
    pub engine: Engine,
    pub subject: &'a Subject,
    pub keeps_time: bool,
    pub repeats: usize,
    pub batch_sizes: &'static [usize],
    pub limit_gb_per_s: Option<f64>,
    /// The step's row for each sequence of the largest batch. Run again, a row writes the same slot of the cache.
    rows: Batch,
    /// Owns the pages that `rows` names.
    _sequences: Vec<Work>,
    tell: Progress<'a>,
}

impl<'a> Bench<'a> {
    pub fn new(device: Device, subject: &'a Subject, options: Options, tell: Progress<'a>) -> Result<Self> {
        tell("loading the weights and the context", 0, 1);
        let keeps_time = device.describe().keeps_time;
        let repeats = options.repeats.unwrap_or(if let Device::Cpu(_) = device { CPU_REPEATS } else { CUDA_REPEATS });
        // Counts are the same every time and grow in step with the batch, and an emulator is slow.
        let (repeats, batch_sizes) = if keeps_time { (repeats, &BATCH_SIZES[..]) } else { (1, &BATCH_SIZES[..2]) };

        let mut engine = subject.load(device, options.context)?;
        let (earlier, last) = subject.context.split_at(subject.context.len() - 1);
        let earlier = engine.prefill(earlier)?;
        let steps = vec![Step::chain(last); batch_sizes[batch_sizes.len() - 1]];
        let (mut rows, _sequences) = one_pass(&engine, &earlier, steps)?;
        // A fork copies a page in its first pass only, which is no part of a step.
        engine.runner().run(&rows, Program::Extend, Launch::Direct)?;
        rows.copies.clear();
        Ok(Self { engine, subject, keeps_time, repeats, batch_sizes, limit_gb_per_s: None, rows, _sequences, tell })
    }

    pub fn case(&mut self, variant: Variant, mask: &Bitmask, sequences: usize) -> Result<Case> {
        let (device_mask, scoring) = match variant {
            Variant::Unmasked => (self.engine.any_token(), Scoring::WholeHead),
            Variant::HostMasked => (self.engine.mask(&self.subject.every_id())?, Scoring::WholeHead),
            Variant::DeviceMasked => (self.engine.mask(mask)?, Scoring::WholeHead),
            Variant::Fused => (self.engine.mask(mask)?, Scoring::AllowedRows),
        };
        let read = |row| Read { row, mask: device_mask.id, scoring, with_scores: variant == Variant::HostMasked };
        let mut batch = self.rows.clone();
        batch.pages.truncate(batch.pages.len() / batch.spans.len() * sequences);
        batch.rows.truncate(sequences);
        batch.spans.truncate(sequences);
        batch.reads = (0..sequences as u32).map(read).collect();
        Ok(Case { variant, mask: mask.clone(), batch })
    }

    /// The wall time runs until the host knows the token.
    pub fn sample(&mut self, case: &Case, program: Program) -> Result<Sample> {
        let start = Instant::now();
        let mut outcome = self.engine.runner().run(&case.batch, program, program.replayed(true))?;
        if case.variant == Variant::HostMasked {
            for pick in &mut outcome.picks {
                pick.id = Ok(mask_and_argmax(&mut pick.scores, &case.mask));
            }
        }
        let wall = self.keeps_time.then(|| start.elapsed());
        Ok(Sample { token: outcome.picks[0].id?, host_bytes: outcome.host_bytes, wall, device: outcome.device_time })
    }

    /// The head on what the last whole step left for it, with none of its weights in a cache.
    pub fn sample_cold_head(&mut self, case: &Case) -> Result<Sample> {
        let gb_per_s = self.engine.runner().sweep_memory()?.map(|bytes_per_s| bytes_per_s / 1e9);
        self.limit_gb_per_s = self.limit_gb_per_s.into_iter().chain(gb_per_s).reduce(f64::max);
        self.sample(case, Program::HeadAlone)
    }

    /// Rounds for a figure of which only the median is reported.
    pub fn few_repeats(&self) -> usize {
        self.repeats.div_ceil(16)
    }

    /// Each case's samples. Every round takes all cases in a new order, so that drift in the clocks and what one case
    /// leaves behind fall on all alike. The first rounds warm up, and are dropped.
    pub fn interleave<C, S>(
        &mut self,
        stage: &'static str,
        cases: &[C],
        rounds: usize,
        mut measure: impl FnMut(&mut Self, &C) -> Result<S>,
    ) -> Result<Vec<Vec<S>>> {
        let warm_up = if self.keeps_time { rounds.div_ceil(10) } else { 0 };
        let mut samples: Vec<Vec<S>> = cases.iter().map(|_| Vec::new()).collect();
        let (mut order, mut random) = (Vec::from_iter(0..cases.len()), fastrand::Rng::with_seed(1));
        for round in 0..warm_up + rounds {
            random.shuffle(&mut order);
            for (place, &index) in order.iter().enumerate() {
                (self.tell)(stage, round * cases.len() + place, (warm_up + rounds) * cases.len());
                let sample = measure(self, &cases[index])?;
                samples[index].extend((round >= warm_up).then_some(sample));
            }
        }
        Ok(samples)
    }
}

/// Steps after `prefix` as one batch, with the owners of its pages.
pub(super) fn one_pass(engine: &Engine, prefix: &Sequence, steps: Vec<Step>) -> Result<(Batch, Vec<Work>)> {
    let mut sequences = steps.into_iter().map(|step| engine.begin(prefix, step)).collect::<Result<Vec<_>>>()?;
    let mut pass = Pass::new(engine.capacity().limits);
    for work in &mut sequences {
        pass.add(work).expect("a profile's batches are within every device's limits");
    }
    Ok((pass.batch().clone(), sequences))
}

/// As general engines do it: every forbidden logit becomes -inf, and then all are searched.
fn mask_and_argmax(logits: &mut [f32], mask: &Bitmask) -> u32 {
    for (logits, word) in logits.chunks_mut(32).zip(mask.words()) {
        for (bit, logit) in logits.iter_mut().enumerate() {
            *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
        }
    }
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter().position(|&logit| logit == highest).unwrap_or_default() as u32
}
