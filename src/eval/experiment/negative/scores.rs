//! Scores that have no answer, put to a device's own masked argmax through a head made for the purpose.

use anyhow::Result;

use super::{Guard, NegativeCase};
use crate::backend::{Bitmask, Device, Fault, Scoring};
use crate::eval::masked_argmax;

/// A case counts only if both ways to score the head agree on it.
const SCORINGS: [Scoring; 2] = [Scoring::AllowedRows, Scoring::WholeHead];

/// In each control, the same score is on `hidden`, a token that `allowed` hides.
pub fn cases(device: &Device, allowed: &Bitmask, hidden: u32) -> Result<Vec<NegativeCase>> {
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
        let refused = picks(device, mask, [(winner, 1.0), (first, score)])? == [Err(fault); 2];
        let control_accepted = picks(device, allowed, [(winner, 1.0), (hidden, score)])? == [Ok(winner); 2];
        Ok(NegativeCase { name, guard: Guard::Device, refusal: refused.then(|| fault.to_string()), control_accepted })
    };
    cases.into_iter().map(case).collect()
}

/// The pick under each of [`SCORINGS`].
fn picks(device: &Device, mask: &Bitmask, scores: [(u32, f32); 2]) -> Result<Vec<Result<u32, Fault>>> {
    SCORINGS.into_iter().map(|scoring| masked_argmax(device, &scores, mask, scoring)).collect()
}
