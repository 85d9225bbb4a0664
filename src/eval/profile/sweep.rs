//! Where reading the allowed rows stops being cheaper than one product over the whole head.

use std::iter::successors;

use anyhow::Result;
use serde::Serialize;

use super::bench::Bench;
use super::subject::shuffled_ids;
use super::{Cost, Variant};
use crate::backend::Bitmask;
use crate::engine::Program;

const VARIANTS: [Variant; 2] = [Variant::DeviceMasked, Variant::Fused];

/// Each mask allows this many times the tokens of the one before.
const GROWTH: usize = 8;

/// The head alone with a cold cache, for `batch` sequences under one mask.
#[derive(Clone, Debug, Serialize)]
pub struct SweepPoint {
    pub variant: Variant,
    pub batch: usize,
    pub allowed_tokens: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

/// In order of allowed tokens, then batch size, then variant.
pub(super) fn measure(bench: &mut Bench) -> Result<Vec<SweepPoint>> {
    let vocabulary = bench.subject.config.vocabulary;
    let ids = shuffled_ids(vocabulary);
    let mut cases = Vec::new();
    for allowed in successors(Some(1), |&last| (last < vocabulary).then(|| vocabulary.min(GROWTH * last))) {
        let mask = Bitmask::new(vocabulary, ids[..allowed].iter().copied());
        for &batch in bench.batch_sizes {
            for variant in VARIANTS {
                cases.push(bench.case(variant, &mask, batch)?);
            }
        }
    }
    // A whole step of the largest batch leaves the head an input for every sequence.
    let largest = bench.case(Variant::Fused, &bench.subject.fork, bench.batch_sizes[bench.batch_sizes.len() - 1])?;
    bench.sample(&largest, Program::Read)?;

    let samples =
        bench.interleave("sweeping masks and batches", &cases, bench.few_repeats(), Bench::sample_cold_head)?;
    let points = cases.iter().zip(&samples).map(|(case, samples)| SweepPoint {
        variant: case.variant,
        batch: case.batch.reads.len(),
        allowed_tokens: case.mask.count(),
        cost: Cost::of(bench, case, samples),
    });
    Ok(points.collect())
}
