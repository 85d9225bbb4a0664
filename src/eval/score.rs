//! A run's scores: form, meaning, and where the mistakes are.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::marking::{FieldMark, Mark};
use super::statistics::Share;
use crate::constraint::Field;
use crate::records::{Action, FinishReason, PerField, Problem};

#[derive(Clone, Debug, Serialize)]
pub struct Scores {
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub rates: Rates<Share>,
    /// 95% intervals, as `[low, high]`.
    pub intervals: Rates<Option<[f64; 2]>>,
    /// A missing result counts as an `error`.
    pub problems: BTreeMap<Problem, usize>,
    pub actions: BTreeMap<Action, usize>,
    pub families: BTreeMap<String, Family>,
    pub confusion: PerField<Confusion>,
    /// One for each scored ticket, in the labels' order.
    pub rows: Vec<Mark>,
    /// Those that were scored. One with no list of values in its schema has those of its labels and answers.
    #[serde(skip)]
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    /// The denominator: every labelled ticket that was not left out.
    pub labelled: usize,
    /// Labelled tickets with no result; they are failures.
    pub missing: usize,
    /// Results with no label; they are not scored.
    pub unlabelled: usize,
    /// Single fields with no label, in tickets that have one; they are not scored.
    pub blank_labels: usize,
    /// Labelled tickets left out by their text's hash.
    pub left_out: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rates<T> {
    /// The text is strict JSON, however the reply ended.
    pub json_valid: T,
    /// The text fits the schema, however the reply ended.
    pub schema_valid: T,
    /// The reply ended by itself.
    pub completed: T,
    /// The reply stopped at the token limit.
    pub length: T,
    pub exact: T,
    /// Right, in a valid, finished answer.
    pub fields: PerField<T>,
    /// Right fields over all labelled fields, credited in anything that parses.
    pub field_accuracy: T,
}

#[derive(Clone, Debug, Serialize)]
pub struct Family {
    pub labelled: usize,
    #[serde(flatten)]
    pub rates: Rates<Share>,
}

/// A field's confusion matrix. Only its non-zero cells are kept, since a field may have thousands of values.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Confusion {
    /// Ordered by label, then answer, as the schema orders values.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    pub label: Value,
    /// Absent where there was no valid, finished answer with one of the field's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Value>,
    pub count: usize,
}

impl Scores {
    pub(super) fn of(fields: &[Field], counts: Counts, rows: Vec<Mark>) -> Scores {
        let mut by_family = BTreeMap::<&String, Vec<&Mark>>::new();
        for row in &rows {
            if let Some(family) = &row.family {
                by_family.entry(family).or_default().push(row);
            }
        }
        let family = |rows: &[&Mark]| Family { labelled: rows.len(), rates: Rates::of(fields, rows) };
        let all: Vec<&Mark> = rows.iter().collect();
        let rates = Rates::of(fields, &all);
        Scores {
            counts,
            intervals: rates.intervals(),
            rates,
            problems: tally(rows.iter().filter_map(|row| row.problem)),
            actions: tally(rows.iter().map(|row| row.action)),
            families: by_family.into_iter().map(|(name, rows)| (name.clone(), family(&rows))).collect(),
            confusion: per_field(fields, &all, Confusion::of),
            rows,
            fields: fields.to_vec(),
        }
    }
}

impl Rates<Share> {
    fn of(fields: &[Field], rows: &[&Mark]) -> Rates<Share> {
        let share = |holds: fn(&Mark) -> bool| rows.iter().map(|row| holds(row)).collect();
        Rates {
            json_valid: share(|row| row.json_valid),
            schema_valid: share(|row| row.schema_valid),
            completed: share(|row| row.finish == FinishReason::Stop),
            length: share(|row| row.finish == FinishReason::Length),
            exact: share(|row| row.exact),
            fields: per_field(fields, rows, |_, marks| marks.iter().map(|mark| mark.credited()).collect()),
            field_accuracy: rows.iter().flat_map(|row| &row.fields).flatten().map(|mark| mark.right_in_text).collect(),
        }
    }

    fn intervals(&self) -> Rates<Option<[f64; 2]>> {
        Rates {
            json_valid: self.json_valid.interval(),
            schema_valid: self.schema_valid.interval(),
            completed: self.completed.interval(),
            length: self.length.interval(),
            exact: self.exact.interval(),
            fields: self.fields.0.iter().map(|(name, share)| (name.clone(), share.interval())).collect(),
            field_accuracy: self.field_accuracy.interval(),
        }
    }
}

impl Confusion {
    fn of(field: &Field, marks: &[FieldMark]) -> Confusion {
        let value = |place: usize| field.values[place].clone();
        let cell = |((label, answer), count)| Cell { label: value(label), answer: Option::map(answer, value), count };
        Confusion { cells: tally(marks.iter().map(|mark| (mark.label, mark.answer))).into_iter().map(cell).collect() }
    }

    /// One cell of the full matrix.
    pub fn count(&self, label: &Value, answer: Option<&Value>) -> usize {
        let cell = self.cells.iter().find(|cell| cell.label == *label && cell.answer.as_ref() == answer);
        cell.map_or(0, |cell| cell.count)
    }

    /// The cells off the diagonal, largest first.
    pub fn mistakes(&self) -> Vec<&Cell> {
        let mut cells: Vec<_> = self.cells.iter().filter(|cell| cell.answer.as_ref() != Some(&cell.label)).collect();
        cells.sort_by_key(|cell| std::cmp::Reverse(cell.count));
        cells
    }
}

/// Sums up each field over the rows that label it.
fn per_field<T>(fields: &[Field], rows: &[&Mark], sum_up: impl Fn(&Field, &[FieldMark]) -> T) -> PerField<T> {
    let marks = |index: usize| rows.iter().filter_map(|row| row.fields[index]).collect::<Vec<_>>();
    fields.iter().enumerate().map(|(index, field)| (field.name.clone(), sum_up(field, &marks(index)))).collect()
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
