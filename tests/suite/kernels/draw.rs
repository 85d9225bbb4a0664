//! Sampling, log-probabilities, and masks that come with their batch.

use anyhow::{Context, Result};
use trieage::backend::{Backend, Bitmask, Draw, Extent, Fault, MaskId, Outcome, Read};

use super::head::{FORMS, masks};
use super::reference::Matrix;
use super::rig::{Rig, chain, read, seeded};

tests![; on_every_backend!(
    draws_what_a_sorted_reference_draws,
    lists_the_likeliest_allowed_tokens,
    a_draw_keeps_faults_and_never_takes_a_token_of_no_weight,
    a_removed_mask_is_gone_and_its_place_is_used_again,
)];

const PLAIN: Draw = Draw { temperature: 1.0, top_k: 0, top_p: 1.0, random: 0, listed: None };

/// One pass over a head that gives exactly `scores`, with the reads in each of the [`FORMS`] by turns.
fn run<B: Backend>(backend: &B, scores: &[f32], reads: &[(&Bitmask, Option<Draw>)]) -> Result<Outcome> {
    let first_column = |value: f32| std::iter::once(value).chain([0.0; 63]);
    let head = Matrix::rounded(64, scores.iter().copied().flat_map(first_column)).on(backend)?;
    let mut rig = Rig::new(backend, reads.len(), scores.len())?;
    let inputs = Matrix::rounded(64, reads.iter().flat_map(|_| first_column(1.0)));
    let normed = rig.buffer(Extent::Reads, 64, &inputs.values)?;
    let mut batch = chain([0]);
    for ((place, &(mask, draw)), (scoring, with_scores)) in (0..).zip(reads).zip(FORMS.into_iter().cycle()) {
        batch.reads.push(Read { scoring, with_scores, ..read(0, MaskId::InBatch(place)) });
        batch.masks.push(mask.clone());
        batch.draws.push(draw);
    }
    rig.run(&batch, |batch| backend.pick(&normed, &head, batch))
}

/// Multiples of 1/16, which bf16 holds exactly, so that there are ties.
fn scores(vocabulary: usize) -> Vec<f32> {
    seeded(3, vocabulary, 64.0).into_iter().map(|score| score.round() / 16.0).collect()
}

/// The allowed ids with their probabilities, likeliest first.
fn softmax(scores: &[f32], mask: &Bitmask, temperature: f32) -> Vec<(u32, f64)> {
    let weight = |id: u32| (f64::from(scores[id as usize]) / f64::from(temperature)).exp();
    let total: f64 = mask.ids().map(weight).sum();
    let mut tokens: Vec<_> = mask.ids().map(|id| (id, weight(id) / total)).collect();
    tokens.sort_by(|one, other| other.1.total_cmp(&one.1));
    tokens
}

/// The shares of the kept probability at which `id`'s own begins and ends, if it is kept.
fn interval(scores: &[f32], mask: &Bitmask, draw: &Draw, id: u32) -> Option<[f64; 2]> {
    let mut tokens = softmax(scores, mask, draw.temperature);
    let sum = |tokens: &[(u32, f64)]| tokens.iter().map(|token| token.1).sum::<f64>();
    if let Some(&(_, least)) = tokens.get((draw.top_k as usize).wrapping_sub(1)) {
        tokens.retain(|token| token.1 >= least);
    }
    let mut needed = f64::from(draw.top_p) * sum(&tokens);
    if let Some(&(_, least)) = tokens.iter().find(|token| {
        needed -= token.1;
        needed <= 0.0
    }) {
        tokens.retain(|token| token.1 >= least);
    }
    let own = tokens.iter().find(|token| token.0 == id)?.1;
    let before: f64 = tokens.iter().filter(|token| token.0 < id).map(|token| token.1).sum();
    Some([before, before + own].map(|share| share / sum(&tokens)))
}

