//! What to expect of a fitted head, from its held-out answers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::{Calibration, Share};
use crate::constraint::Field;
use crate::records::{PerField, Ticket};
use crate::task::fitted::{Examples, Fit, Guess, OnProgress};
use crate::task::{Classifier, Decode, Label, Options};

/// The held-out tickets that the unfitted model answers too. It is slower than the fit itself.
const MOST_UNFITTED: usize = 100;

/// A value with fewer examples is seldom learnt.
pub const FEW_EXAMPLES: usize = 5;

/// A label is doubted where a fit without it gives another value this probability.
const DOUBT_ABOVE: f64 = 0.8;

#[derive(Serialize)]
pub struct Expectation {
    pub tickets: usize,
    /// Rows with no label at all, which were left out.
    pub skipped: usize,
    pub near_duplicates: usize,
    pub held_out: usize,
    pub exact: Accuracy,
    pub fields: PerField<FieldExpectation>,
    pub calibration: Option<Calibration>,
    /// The most certain first.
    pub doubted_labels: Vec<Doubt>,
}

#[derive(Serialize)]
pub struct Accuracy {
    pub fitted: Share,
    /// Of `--decode greedy`.
    pub unfitted: Share,
    /// Of always giving each field's commonest value.
    pub majority: Share,
}

#[derive(Serialize)]
pub struct FieldExpectation {
    #[serde(flatten)]
    pub accuracy: Accuracy,
    pub blank_labels: usize,
    pub values: Vec<ValueExpectation>,
    /// The commonest first.
    pub confused: Vec<Confused>,
}

#[derive(Serialize)]
pub struct ValueExpectation {
    pub value: Value,
    pub examples: usize,
    pub recall: Share,
    /// Whether the head gives it to any of its own examples, or to its name.
    pub reachable: bool,
}

#[derive(Serialize)]
pub struct Confused {
    pub label: Value,
    pub answer: Value,
    pub count: usize,
}

#[derive(Serialize)]
pub struct Doubt {
    pub id: Value,
    pub line: usize,
    #[serde(skip)]
    pub text: String,
    pub field: String,
    pub label: Value,
    pub answer: Value,
    pub probability: f64,
}

impl Expectation {
    /// For a fit with labels.
    pub fn of(classifier: &mut Classifier, examples: &Examples, fit: &Fit, progress: OnProgress) -> Result<Self> {
        let unfitted = unfitted_answers(classifier, examples, fit, progress)?;
        let fields = &classifier.prepared.task.fields;
        let counts: Vec<_> = (0..fields.len()).map(|at| examples.counts(at, fields[at].values.len())).collect();
        let commonest = |counts: &Vec<usize>| (0..counts.len()).min_by_key(|&value| Reverse(counts[value]));
        let majority: Label = counts.iter().map(commonest).collect();

        // A ticket counts if it labels one of `scored`, and is right if all that it labels of them are.
        let accuracy = |scored: std::ops::Range<usize>| {
            let share = |answers: &mut dyn Iterator<Item = Label>| {
                let marks = fit.held_out.iter().zip(answers).filter_map(|(held, answer)| {
                    let label = &examples.labels[held.example];
                    scored.clone().filter_map(|at| Some(Some(label[at]?) == answer[at])).reduce(|a, b| a && b)
                });
                marks.collect()
            };
            let values = |guesses: &[Option<Guess>]| guesses.iter().map(|guess| Some((*guess)?.value)).collect();
            Accuracy {
                fitted: share(&mut fit.held_out.iter().map(|held| values(&held.guesses))),
                unfitted: share(&mut unfitted.iter().cloned()),
                majority: share(&mut std::iter::repeat(majority.clone())),
            }
        };
        let field = |(index, field): (usize, &Field)| {
            let guesses: Vec<Guess> = fit.held_out.iter().filter_map(|held| held.guesses[index]).collect();
            let value = |(at, value): (usize, &Value)| ValueExpectation {
                value: value.clone(),
                examples: counts[index][at],
                recall: guesses.iter().filter(|guess| guess.label == at).map(|guess| guess.value == at).collect(),
                reachable: fit.reachable[index][at],
            };
            let expectation = FieldExpectation {
                accuracy: accuracy(index..index + 1),
                blank_labels: examples.labels.iter().filter(|label| label[index].is_none()).count(),
                values: field.values.iter().enumerate().map(value).collect(),
                confused: confused(field, &guesses),
            };
            (field.name.clone(), expectation)
        };
        Ok(Self {
            tickets: examples.tickets.len(),
            skipped: examples.skipped,
            near_duplicates: fit.near_duplicates,
            held_out: fit.held_out.len(),
            exact: accuracy(0..fields.len()),
            fields: fields.iter().enumerate().map(field).collect(),
            calibration: Calibration::of(fit.held_out.iter().map(|held| (Some(held.confidence), held.is_exact()))),
            doubted_labels: doubts(fields, examples, fit),
        })
    }
}

/// The greedy answers to the first held-out tickets; `None` for a field that got no value.
fn unfitted_answers(
    classifier: &mut Classifier,
    examples: &Examples,
    fit: &Fit,
    progress: OnProgress,
) -> Result<Vec<Label>> {
    let (fields, count) = (classifier.prepared.task.fields.clone(), fit.held_out.len().min(MOST_UNFITTED));
    let tickets = fit.held_out[..count].iter().map(|held| Ok(Ticket::clone(examples.tickets[held.example])));
    let mut answers = Vec::new();
    classifier.classify_each(tickets, &Options { decode: Decode::Greedy, ..Options::default() }, |result| {
        let given = |field: &Field| result.row.output.as_ref().and_then(|output| output.get(&field.name));
        let place = |field: &Field| field.values.iter().position(|value| Some(value) == given(field));
        answers.push(fields.iter().map(place).collect());
        progress("asking the unfitted model", answers.len(), count);
        Ok(())
    })?;
    Ok(answers)
}

fn confused(field: &Field, guesses: &[Guess]) -> Vec<Confused> {
    let mut counts = BTreeMap::<_, usize>::new();
    for guess in guesses.iter().filter(|guess| guess.value != guess.label) {
        *counts.entry((guess.label, guess.value)).or_default() += 1;
    }
    let value = |at: usize| field.values[at].clone();
    let pair = |((label, answer), count)| Confused { label: value(label), answer: value(answer), count };
    let mut pairs: Vec<_> = counts.into_iter().map(pair).collect();
    pairs.sort_by_key(|pair| Reverse(pair.count));
    pairs
}

fn doubts(fields: &[Field], examples: &Examples, fit: &Fit) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    for held in &fit.held_out {
        let ticket = examples.tickets[held.example];
        let guesses = fields.iter().zip(&held.guesses).filter_map(|(field, guess)| Some((field, (*guess)?)));
        let doubted = guesses.filter(|(_, guess)| guess.value != guess.label && guess.probability > DOUBT_ABOVE);
        doubts.extend(doubted.map(|(field, guess)| Doubt {
            id: ticket.id.clone(),
            line: ticket.line,
            text: ticket.text.clone().unwrap_or_default(),
            field: field.name.clone(),
            label: field.values[guess.label].clone(),
            answer: field.values[guess.value].clone(),
            probability: guess.probability,
        }));
    }
    doubts.sort_by(|one, other| other.probability.total_cmp(&one.probability));
    doubts
}
