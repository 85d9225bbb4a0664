//! The task to score by when none is named.

use anyhow::Result;
use serde_json::json;

use crate::constraint::{Field, Outline};
use crate::records::Ticket;
use crate::task::{BUILT_IN, Task, fields_in_labels};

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
    Ok(Task::new("labels".into(), schema, Outline { is_finite: false, fields, properties: Vec::new() }, String::new()))
}