fn draws_what_a_sorted_reference_draws<B: Backend>(backend: &B) -> Result<()> {
    let settings = [(1.0, 0, 1.0), (0.3, 0, 1.0), (2.0, 3, 1.0), (0.7, 0, 0.6), (1.5, 40, 0.9)];
    for (vocabulary, count) in [(61, 35), (4133, 35), (151_936, 2)] {
        let (scores, masks, mut random) = (scores(vocabulary), masks(vocabulary), fastrand::Rng::with_seed(5));
        let draw = |&(temperature, top_k, top_p)| Draw { temperature, top_k, top_p, random: random.u32(..), ..PLAIN };
        let reads: Vec<_> = masks.iter().cycle().zip(settings.iter().cycle().map(draw).map(Some)).take(count).collect();
        for (pick, (mask, draw)) in run(backend, &scores, &reads)?.picks.iter().zip(&reads) {
            let (id, draw) = (pick.id?, draw.context("every read draws")?);
            let [start, end] = interval(&scores, mask, &draw, id).with_context(|| format!("{draw:?} drew {id}"))?;
            // An exponential in f32 is off by a few parts in ten million.
            let share = f64::from(draw.random) / 2f64.powi(32);
            assert!(start - 1e-6 <= share && share <= end + 1e-6, "{draw:?} drew {id}, of {start}..{end}");
        }
    }
    Ok(())
}

fn lists_the_likeliest_allowed_tokens<B: Backend>(backend: &B) -> Result<()> {
    let (scores, masks) = (scores(4133), masks(4133));
    let asks = |temperature, listed| Some(Draw { temperature, random: 1 << 31, listed: Some(listed), ..PLAIN });
    let draws = [asks(0.0, 20), None, asks(0.5, 3), asks(2.0, 0), Some(PLAIN)];
    let reads: Vec<_> = masks.iter().cycle().zip(draws.into_iter().cycle()).take(15).collect();
    for (pick, (mask, draw)) in run(backend, &scores, &reads)?.picks.iter().zip(&reads) {
        let (id, want, listed) = (pick.id?, softmax(&scores, mask, 1.0), draw.and_then(|draw| draw.listed));
        if draw.is_none_or(|draw| draw.temperature == 0.0) {
            assert_eq!(id, want[0].0);
        }
        assert_eq!(pick.logprobs.is_some(), listed.is_some());
        let Some((got, listed)) = pick.logprobs.as_ref().zip(listed) else { continue };
        assert!(got.top.iter().map(|token| token.0).eq(want.iter().take(listed).map(|token| token.0)), "{got:?}");
        for &(id, logprob) in got.top.iter().chain(&[(id, got.chosen)]) {
            let probability = want.iter().find(|token| token.0 == id).context("a hidden id")?.1;
            assert!((f64::from(logprob) - probability.ln()).abs() < 1e-5, "{id}: {logprob} for {probability}");
        }
    }
    assert_eq!(run(backend, &scores, &[(&masks[1], Some(PLAIN))])?.host_bytes, 4, "only the id comes back");
    Ok(())
}

fn a_draw_keeps_faults_and_never_takes_a_token_of_no_weight<B: Backend>(backend: &B) -> Result<()> {
    let scores = [f32::NEG_INFINITY, -90.0, 1.0, 1.0, -90.0, f32::NEG_INFINITY, f32::NAN];
    let cases = [
        (0..6, 0, Ok(2)),
        (0..6, u32::MAX, Ok(3)),
        (0..7, 0, Err(Fault::NanOrPositiveInfinity)),
        (0..1, 0, Err(Fault::NoFiniteScore)),
        (0..0, 0, Err(Fault::EmptyMask)),
    ];
    for (ids, random, want) in cases {
        let mask = Bitmask::new(scores.len(), ids);
        let reads = [(&mask, Some(Draw { random, listed: Some(20), ..PLAIN })); FORMS.len()];
        for pick in run(backend, &scores, &reads)?.picks {
            assert_eq!((pick.id, pick.logprobs.is_some()), (want, want.is_ok()));
        }
    }
    Ok(())
}

fn a_removed_mask_is_gone_and_its_place_is_used_again<B: Backend>(backend: &B) -> Result<()> {
    let (mut rig, head) = (Rig::new(backend, 1, 100)?, Matrix::weights(1, 100, 64).on(backend)?);
    let normed = rig.buffer(Extent::Reads, 64, &Matrix::inputs(2, 1, 64).values)?;
    let mut batch = chain([0]);
    let id = backend.add_mask(&mut rig.staged, &Bitmask::new(100, [7]))?;
    batch.reads.push(read(0, id));
    backend.remove_mask(&mut rig.staged, id);
    assert!(rig.run(&batch, |batch| backend.pick(&normed, &head, batch)).is_err());
    assert_eq!(backend.add_mask(&mut rig.staged, &Bitmask::new(100, [9]))?, id);
    assert_eq!(rig.run(&batch, |batch| backend.pick(&normed, &head, batch))?.picks[0].id, Ok(9));
    Ok(())
}
