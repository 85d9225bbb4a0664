//! The masked argmax.

use anyhow::Result;
use trieage::backend::{Backend, Bitmask, Extent, Fault, Outcome, Read, Scoring};

use super::reference::{Matrix, assert_near};
use super::rig::{Rig, chain, read};

tests![; on_every_backend!(
    picks_the_best_allowed_id_in_a_ragged_vocabulary,
    picks_the_best_allowed_id_in_a_real_vocabulary,
    follows_the_rules_for_ties_and_faults,
    returns_nothing_for_no_reads,
)];

pub const FORMS: [(Scoring, bool); 4] = [
    (Scoring::AllowedRows, false),
    (Scoring::WholeHead, true),
    (Scoring::WholeHead, false),
    (Scoring::AllowedRows, true),
];

/// One pass, in which read `i` scores row `i` of `normed` under a mask, in one of the [`FORMS`].
pub fn pick<B: Backend>(
    backend: &B,
    head: &Matrix,
    normed: &Matrix,
    reads: &[(&Bitmask, (Scoring, bool))],
) -> Result<Outcome> {
    let mut rig = Rig::new(backend, reads.len().max(1), head.rows())?;
    let mut batch = chain([0]);
    for &(mask, (scoring, with_scores)) in reads {
        batch.reads.push(Read { scoring, with_scores, ..read(0, backend.add_mask(&mut rig.staged, mask)?) });
    }
    let (weight, normed) = (head.on(backend)?, rig.buffer(Extent::Reads, head.columns, &normed.values)?);
    let outcome = rig.run(&batch, |batch| backend.pick(&normed, &weight, batch))?;
    assert_eq!(outcome.picks.len(), reads.len());
    Ok(outcome)
}

/// From one id to all of them, with the first and last ids and both sides of a word's edge.
pub fn masks(vocabulary: usize) -> Vec<Bitmask> {
    let (mut random, end) = (fastrand::Rng::with_seed(1), vocabulary as u32);
    let mut one_in = |odds: u32| (0..end).filter(|_| random.u32(..odds) == 0).chain([7]).collect();
    let sets: [Vec<u32>; 7] = [
        vec![0, 31, 32, end - 1],
        (0..end).collect(),
        one_in(300),
        vec![end - 1],
        one_in(2),
        (5..60).collect(),
        one_in(20),
    ];
    sets.map(|ids| Bitmask::new(vocabulary, ids)).into()
}

pub fn check_picks<B: Backend>(backend: &B, vocabulary: usize, width: usize, count: usize) -> Result<()> {
    let (head, normed, masks) =
        (Matrix::weights(1, vocabulary, width), Matrix::inputs(2, count, width), masks(vocabulary));
    let reads: Vec<_> = masks.iter().cycle().zip(FORMS.into_iter().cycle()).take(count).collect();
    let outcome = pick(backend, &head, &normed, &reads)?;

    let all_scores = head.times(&normed);
    for (index, (pick, scores)) in outcome.picks.iter().zip(all_scores.chunks(vocabulary)).enumerate() {
        let (case, (mask, (_, with_scores))) = (format!("read {index} of {count} over {vocabulary}"), reads[index]);
        let allowed: Vec<_> = mask.ids().map(|id| scores[id as usize]).collect();
        let (id, picked) = (pick.id?, scores[pick.id? as usize]);
        let beaten = allowed.iter().any(|other| other.value - other.error > picked.value + picked.error);
        assert!(mask.allows(id) && !beaten, "{case}: {id} is not the best allowed id");
        assert_near(&pick.scores, if with_scores { &allowed } else { &[] }, &case);
    }
    if reads.iter().all(|(_, (_, with_scores))| !with_scores) {
        assert_eq!(outcome.host_bytes, 4 * count);
    }
    assert!(outcome.host_bytes >= outcome.picks.iter().map(|pick| 4 + 4 * pick.scores.len()).sum());
    Ok(())
}

