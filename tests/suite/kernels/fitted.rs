//! The operations of a fitted head.

use anyhow::Result;
use trieage::backend::{
    Batch, Bitmask, Extent, Fault, FittedOps, FittedWeights, Line, LineShape, Read, Span, Subject, Tap,
};

use super::reference::{Near, assert_near};
use super::rig::{Rig, chain, read, seeded};

tests![; on_every_backend!(
    taps_sum_unit_states_into_lines_across_passes,
    a_head_scores_as_its_equations_say,
)];

/// Wider than one sweep of a CUDA block, and not a multiple of it.
const WIDE: usize = 1088;

fn length(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt()
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

fn within(error: f64, values: &[f64]) -> Vec<Near> {
    values.iter().map(|&value| Near { value, error }).collect()
}

fn taps_sum_unit_states_into_lines_across_passes<B: FittedOps>(backend: &B) -> Result<()> {
    const ROWS: usize = 21;
    let shape = LineShape { levels: 2, fields: 2, hidden: WIDE };
    let mut rig = Rig::new(backend, ROWS, 64)?;
    // What an earlier ticket left in a line, even a NaN, must not reach the next.
    let mut want = vec![f64::NAN; 3 * shape.width()];
    let mut lines = rig.buffer(Extent::Spans, shape.width(), &vec![f32::NAN; want.len()])?;

    // Line 2 goes on in the second pass, line 0 starts afresh in both, and line 1 is never named.
    for (seed, spans) in [(1, [(2, 1, 0..19), (0, 1, 19..21)]), (2, [(0, 1, 0..9), (2, 0, 9..21)])] {
        let states = seeded(seed, ROWS * WIDE, 50.0);
        let x = rig.buffer(Extent::Rows, WIDE, &states)?;
        let mut batch = Batch { spans: vec![], ..chain(0..ROWS as u32) };
        let tap = |row: usize| Tap { block: row as u32 % 3, weight: 1.0 / (row + 1) as f32 };
        batch.taps = (0..ROWS).map(|row| if row % 5 == 4 { Tap::NONE } else { tap(row) }).collect();
        for (index, is_new, rows) in spans {
            let (first_row, count) = (rows.start as u32, rows.len() as u32);
            batch.spans.push(Span { first_row, rows: count, ..chain(0..count).spans[0] });
            batch.lines.push(Line { index, is_new });
            let level = &mut want[index as usize * shape.width() + shape.level_width()..][..shape.level_width()];
            if is_new == 1 {
                level.fill(0.0);
            }
            for row in rows.filter(|&row| batch.taps[row] != Tap::NONE) {
                let state = widened(&states[row * WIDE..][..WIDE]);
                let factor = f64::from(tap(row).weight) / length(&state);
                (0..WIDE).for_each(|at| level[row % 3 * WIDE + at] += factor * state[at]);
            }
        }
        rig.run(&batch, |staged| backend.tap(&mut lines, &x, 1, &shape, staged))?;
        // Sums stay under 0.1, and each has a few roundings of 1e-7 of that.
        assert_near(&backend.download(&lines, 3)?, &within(1e-7, &want), "lines");
    }
    Ok(())
}

fn a_head_scores_as_its_equations_say<B: FittedOps>(backend: &B) -> Result<()> {
    const COLUMNS: usize = 128;
    const HIDDEN: usize = 192;
    const WIDTH: usize = 3 * HIDDEN;
    let (shape, rows) = (LineShape { levels: 3, fields: 2, hidden: HIDDEN }, 75);
    let head = FittedWeights {
        shape,
        columns: COLUMNS,
        rows,
        scales: seeded(1, 3 * 4 * HIDDEN, 1.0),
        shifts: seeded(2, 4 * HIDDEN, 1.0),
        examples: seeded(3, 2 * (COLUMNS - 1) * WIDTH, 0.5),
        matrix: seeded(4, rows * COLUMNS, 1.0),
        bias: seeded(5, rows, 10.0),
    };
    let mut values = seeded(6, 3 * shape.width(), 1.0);
    values[shape.width()] = f32::NAN;

    let mut rig = Rig::new(backend, 8, 64)?;
    let allowed = [0..5, 5..75];
    let [first, second] = allowed.clone().map(|ids| backend.add_mask(&mut rig.staged, &Bitmask::new(rows, ids)));
    let masks = [first?, second?];
    let subjects = [(2, 1), (0, 0), (2, 0), (0, 1), (1, 0)].map(|(line, field)| Subject { line, field });
    let reads = subjects.map(|subject| Read { with_scores: true, ..read(0, masks[subject.field as usize]) });
    let batch = Batch { reads: reads.into(), subjects: subjects.into(), ..chain([0]) };
    let (on_device, lines) = (head.upload(backend)?, rig.buffer(Extent::Spans, shape.width(), &values)?);
    let mut features = rig.buffer(Extent::Reads, WIDTH, &[])?;
    let mut similarities = rig.buffer(Extent::Reads, COLUMNS, &[])?;
    let outcome = rig.run(&batch, |staged| {
        backend.standardise(&mut features, &lines, &on_device, staged)?;
        backend.compare(&mut similarities, &features, &on_device, staged)?;
        backend.pick_value(&similarities, &on_device, staged)
    })?;
    assert_eq!(outcome.picks[4].id, Err(Fault::NanOrPositiveInfinity));

    let dot = |one: &[f32], other: &[f64]| one.iter().zip(other).map(|(&a, b)| f64::from(a) * b).sum::<f64>();
    for (subject, pick) in subjects[..4].iter().zip(&outcome.picks) {
        let (line, field) = (&values[subject.line as usize * shape.width()..], subject.field as usize);
        let feature = |column: usize| {
            let terms = (0..3).map(|level| level * 4 * HIDDEN + column).map(|at| f64::from(head.scales[at] * line[at]));
            terms.sum::<f64>() - f64::from(head.shifts[column])
        };
        let blocks = [0, 1, 2 + field].into_iter();
        let features: Vec<f64> = blocks.flat_map(|block| block * HIDDEN..(block + 1) * HIDDEN).map(feature).collect();
        let examples = head.examples.chunks(WIDTH).skip(field * (COLUMNS - 1)).take(COLUMNS - 1);
        let similar = examples.map(|example| (dot(example, &features) / length(&features) - 1.0).exp());
        let inputs: Vec<f64> = similar.chain([length(&features)]).collect();
        let score = |id: u32| dot(&head.matrix[id as usize * COLUMNS..], &inputs) + f64::from(head.bias[id as usize]);

        // Scores reach 30, where an f32 is spaced by 2e-6, and they are sums of 128 terms.
        let want: Vec<f64> = allowed[field].clone().map(score).collect();
        assert_near(&pick.scores, &within(3e-5, &want), "scores");
        assert_eq!(pick.id.ok(), allowed[field].clone().max_by(|&one, &other| score(one).total_cmp(&score(other))));
    }
    Ok(())
}
