//! From examples' features to a head's numbers, and to what each held-out example says of them.

use anyhow::{Result, ensure};
use faer::{Mat, MatRef};
use half::f16;

use super::calibration::{Calibration, confidence, usual_length};
use super::examples::counts;
use super::groups::near_duplicates;
use super::ridge;
use crate::backend::LineShape;
use crate::constraint::Field;
use crate::engine::decode::softmax;
use crate::task::Label;

/// Enough to tell accuracy to about a point. Holding rows out takes time as the cube of their number.
const MOST_HELD_OUT: usize = 2000;

/// Tried in turn while the held-out loss falls. Clean labels want the first, and noisy ones more.
const LAMBDAS: [f32; 4] = [0.02, 0.1, 0.5, 2.5];

/// One example.
pub struct Point<'a> {
    /// `[blocks, hidden]`
    pub features: Vec<f32>,
    pub label: &'a Label,
    pub text: &'a str,
}

pub struct Solution {
    pub standard: Standard,
    pub fields: Vec<FieldSolution>,
    pub usual_length: f64,
    pub held_out: Vec<HeldOut>,
    /// Tickets that have a near-duplicate.
    pub near_duplicates: usize,
}

pub struct FieldSolution {
    /// `[examples, field width]`, each of unit length.
    pub examples: Vec<f16>,
    /// `[examples, values]`
    pub weights: Mat<f32>,
    pub calibration: Calibration,
    /// For each value, whether the head gives it to any of its own examples.
    pub reachable: Vec<bool>,
}

/// A ticket as a fit without it and its near-duplicates answers it.
pub struct HeldOut {
    /// Its place among the examples.
    pub example: usize,
    /// `None` where its label is blank.
    pub guesses: Vec<Option<Guess>>,
    pub confidence: f64,
}

#[derive(Clone, Copy)]
pub struct Guess {
    pub label: usize,
    pub value: usize,
    /// Of `value`.
    pub probability: f64,
}

impl HeldOut {
    pub fn is_exact(&self) -> bool {
        self.guesses.iter().flatten().all(|guess| guess.value == guess.label)
    }
}

/// `standardised = (feature - mean) × scale`
pub struct Standard {
    pub means: Vec<f32>,
    pub scales: Vec<f32>,
}

impl Standard {
    fn of(tickets: &[Point], hidden: usize) -> Self {
        let mean_of = |term: &dyn Fn(usize, f32) -> f32| -> Vec<f32> {
            let mut sums = vec![0.0; tickets[0].features.len()];
            for (column, &feature) in tickets.iter().flat_map(|ticket| ticket.features.iter().enumerate()) {
                sums[column] += f64::from(term(column, feature));
            }
            sums.iter().map(|sum| (sum / tickets.len() as f64) as f32).collect()
        };
        let means = mean_of(&|_, feature| feature);
        let variances = mean_of(&|column, feature| (feature - means[column]).powi(2));
        // A feature that hardly varies must not have its rounding errors blown up.
        let scales = variances.chunks(hidden).flat_map(|block| {
            let floor = 0.01 * block.iter().sum::<f32>() / hidden as f32 + 1e-12;
            block.iter().map(move |variance| (variance + floor).sqrt().recip())
        });
        Self { scales: scales.collect(), means }
    }

    /// Some columns of a point, standardised and cut to unit length, and the length that they had.
    fn direction(&self, point: &Point, columns: impl Iterator<Item = usize>) -> (Vec<f32>, f32) {
        let values: Vec<f32> = columns.map(|at| (point.features[at] - self.means[at]) * self.scales[at]).collect();
        let length = (values.iter().map(|value| value * value).sum::<f32>() + f32::MIN_POSITIVE).sqrt();
        (values.iter().map(|value| value / length).collect(), length)
    }
}

