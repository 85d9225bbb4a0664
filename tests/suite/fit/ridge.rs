//! The solver's shortcuts, against fitting again from scratch in f64.

use anyhow::Result;
use faer::Mat;
use trieage::task::fitted::ridge::solve;

tests!(held_out_predictions_are_those_of_a_fit_without_the_group);

/// Solves `A x = b` by Gauss-Jordan elimination, for rows `[A | b]` with `A` positive definite.
fn eliminate(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    for pivot in 0..rows.len() {
        let unit: Vec<f64> = rows[pivot].iter().map(|value| value / rows[pivot][pivot]).collect();
        for row in &mut rows {
            let factor = row[pivot];
            row.iter_mut().zip(&unit).for_each(|(value, unit)| *value -= factor * unit);
        }
        rows[pivot] = unit;
    }
    rows.iter().map(|row| row[rows.len()]).collect()
}

fn held_out_predictions_are_those_of_a_fit_without_the_group() -> Result<()> {
    const ROWS: usize = 90;
    const LAMBDA: f32 = 0.1;
    let mut random = fastrand::Rng::with_seed(1);
    let raw = Mat::from_fn(24, ROWS, |_, _| random.f32() - 0.5);
    let points = Mat::from_fn(24, ROWS, |at, row| raw[(at, row)] / raw.col(row).norm_l2());
    let targets = Mat::from_fn(ROWS, 2, |_, _| random.f32() - 0.5);
    let kernel = |a, b| ((0..24).map(|at| f64::from(points[(at, a)] * points[(at, b)])).sum::<f64>() - 1.0).exp();
    let weights = |rows: &[usize]| {
        let entry = |a, b| kernel(a, b) + if a == b { f64::from(LAMBDA) } else { 0.0 };
        let equation = |&a: &usize| rows.iter().map(|&b| entry(a, b)).chain([f64::from(targets[(a, 1)])]).collect();
        eliminate(rows.iter().map(equation).collect())
    };

    // The system's condition number is a few hundred, and the weights are a few units.
    let is_near = |got: f32, want: f64| (f64::from(got) - want).abs() < 1e-4;
    let groups = [1, 5, 0, 2, 1, 11];
    let ridge = solve(points.as_ref(), targets.as_ref(), &groups, LAMBDA)?;
    let all: Vec<usize> = (0..ROWS).collect();
    assert!(weights(&all).iter().enumerate().all(|(row, &want)| is_near(ridge.weights[(row, 1)], want)));

    let first_held = ROWS - groups.iter().sum::<usize>();
    let mut start = first_held;
    for size in groups {
        let others: Vec<usize> = (0..start).chain(start + size..ROWS).collect();
        let weights = weights(&others);
        for row in start..start + size {
            let want = others.iter().zip(&weights).map(|(&other, weight)| kernel(row, other) * weight).sum();
            assert!(is_near(ridge.held_out[(row - first_held, 1)], want), "row {row}");
        }
        start += size;
    }
    Ok(())
}
