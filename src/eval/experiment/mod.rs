//! The experiment: every way to decode on the same tickets, under a prompt that is locked before the test.

mod findings;
mod folder;
mod manifest;
mod negative;
mod stages;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

pub use findings::{Findings, ForkCounts, Measure, ModeFindings, Spread, Timing};
pub use manifest::Manifest;
pub use negative::{Guard, NegativeCase};

use super::doctor::compare_with_cpu;
use super::{AnswerKey, report};
use crate::backend::DeviceChoice;
use crate::engine::Engine;
use crate::model::Checkpoint;
use crate::records::SavedResult;
use crate::task::{Classified, Classifier, Decode, Task};
use folder::RunFolder;
use stages::Stages;

/// What a running experiment tells its caller.
pub enum Event {
    /// How many times [`Event::Answered`] will come in all.
    Planned(usize),
    Stage(String),
    Answered,
    Note(String),
}

/// An experiment whose tickets and folder have been checked, which takes no model.
pub struct Experiment<'a> {
    task: &'a Task,
    test_key: AnswerKey<'a>,
    development_key: Option<AnswerKey<'a>>,
    out: Option<&'a Path>,
    overwrite: bool,
}

/// A finished run.
pub struct Finished {
    pub findings: Findings,
    pub report: PathBuf,
}

impl<'a> Experiment<'a> {
    /// With no `out`, the run gets a new folder under `runs/`.
    pub fn new(task: &'a Task, out: Option<&'a Path>, overwrite: bool) -> Result<Self> {
        let name = &task.name;
        ensure!(!task.tests.is_empty(), "the task {name:?} has no test tickets; add \"tests\": FILE to its task file");
        let key = |tickets, what| AnswerKey::new(task, tickets).with_context(|| format!("the {what} of {name:?}"));
        let test_key = key(&task.tests, "tests")?;
        let development_key = (!task.examples.is_empty()).then(|| key(&task.examples, "examples")).transpose()?;
        out.map(|out| folder::check(out, overwrite)).transpose()?;
        Ok(Self { task, test_key, development_key, out, overwrite })
    }

    /// `device` is the choice that `engine` was opened with. The folder is touched only once the model is ready.
    pub fn run(
        &self,
        mut engine: Engine,
        checkpoint: &Checkpoint,
        device: DeviceChoice,
        tell: &dyn Fn(Event),
    ) -> Result<Finished> {
        let numeric_check = self.check_numbers(&mut engine, checkpoint, tell)?;
        let classifier = Classifier::new(engine, checkpoint, self.task.clone())?;
        let folder = RunFolder::claim(self.out, self.overwrite, tell)?;
        let stages = Stages { classifier, folder: &folder, task: self.task, tell };
        let unfinished = || format!("the run stopped, and its rows so far are in {}", folder.path().display());
        let findings = self.measure(stages, checkpoint, device, numeric_check).with_context(unfinished)?;

        folder.write(folder::SUMMARY, &(serde_json::to_string_pretty(&findings)? + "\n"))?;
        folder.write(folder::REPORT, &report::html(self.task, &findings)?)?;
        let report = folder.path().join(folder::REPORT);
        folder.finish()?;
        Ok(Finished { findings, report })
    }

    /// A wrong kernel would still give valid JSON, so a card's scores are compared with the CPU's first.
    fn check_numbers(&self, engine: &mut Engine, model: &Checkpoint, tell: &dyn Fn(Event)) -> Result<Option<String>> {
        if engine.describe().kind == "cpu" {
            return Ok(None);
        }
        tell(Event::Stage("comparing the card's scores with the CPU's".into()));
        let check = compare_with_cpu(engine, model, self.task)?;
        ensure!(
            check.passed(),
            "the card's scores differ from the CPU's ({check}); run `trieage doctor` to find the kernel, or add \
             --device cpu"
        );
        tell(Event::Note(check.to_string()));
        Ok(Some(check.to_string()))
    }

    fn measure(
        &self,
        mut stages: Stages,
        checkpoint: &Checkpoint,
        device: DeviceChoice,
        numeric_check: Option<String>,
    ) -> Result<Findings> {
        let (modes, notes) = stages.possible(Decode::value_variants(), checkpoint);
        stages.announce(modes.len());

        let mut development = Vec::new();
        for &mode in &modes {
            let answers = stages.development(mode)?;
            // The head was fitted on these tickets, so its score on them would say nothing.
            let key = self.development_key.as_ref().filter(|_| mode != Decode::Fitted);
            let scores = key.map(|key| key.score(&saved(&answers))).transpose()?;
            development.push(scores.map(|scores| scores.rates.exact));
        }

        // The lock. Up to here the model has read no test ticket.
        let manifest = Manifest::new(self.task, checkpoint, stages.classifier.engine.describe(), numeric_check)?;
        stages.folder.write(folder::MANIFEST, &(serde_json::to_string_pretty(&manifest)? + "\n"))?;
        stages.folder.write(folder::TEST_TICKETS, &manifest::json_lines(&self.task.tests))?;

        let mut tested = Vec::new();
        for (&mode, development_exact) in modes.iter().zip(development) {
            let (answers, timing) = stages.test(mode)?;
            let scores = self.test_key.score(&saved(&answers))?;
            tested.push(ModeFindings::new(mode, answers, scores, development_exact, timing));
        }
        let forks = stages.forks()?;

        (stages.tell)(Event::Stage("negative cases".into()));
        let negative_cases = negative::run(&stages.classifier.prepared, checkpoint.config.vocabulary, device.open()?)?;
        Ok(Findings { manifest, modes: tested, notes, forks, negative_cases })
    }
}

/// The answers as `evaluate` would read them back.
fn saved(answers: &[Classified]) -> Vec<SavedResult> {
    answers.iter().zip(1..).map(|(answer, line)| SavedResult::of(&answer.row, line)).collect()
}

/// As `--decode` spells it.
fn name_of(mode: Decode) -> String {
    mode.to_possible_value().expect("every mode has a name").get_name().to_owned()
}