fn picks_the_best_allowed_id_in_a_ragged_vocabulary<B: Backend>(backend: &B) -> Result<()> {
    for (vocabulary, width, reads) in [(61, 64, 28), (1000, 192, 1), (1031, 896, 5), (4133, 320, 33), (777, 64, 300)] {
        check_picks(backend, vocabulary, width, reads)?;
    }
    Ok(())
}

fn picks_the_best_allowed_id_in_a_real_vocabulary<B: Backend>(backend: &B) -> Result<()> {
    check_picks(backend, 49152, 192, 9)?;
    check_picks(backend, 151_936, 64, 7)
}

fn follows_the_rules_for_ties_and_faults<B: Backend>(backend: &B) -> Result<()> {
    const VOCABULARY: u32 = 9001;
    let (nan, infinite, minus_infinite, tied, zero) = (40, 4100, [3, 8999], [70, 71, 200, 4097, 9000], [90, 91]);
    // The input is 1, 0, 0, …, so an id's score is its first weight.
    let score = |id: u32| match id {
        _ if id == nan => f32::NAN,
        _ if id == infinite => f32::INFINITY,
        _ if minus_infinite.contains(&id) => f32::NEG_INFINITY,
        _ if tied.contains(&id) => 2.0,
        _ if zero.contains(&id) => [-0.0, 0.0][id as usize % 2],
        _ => -1.0 - (id % 5) as f32,
    };
    let first_column = |value: f32| std::iter::once(value).chain([0.0; 63]);
    let head = Matrix::rounded(64, (0..VOCABULARY).map(score).flat_map(first_column));

    let all_but = |hidden: &[u32]| (0..VOCABULARY).filter(|id| !hidden.contains(id)).collect();
    let cases: [(&str, Vec<u32>, Result<u32, Fault>); 14] = [
        ("a tie of neighbours", vec![5, 70, 71], Ok(70)),
        ("a tie far apart", vec![9000, 4097, 200], Ok(200)),
        ("a tie of zeros", vec![90, 91, 92], Ok(90)),
        ("only negative scores", vec![11, 12, 15, 5000], Ok(15)),
        ("an empty mask", vec![], Err(Fault::EmptyMask)),
        ("a NaN alone", vec![nan], Err(Fault::NanOrPositiveInfinity)),
        ("a NaN after the best", vec![5, nan], Err(Fault::NanOrPositiveInfinity)),
        ("a NaN among all", all_but(&[infinite]), Err(Fault::NanOrPositiveInfinity)),
        ("a NaN beside -inf", vec![3, nan], Err(Fault::NanOrPositiveInfinity)),
        ("+inf", vec![70, infinite], Err(Fault::NanOrPositiveInfinity)),
        ("only -inf", minus_infinite.into(), Err(Fault::NoFiniteScore)),
        ("-inf beside a finite score", vec![3, 14, 8999], Ok(14)),
        ("neighbours of NaN and +inf", vec![39, 41, 4099, 4101], Ok(41)),
        ("NaN and +inf masked out", all_but(&[nan, infinite]), Ok(70)),
    ];
    let masks = cases.each_ref().map(|(_, ids, _)| Bitmask::new(VOCABULARY as usize, ids.iter().copied()));
    let reads: Vec<_> = masks.iter().flat_map(|mask| FORMS.map(|form| (mask, form))).collect();
    let normed = Matrix::rounded(64, reads.iter().flat_map(|_| first_column(1.0)));
    for (picks, (case, _, want)) in pick(backend, &head, &normed, &reads)?.picks.chunks(FORMS.len()).zip(cases) {
        assert_eq!(picks.iter().map(|pick| pick.id).collect::<Vec<_>>(), [want; FORMS.len()], "{case}");
    }
    Ok(())
}

fn returns_nothing_for_no_reads<B: Backend>(backend: &B) -> Result<()> {
    let outcome = pick(backend, &Matrix::weights(1, 100, 64), &Matrix::inputs(2, 0, 64), &[])?;
    assert_eq!(outcome.host_bytes, 0);
    Ok(())
}
