//! What a run measured, and on what. Two runs are comparable where their hashes agree.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::backend::Description;
use crate::model::Checkpoint;
use crate::records::Ticket;
use crate::task::Task;

pub const PROGRAM: &str = env!("CARGO_PKG_NAME");

#[derive(Serialize)]
pub struct Manifest {
    pub program: &'static str,
    pub version: &'static str,
    pub task: String,
    pub development_tickets: usize,
    pub test_tickets: usize,
    pub model: String,
    /// The hub's commit; `None` for a folder.
    pub revision: Option<String>,
    pub device: Description,
    /// How a card's scores compared with the CPU's.
    pub numeric_check: Option<String>,
    pub sha256: Hashes,
    pub prompt: String,
}

#[derive(Serialize)]
pub struct Hashes {
    pub prompt: String,
    /// Of its compact JSON.
    pub schema: String,
    /// Of the tickets as [`json_lines`] writes them, as is the next.
    pub development_tickets: String,
    pub test_tickets: String,
    pub weights: String,
}

impl Manifest {
    pub(super) fn new(task: &Task, model: &Checkpoint, device: Description, check: Option<String>) -> Result<Self> {
        let hash = |text: &str| hex::encode(Sha256::digest(text));
        Ok(Self {
            program: PROGRAM,
            version: env!("CARGO_PKG_VERSION"),
            task: task.name.clone(),
            development_tickets: task.examples.len(),
            test_tickets: task.tests.len(),
            model: model.name.clone(),
            revision: model.revision.clone(),
            device,
            numeric_check: check,
            sha256: Hashes {
                prompt: hash(&task.prompt),
                schema: hash(&task.schema.to_string()),
                development_tickets: hash(&json_lines(&task.examples)),
                test_tickets: hash(&json_lines(&task.tests)),
                weights: model.weights_sha256()?,
            },
            prompt: task.prompt.clone(),
        })
    }
}

/// Labelled tickets in one spelling, whatever file they came from, as `evaluate --labels` reads them.
pub fn json_lines(tickets: &[Ticket]) -> String {
    let line = |Ticket { id, text, label, family, .. }: &Ticket| {
        json!({"id": id, "text": text.as_ref().ok(), "label": label, "family": family}).to_string() + "\n"
    };
    tickets.iter().map(line).collect()
}
