//! The tickets to fit on, checked before a model is loaded.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use crate::constraint::Field;
use crate::records::{Ticket, excerpt, is_blank, plain};
use crate::task::{Label, Labels, Task, fields_in_labels};

/// The solver holds a number for each pair of rows: 2.5 GB at this many.
const MOST_ROWS: usize = 25_000;

/// With fewer, a value's mean score says more about these tickets than about the model.
const FEWEST_UNLABELLED: usize = 10;

/// In a field with more values than this, names such as `card_arrival` say enough to serve as examples.
const NAMES_HELP_ABOVE: usize = 10;

pub struct Examples<'a> {
    /// Those with a label, or all of them if none has one.
    pub tickets: Vec<&'a Ticket>,
    /// One for each ticket, or none at all.
    pub labels: Vec<Label>,
    /// Rows that were left out because they label no field.
    pub skipped: usize,
}

fn check_rows(tickets: &[Ticket]) -> Result<()> {
    ensure!(!tickets.is_empty(), "there are no rows to fit on; add tickets, each with a text and its labels");
    let is_labelled = |ticket: &&Ticket| ticket.label.iter().flat_map(Map::values).any(|value| !is_blank(value));
    ensure!(
        tickets.iter().filter(is_labelled).count() <= MOST_ROWS,
        "there are over {MOST_ROWS} rows with a label, the most that a fit takes; use a sample"
    );
    tickets.iter().find_map(|ticket| ticket.text.as_ref().err()).map_or(Ok(()), |cause| Err(anyhow!("{cause}")))
}

/// A task with the labels' fields. Values are sorted, so that the prompt does not depend on the order of the rows.
pub fn task_from_labels(name: &str, tickets: &[Ticket]) -> Result<Task> {
    check_rows(tickets)?;
    let fields = fields_in_labels(tickets);
    ensure!(
        !fields.is_empty(),
        "no row has a \"label\"; add labels, name their keys with --label-column, or give a --task or --schema"
    );
    let mut properties = Map::new();
    for Field { name, mut values, .. } in fields {
        ensure!(!values.is_empty(), "every label of {name:?} is blank; fill some in, or remove the field");
        check_values(&name, &values, tickets)?;
        values.sort_by_cached_key(plain);
        properties.insert(name, json!({"enum": values}));
    }
    let required: Vec<_> = properties.keys().collect();
    let schema =
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let task = Task::from_schema(name, schema, None)?;
    for field in &task.fields {
        ensure!(field.values.len() > 1, one_class(field, 0, tickets));
    }
    Ok(task)
}

/// With no schema to hold labels to, a slip such as `high.` for `high` would silently become a class of its own.
fn check_values(field: &str, values: &[Value], tickets: &[Ticket]) -> Result<()> {
    let line_of = |value| {
        let holds = |ticket: &&Ticket| ticket.label.as_ref().and_then(|label| label.get(field)) == Some(value);
        tickets.iter().find(holds).map_or(0, |ticket| ticket.line)
    };
    let shown = |value: &Value| excerpt(&value.to_string(), 60);
    let mut spellings = HashMap::new();
    for value in values {
        let found = || format!("line {}: the label's {field:?} is {}", line_of(value), shown(value));
        ensure!(!value.is_array() && !value.is_object(), "{}; give one string, number or boolean", found());
        if let Some(first) = spellings.insert(plain(value).trim().trim_end_matches('.').to_lowercase(), value) {
            let (found, line, first) = (found(), line_of(first), shown(first));
            bail!("{found}, but line {line} has {first}; spell them alike, or list both in a --schema");
        }
    }
    Ok(())
}

impl<'a> Examples<'a> {
    pub fn new(task: &Task, tickets: &'a [Ticket]) -> Result<Self> {
        ensure!(!task.fields.is_empty(), "the schema has no enum or boolean field to fit; classify without a head");
        check_rows(tickets)?;
        let tests: HashSet<_> = task.tests.iter().map(|ticket| &ticket.text).collect();
        if let Some(ticket) = tickets.iter().find(|ticket| tests.contains(&ticket.text)) {
            bail!("line {}: this is one of the task's test tickets, which are never fitted on; remove it", ticket.line);
        }

        let (reader, mut examples) = (Labels::of_task(task), Self { tickets: vec![], labels: vec![], skipped: 0 });
        for ticket in tickets {
            match reader.of(ticket)? {
                Some(label) => {
                    examples.tickets.push(ticket);
                    examples.labels.push(label);
                }
                None => examples.skipped += 1,
            }
        }
        if examples.labels.is_empty() {
            let count = tickets.len();
            ensure!(
                count >= FEWEST_UNLABELLED,
                "none of the {count} rows has a \"label\", and a fit without labels needs {FEWEST_UNLABELLED} rows or \
                 more; add labels or rows"
            );
            return Ok(Self { tickets: tickets.iter().collect(), labels: vec![], skipped: 0 });
        }

        for (index, field) in task.fields.iter().enumerate().filter(|(_, field)| field.values.len() > 1) {
            let mut given = examples.labels.iter().filter_map(|label| label[index]);
            let first =
                given.next().with_context(|| format!("no row labels {:?}; label it, or drop it", field.name))?;
            ensure!(given.any(|other| other != first), one_class(field, first, tickets));
        }
        Ok(examples)
    }

    /// How many examples each of a field's values has.
    pub fn counts(&self, field: usize, values: usize) -> Vec<usize> {
        counts(&self.labels, field, values)
    }
}

fn one_class(field: &Field, value: usize, tickets: &[Ticket]) -> String {
    let (first, last, value) = (tickets[0].line, tickets[tickets.len() - 1].line, field.values[value].to_string());
    format!(
        "lines {first} to {last}: the only label of {:?} is {}, and one class leaves nothing to tell apart; add \
         examples of another value",
        field.name,
        excerpt(&value, 60)
    )
}

/// How many of `labels` give each of a field's values.
pub fn counts<'a>(labels: impl IntoIterator<Item = &'a Label>, field: usize, values: usize) -> Vec<usize> {
    let mut counts = vec![0; values];
    labels.into_iter().filter_map(|label| label[field]).for_each(|value| counts[value] += 1);
    counts
}

/// Values' names as more examples. They keep a value that has none within reach.
pub fn names_as_examples(fields: &[Field], labels: &[Label]) -> Vec<(String, Label)> {
    let mut names = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        let counts = counts(labels, index, field.values.len());
        for value in (0..counts.len()).filter(|&value| counts[value] == 0 || counts.len() > NAMES_HELP_ABOVE) {
            let label = (0..fields.len()).map(|other| (other == index).then_some(value)).collect();
            names.push((plain(&field.values[value]).replace('_', " "), label));
        }
    }
    names
}
