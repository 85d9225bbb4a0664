//! The whole product in a few calls, for programs. The modules have every option that these leave out.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};

use crate::backend::DeviceChoice;
use crate::engine::Engine;
use crate::eval::{AnswerKey, Scores};
use crate::model::Checkpoint;
use crate::records::{Reading, ResultRow, SavedResult, Ticket, Tickets};
use crate::server::{self, Served, Settings};
use crate::task::fitted::{Examples, Head, HeadFile, task_from_labels};
use crate::task::{Classifier, Decode, Options, Task, add_unseen_values, tidy_labels};

/// A model with a task, ready to answer tickets. It runs on the NVIDIA card if there is one, and else on the CPU.
///
/// A `model` is what `--model` takes: a folder, a GGUF file, or a name on the hub. A file of tickets is in any form
/// that the command line reads, with its text and id columns under their usual names.
pub struct Triage {
    checkpoint: Checkpoint,
    classifier: Classifier,
    options: Options,
    /// Hashes of texts.
    fitted_on: BTreeSet<String>,
}

impl Triage {
    /// Fits a head on a file's `label_columns`, and writes it to the new file `head`. A bad row is an error.
    pub fn fit(
        model: &str,
        labelled: impl AsRef<Path>,
        label_columns: &[&str],
        head: impl AsRef<Path>,
    ) -> Result<Self> {
        let columns: Vec<_> = label_columns.iter().map(ToString::to_string).collect();
        let file = Tickets::open(labelled.as_ref(), &Reading::default().with_labels([], &columns)?)?;
        let (is_table, mut tickets) = (file.is_table(), file.into_all()?);
        tidy_labels(&mut tickets, is_table);
        let task = task_from_labels("labels", &tickets).with_context(|| labelled.as_ref().display().to_string())?;
        let (examples, file) = (Examples::new(&task, &tickets)?, HeadFile::at(head.as_ref(), false)?);

        let mut triage = Self::load(model, task)?;
        let fit = triage.classifier.fit(&triage.checkpoint, &examples, &|_, _, _| {})?;
        file.write(&fit.head)?;
        triage.using(fit.head)
    }

    /// Opens a head from [`Triage::fit`] or `trieage fit`, on the model that it was fitted with.
    pub fn with_head(model: &str, head: impl AsRef<Path>) -> Result<Self> {
        let head = Head::read(head.as_ref())?;
        Self::load(model, head.task.clone())?.using(head)
    }

    /// Answers a task: with a head fitted on its examples if it lists any, and else greedily under its schema.
    ///
    /// ```
    /// # use trieage::{Task, Triage};
    /// # let model = "tests/fixtures/tiny-qwen2";
    /// let schema = serde_json::json!({"type": "object", "properties": {"urgent": {"type": "boolean"}}});
    /// let mut triage = Triage::with_task(model, Task::from_schema("urgency", schema, None)?)?;
    /// let answer = triage.classify("The warehouse is on fire.")?.output;
    /// assert!(answer.is_some_and(|answer| answer["urgent"].is_boolean()));
    /// # anyhow::Ok(())
    /// ```
    pub fn with_task(model: &str, task: Task) -> Result<Self> {
        let mut triage = Self::load(model, task)?;
        if triage.classifier.prepared.task.can_be_fitted() {
            triage.classifier.use_examples(&triage.checkpoint, &|_, _, _| {})?;
            (triage.options.decode, triage.fitted_on) = (Decode::Fitted, triage.task().example_hashes());
        }
        Ok(triage)
    }

    /// The schema, prompt and fields that it answers by.
    pub fn task(&self) -> &Task {
        &self.classifier.prepared.task
    }

    /// Answers one ticket. One that cannot be answered gets a row that says why; an error is the device's.
    pub fn classify(&mut self, text: &str) -> Result<ResultRow> {
        Ok(self.classifier.classify(text, &self.options)?.row)
    }

    /// Answers many tickets, in order. They share passes, which is several times as fast as one at a time.
    pub fn classify_all(&mut self, tickets: &[Ticket]) -> Result<Vec<ResultRow>> {
        Ok(self.classifier.classify_all(tickets, &self.options)?.into_iter().map(|result| result.row).collect())
    }

    /// Answers a file that has a column of labels for each field, and scores the tickets that it was not fitted on.
    /// A label that it cannot give counts as wrong, and a row that cannot be read is an error.
    pub fn evaluate(&mut self, labelled: impl AsRef<Path>) -> Result<Scores> {
        let reading = Reading::default().with_labels(self.task().fields.iter().map(|field| &field.name), &[])?;
        let tickets = Tickets::open(labelled.as_ref(), &reading)?.into_all()?;
        let mut task = self.task().clone();
        add_unseen_values(&mut task, &tickets);
        let mut key = AnswerKey::new(&task, &tickets)?;
        key.leave_out(&self.fitted_on)?;
        let rows = self.classify_all(&tickets)?;
        key.score(&rows.iter().zip(&tickets).map(|(row, ticket)| SavedResult::of(row, ticket.line)).collect::<Vec<_>>())
    }

    /// Serves as `trieage serve` does, until SIGTERM or Ctrl+C. Other machines need a key in `TRIEAGE_API_KEY`.
    pub fn serve(self, address: SocketAddr) -> Result<()> {
        let Self { checkpoint, classifier: Classifier { engine, prepared }, options, .. } = self;
        let served = Served { checkpoint, engine, task: Some((prepared, options)) };
        server::serve(Settings::at(address), || Ok(served), |_| {})
    }

    fn load(model: &str, task: Task) -> Result<Self> {
        let device = DeviceChoice::default().open()?;
        let checkpoint = Checkpoint::open(model, &|_| {})?;
        let classifier = Classifier::new(Engine::load(device, &checkpoint, None)?, &checkpoint, task)?;
        Ok(Self { checkpoint, classifier, options: Options::default(), fitted_on: BTreeSet::new() })
    }

    fn using(mut self, head: Head) -> Result<Self> {
        (self.options.decode, self.fitted_on) = (Decode::Fitted, head.text_hashes().clone());
        self.classifier.use_head(&self.checkpoint, head)?;
        Ok(self)
    }
}
