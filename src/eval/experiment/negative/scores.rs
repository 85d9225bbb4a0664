//! Scores that have no answer, put to a device's own masked argmax through a head made for the purpose.

use anyhow::Result;
use half::bf16;

use super::{Guard, NegativeCase};
use crate::backend::{
    Backend, Batch, Bitmask, Extent, Fault, Launch, Limits, Read, Row, Scoring, Span, Tensor, WIDTH_MULTIPLE,
};

/// A case counts only if both ways to score the head agree on it.
const SCORINGS: [Scoring; 2] = [Scoring::AllowedRows, Scoring::WholeHead];

/// In each control, the same score is on `hidden`, a token that `allowed` hides.
pub fn cases(backend: &impl Backend, allowed: &Bitmask, hidden: u32) -> Result<Vec<NegativeCase>> {
    // The winner has the highest id, so that it cannot win by the rule for ties.
    let ids: Vec<u32> = allowed.ids().collect();
    let (first, winner) = (ids[0], ids[ids.len() - 1]);
    let empty = Bitmask::new(allowed.width(), []);
    let cases = [
        ("an empty allowed set", &empty, 2.0, Fault::EmptyMask),
        ("a NaN score", allowed, f32::NAN, Fault::NanOrPositiveInfinity),
        ("a +inf score", allowed, f32::INFINITY, Fault::NanOrPositiveInfinity),
    ];
    let case = |(name, mask, score, fault): (_, _, _, Fault)| {
        let refused = picks(backend, mask, [(winner, 1.0), (first, score)])? == [Err(fault); 2];
        let control_accepted = picks(backend, allowed, [(winner, 1.0), (hidden, score)])? == [Ok(winner); 2];
        Ok(NegativeCase { name, guard: Guard::Device, refusal: refused.then(|| fault.to_string()), control_accepted })
    };
    cases.into_iter().map(case).collect()
}

/// The pick under each of [`SCORINGS`], when the listed tokens have these scores and all others have 0.
fn picks(backend: &impl Backend, mask: &Bitmask, scores: [(u32, f32); 2]) -> Result<Vec<Result<u32, Fault>>> {
    let (vocabulary, reads) = (mask.width(), SCORINGS.len());
    let mut head = vec![bf16::ZERO; vocabulary * WIDTH_MULTIPLE];
    for (token, score) in scores {
        head[token as usize * WIDTH_MULTIPLE] = bf16::from_f32(score);
    }
    let head = backend.weight(&Tensor::from_bf16(vocabulary, WIDTH_MULTIPLE, &head))?;

    let limits = Limits {
        rows: 1,
        spans: 1,
        listed_pages: 1,
        subtree_ends: 0,
        reads,
        whole_head_reads: 1,
        scores: 0,
        vocabulary,
    };
    let mut ones = backend.buffer(&limits, Extent::Reads, WIDTH_MULTIPLE)?;
    backend.upload(&mut ones, &vec![bf16::ONE; reads * WIDTH_MULTIPLE])?;
    let mut staged = backend.staged(&limits)?;
    let mask = backend.add_mask(&mut staged, mask)?;
    let batch = Batch {
        rows: vec![Row { token: 0, position: 0, slot: 0 }],
        spans: vec![Span { first_row: 0, rows: 1, first_entry: 0, first_page: 0, trunk: 1, first_subtree_end: 0 }],
        pages: vec![0],
        reads: SCORINGS.map(|scoring| Read { row: 0, mask, scoring, with_scores: false }).into(),
        ..Batch::default()
    };
    let outcome = backend.run(&mut staged, &batch, Launch::Direct, &mut |staged| backend.pick(&ones, &head, staged))?;
    Ok(outcome.picks.into_iter().map(|pick| pick.id).collect())
}
