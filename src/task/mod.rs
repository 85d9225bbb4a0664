//! What to ask of a ticket, and the gate that judges the answer.

mod answering;
mod budget;
mod built_in;
mod classifier;
mod file;
pub mod fitted;
mod gate;
mod generate;
mod labels;
mod method;
mod probabilities;
mod prompt;
mod spelling;
mod writer;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::constraint::{Field, Outline, Property};
pub use crate::records::Reply;
use crate::records::{Ticket, text_hash};
pub use answering::{Answering, Asked};
pub use budget::checked_budget;
pub use built_in::{BUILT_IN, BuiltIn};
pub use classifier::{Classified, Classifier, Prepared};
pub use gate::{Gate, Verdict};
pub use generate::generate;
pub use labels::{Label, Labels, add_unseen_values, fields_in_labels};
pub use method::{Decode, Options};
pub use spelling::{spell_alike, tidy_labels};
pub use writer::Writer;

#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    /// The JSON Schema of an answer.
    pub schema: Value,
    /// The properties that have a list of values. A head is fitted on these.
    pub fields: Vec<Field>,
    /// All of them; none if the answer is not one object.
    pub properties: Vec<Property>,
    /// Whether `fields` is the whole answer.
    pub is_finite: bool,
    /// The system message. The ticket is the user's message.
    pub prompt: String,
    /// Labelled tickets that may be learnt from.
    pub examples: Vec<Ticket>,
    /// Labelled tickets for measurement only.
    pub tests: Vec<Ticket>,
    /// The confidence under which an answer goes to a person.
    pub review_below: Option<f64>,
    /// Where an answer is cut off, unless [`Options::max_tokens`] says.
    pub max_tokens: Option<usize>,
    /// The tokens of a longer ticket's start and end that are kept. With none, it is never shortened.
    pub shorten_to: Option<usize>,
    /// What it was read from, which no result may replace.
    pub files: Vec<PathBuf>,
}

impl Task {
    /// A task with no tickets. Without a prompt, one is written from the schema.
    pub fn from_schema(name: impl Into<String>, schema: Value, prompt: Option<String>) -> Result<Task> {
        let outline = Outline::of(&schema)?;
        // A schema that the validator cannot read is refused now, before a model is loaded.
        Gate::new(&schema)?;
        let prompt = prompt.unwrap_or_else(|| prompt::write(&schema, &outline)).trim().to_owned();
        ensure!(!prompt.is_empty(), "the prompt is empty; leave it out to have one written from the schema");
        Ok(Task::new(name.into(), schema, outline, prompt))
    }

    pub(crate) fn new(name: String, schema: Value, outline: Outline, prompt: String) -> Task {
        let (Outline { is_finite, fields, properties }, examples, tests) = (outline, vec![], vec![]);
        Task {
            name,
            schema,
            fields,
            properties,
            is_finite,
            prompt,
            examples,
            tests,
            review_below: None,
            max_tokens: None,
            shorten_to: None,
            files: Vec::new(),
        }
    }

    /// By these, scoring leaves out the tickets that its head was fitted on.
    pub fn example_hashes(&self) -> BTreeSet<String> {
        self.examples.iter().flat_map(|ticket| ticket.text.as_deref()).map(text_hash).collect()
    }

    /// Whether its examples can give it a head.
    pub fn can_be_fitted(&self) -> bool {
        !self.examples.is_empty() && !self.fields.is_empty()
    }
}
