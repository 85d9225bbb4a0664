//! What to ask of a ticket, and the gate that judges the answer.

mod classifier;
mod file;
pub mod fitted;
mod gate;
mod generate;
mod labels;
mod method;
mod probabilities;
mod prompt;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::constraint::{Field, fields_of};
pub use crate::records::Reply;
use crate::records::Ticket;
pub use classifier::{Classified, Classifier, Prepared};
pub use file::BUILT_IN;
pub use gate::{Gate, Verdict};
pub use generate::generate;
pub use labels::{Label, Labels, fields_in_labels};
pub use method::{Decode, Options};

#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    /// The JSON Schema of an answer.
    pub schema: Value,
    pub fields: Vec<Field>,
    /// The system message. The ticket is the user's message.
    pub prompt: String,
    /// Labelled tickets that may be learnt from.
    pub examples: Vec<Ticket>,
    /// Labelled tickets for measurement only.
    pub tests: Vec<Ticket>,
    /// The confidence under which an answer goes to a person.
    pub review_below: Option<f64>,
}

impl Task {
    /// A task with no tickets. Without a prompt, one is written from the schema.
    pub fn from_schema(name: impl Into<String>, schema: Value, prompt: Option<String>) -> Result<Task> {
        let fields = fields_of(&schema)?;
        // A schema that the validator cannot read is refused now, before a model is loaded.
        Gate::new(&schema)?;
        let prompt = prompt.unwrap_or_else(|| prompt::write(&schema, &fields)).trim().to_owned();
        ensure!(!prompt.is_empty(), "the prompt is empty; leave it out to have one written from the schema");
        Ok(Task { name: name.into(), schema, fields, prompt, examples: vec![], tests: vec![], review_below: None })
    }
}