/// `tickets` come in random order. `names` are fitted on too, but never held out.
pub fn solve(tickets: &[Point], names: &[Point], fields: &[Field], shape: &LineShape) -> Result<Solution> {
    let standard = Standard::of(tickets, shape.hidden);
    let texts: Vec<&str> = tickets.iter().map(|ticket| ticket.text).collect();
    let directions: Vec<f32> =
        tickets.iter().flat_map(|ticket| standard.direction(ticket, 0..shape.hidden).0).collect();
    let groups = near_duplicates(&texts, MatRef::from_column_major_slice(&directions, shape.hidden, texts.len()));
    ensure!(groups.len() > 1, "all {} tickets are near-duplicates of one; add tickets that differ", texts.len());
    let near_duplicates = groups.iter().map(Vec::len).filter(|&size| size > 1).sum();

    let mut room = MOST_HELD_OUT;
    let (held, kept): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| room.checked_sub(group.len()).map(|left| room = left).is_some());
    let points: Vec<&Point> = names.iter().chain(kept.iter().chain(&held).flatten().map(|&at| &tickets[at])).collect();

    let (mut solutions, mut guesses) = (Vec::new(), vec![Vec::new(); MOST_HELD_OUT - room]);
    for (field, Field { values, .. }) in fields.iter().enumerate() {
        let is_labelled = |at: &&usize| tickets[**at].label[field].is_some();
        let rows: Vec<&Point> = points.iter().copied().filter(|point| point.label[field].is_some()).collect();
        let problem = Problem {
            directions: rows.iter().flat_map(|row| standard.direction(row, shape.columns_of(field)).0).collect(),
            labels: rows.iter().filter_map(|row| row.label[field]).collect(),
            groups: held.iter().map(|group| group.iter().filter(is_labelled).count()).collect(),
            counts: counts(rows.iter().map(|row| row.label), field, values.len()),
        };
        let (solution, field_guesses) = problem.solve()?;
        let mut field_guesses = field_guesses.into_iter();
        for (guesses, at) in guesses.iter_mut().zip(held.iter().flatten()) {
            guesses.push(is_labelled(&at).then(|| field_guesses.next()).flatten());
        }
        solutions.push(solution);
    }

    let length_of = |ticket| {
        let lengths = (0..fields.len()).map(|field| f64::from(standard.direction(ticket, shape.columns_of(field)).1));
        lengths.sum::<f64>() / fields.len() as f64
    };
    let lengths: Vec<f64> = tickets.iter().map(length_of).collect();
    let usual_length = usual_length(&lengths);
    let held_out = held.iter().flatten().zip(guesses).map(|(&example, guesses)| {
        let probabilities = guesses.iter().flatten().map(|guess| guess.probability);
        HeldOut { example, confidence: confidence(probabilities, lengths[example], usual_length), guesses }
    });
    Ok(Solution { held_out: held_out.collect(), standard, fields: solutions, usual_length, near_duplicates })
}

/// One field's rows. The last are held out, in groups of the sizes in `groups`.
struct Problem {
    directions: Vec<f32>,
    labels: Vec<usize>,
    groups: Vec<usize>,
    counts: Vec<usize>,
}

impl Problem {
    fn solve(&self) -> Result<(FieldSolution, Vec<Guess>)> {
        let (rows, values) = (self.labels.len(), self.counts.len());
        let first_held = rows - self.groups.iter().sum::<usize>();
        let points = MatRef::from_column_major_slice(&self.directions, self.directions.len() / rows, rows);
        let targets =
            Mat::from_fn(rows, values, |row, value| f32::from(self.labels[row] == value) - 1.0 / values as f32);
        let attempt = |first: usize, lambda| -> Result<_> {
            let ridge = ridge::solve(points.get(.., first..), targets.get(first.., ..), &self.groups, lambda)?;
            Ok((Calibration::fit(ridge.held_out.as_ref(), &self.labels[first_held..], &self.counts), ridge))
        };

        // λ is chosen among the held-out rows alone, so that the large system is solved once.
        let (mut lambda, mut lowest) = (LAMBDAS[0], f64::INFINITY);
        for candidate in LAMBDAS {
            match attempt(first_held, candidate)?.0.loss {
                loss if loss < lowest => (lambda, lowest) = (candidate, loss),
                _ => break,
            }
        }
        let (calibration, ridge) = attempt(0, lambda)?;

        let guess = |(row, &label): (usize, &usize)| {
            let (value, probability) = most_probable(&calibration.logits(ridge.held_out.row(row).iter().copied()));
            Guess { label, value, probability }
        };
        let guesses = self.labels[first_held..].iter().enumerate().map(guess).collect();
        let mut reachable = vec![false; values];
        for (row, &label) in self.labels.iter().enumerate() {
            // A row's own scores are K α without the λ on the diagonal.
            let scores = (0..values).map(|value| targets[(row, value)] - lambda * ridge.weights[(row, value)]);
            reachable[label] = reachable[label] || most_probable(&calibration.logits(scores)).0 == label;
        }
        let examples = self.directions.iter().copied().map(f16::from_f32).collect();
        Ok((FieldSolution { examples, weights: ridge.weights, calibration, reachable }, guesses))
    }
}

/// The first of the highest, with its probability.
pub fn most_probable(logits: &[f32]) -> (usize, f64) {
    let best = (0..logits.len()).fold(0, |best, next| if logits[next] > logits[best] { next } else { best });
    (best, softmax(logits)[best])
}
