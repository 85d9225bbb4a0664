//! The task to score by when none is named.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::json;

use crate::constraint::Field;
use crate::records::Ticket;
use crate::task::{BUILT_IN, Labels, Task};

/// The built-in task if the labels are of its fields and values. Otherwise a task named `labels`, whose answer is any
/// object with the labels' fields: labels show which values occur, never which are forbidden.
pub fn assumed_task(tickets: &[Ticket]) -> Result<Task> {
    let (fields, built_in) = (fields_in_labels(tickets), Task::load(BUILT_IN)?);
    let covered = |field: &Field| {
        let covers = |known: &Field| known.name == field.name && field.values.iter().all(|v| known.values.contains(v));
        built_in.fields.iter().any(covers)
    };
    if fields.len() == built_in.fields.len() && fields.iter().all(covered) {
        return Ok(built_in);
    }
    let schema = json!({"type": "object", "required": fields.iter().map(|field| &field.name).collect::<Vec<_>>()});
    let (name, prompt) = ("labels".into(), String::new());
    Ok(Task { name, schema, fields, prompt, examples: vec![], tests: vec![], review_below: None })
}

/// Fields and values in the order that they first appear.
fn fields_in_labels(tickets: &[Ticket]) -> Vec<Field> {
    let (mut fields, mut places, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for (name, value) in tickets.iter().flat_map(|ticket| &ticket.label).flatten() {
        let place = *places.entry(name).or_insert_with(|| {
            fields.push(Field { name: name.clone(), description: None, values: Vec::new() });
            fields.len() - 1
        });
        if !Labels::is_blank(value) && seen.insert((name, value)) {
            fields[place].values.push(value.clone());
        }
    }
    fields
}
