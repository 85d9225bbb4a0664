//! The four variants, for one sequence at the subject's fork.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::bench::{Bench, Case, Sample};
use super::kernels::Kernel;
use super::{Times, Variant};
use crate::backend::Launch;
use crate::engine::Program;

/// Of the largest logit. The variants multiply the same numbers, and on CUDA they add them in different orders.
const ROUNDING: f32 = 1e-4;

#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    /// By the host's clock, until it knows the token.
    #[serde(flatten)]
    pub wall: Times,
    /// By the device's clock: its kernels, without the copies or the host's work.
    pub device: Times,
    /// Sent from the device to the host.
    pub host_bytes: usize,
    /// Of the head's weights, those that a sequence needs.
    pub head_bytes: usize,
    pub token: u32,
}

impl Cost {
    pub(super) fn of(bench: &Bench, case: &Case, samples: &[Sample]) -> Self {
        Self {
            wall: samples.iter().filter_map(|sample| sample.wall).collect(),
            device: samples.iter().filter_map(|sample| sample.device).collect(),
            host_bytes: samples[0].host_bytes,
            head_bytes: Kernel::head(case.variant).bytes(bench.subject, case.mask.count()),
            token: samples[0].token,
        }
    }
}

pub(super) fn whole(bench: &mut Bench) -> Result<BTreeMap<Variant, Cost>> {
    each_variant(bench, "timing the step", |bench, case| bench.sample(case, Program::Read))
}

/// Follows [`whole`], which leaves the head's input.
pub(super) fn head_alone(bench: &mut Bench) -> Result<BTreeMap<Variant, Cost>> {
    each_variant(bench, "timing the head alone", Bench::sample_cold_head)
}

fn each_variant<'a>(
    bench: &mut Bench<'a>,
    stage: &'static str,
    measure: impl FnMut(&mut Bench<'a>, &Case) -> Result<Sample>,
) -> Result<BTreeMap<Variant, Cost>> {
    let fork = &bench.subject.fork;
    let cases = Variant::ALL.into_iter().map(|variant| bench.case(variant, fork, 1)).collect::<Result<Vec<_>>>()?;
    let samples = bench.interleave(stage, &cases, bench.repeats, measure)?;
    check_agreement(bench, &cases, &samples)?;
    Ok(cases.iter().zip(&samples).map(|(case, samples)| (case.variant, Cost::of(bench, case, samples))).collect())
}

/// The fused kernel must give the whole head's scores, and every masked sample must have picked the best allowed token,
/// each within rounding.
fn check_agreement(bench: &mut Bench, cases: &[Case], samples: &[Vec<Sample>]) -> Result<()> {
    let fork = &bench.subject.fork;
    let mut scores_of = |variant| -> Result<Vec<f32>> {
        let mut batch = bench.case(variant, fork, 1)?.batch;
        batch.reads[0].with_scores = true;
        Ok(bench.engine.runner().run(&batch, Program::HeadAlone, Launch::Direct)?.picks.remove(0).scores)
    };
    let (logits, fused) = (scores_of(Variant::HostMasked)?, scores_of(Variant::Fused)?);
    let best = fork.ids().max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize]));
    let best = best.expect("a fork allows several tokens");
    let slack = ROUNDING * logits.iter().map(|logit| logit.abs()).fold(0.0, f32::max);

    for (token, score) in fork.ids().zip(fused) {
        let logit = logits[token as usize];
        ensure!(
            (score - logit).abs() <= slack,
            "the fused step scored token {token} as {score}, but the whole head as {logit}, so a kernel is wrong; \
             run `trieage doctor`"
        );
    }
    for (case, samples) in cases.iter().zip(samples).filter(|(case, _)| case.variant != Variant::Unmasked) {
        for &Sample { token, .. } in samples {
            ensure!(
                fork.allows(token) && logits[best as usize] - logits[token as usize] <= slack,
                "the {} step picked token {token}, but the best allowed logit is token {best}'s, so a kernel is wrong; \
                 run `trieage doctor`",
                case.variant.name()
            );
        }
    }
    Ok(())
}
