//! The stages in which the model answers tickets.

use std::cell::OnceCell;
use std::time::Instant;

use anyhow::Result;

use super::findings::{ForkCounts, Spread, Timing};
use super::folder::{self, RunFolder};
use super::{Event, name_of};
use crate::model::Checkpoint;
use crate::records::Ticket;
use crate::task::{Classified, Classifier, Decode, Options, Task};

/// How many test tickets are also timed one at a time.
const TIMED_ALONE: usize = 12;

/// Stands in for the development tickets as the warm-up of a task that has none.
const WARM_UP: &str = "Hello, I have a question about my order.";

pub(super) struct Stages<'a> {
    pub classifier: Classifier,
    pub folder: &'a RunFolder,
    pub task: &'a Task,
    pub tell: &'a dyn Fn(Event),
}

impl Stages<'_> {
    /// The modes that this task can have, and a note for each of the others.
    pub fn possible(&mut self, modes: &[Decode], checkpoint: &Checkpoint) -> (Vec<Decode>, Vec<String>) {
        let (mut possible, mut notes) = (Vec::new(), Vec::new());
        for &mode in modes {
            (self.tell)(Event::Stage(format!("{}: preparing", name_of(mode))));
            let head = (mode == Decode::Fitted).then(|| self.classifier.use_examples(checkpoint, &|_, _, _| {}));
            match head.transpose().and_then(|_| self.classifier.classify_all(&[], &options(mode))) {
                Ok(_) => possible.push(mode),
                Err(cause) => notes.push(format!("`{}` is left out: {cause:#}", name_of(mode))),
            }
        }
        (possible, notes)
    }

    pub fn announce(&self, modes: usize) {
        let each_mode = self.task.examples.len() + self.task.tests.len() + self.timed_alone().len();
        (self.tell)(Event::Planned(modes * each_mode + self.task.tests.len()));
    }

    /// Answers the development tickets, which is also the mode's warm-up.
    pub fn development(&mut self, mode: Decode) -> Result<Vec<Classified>> {
        if self.task.examples.is_empty() {
            return self.classifier.classify(WARM_UP, &options(mode)).map(|_| Vec::new());
        }
        (self.tell)(Event::Stage(format!("{}: development tickets", name_of(mode))));
        Ok(self.answer(&self.task.examples, &options(mode), Some(&folder::development_rows(mode)))?.0)
    }

    /// Answers the test tickets in bulk, then times a few of them alone.
    pub fn test(&mut self, mode: Decode) -> Result<(Vec<Classified>, Option<Timing>)> {
        (self.tell)(Event::Stage(format!("{}: test tickets", name_of(mode))));
        let (answers, wall_ms) = self.answer(&self.task.tests, &options(mode), Some(&folder::test_rows(mode)))?;
        if !self.keeps_time() {
            return Ok((answers, None));
        }
        (self.tell)(Event::Stage(format!("{}: one ticket at a time", name_of(mode))));
        let (alone, _) = self.answer(&self.timed_alone(), &Options { batch: Some(1), ..options(mode) }, None)?;
        let spread = |answers: &[Classified]| Spread::of(answers.iter().map(|answer| answer.duration_ms).collect());
        let bulk_ms = wall_ms / answers.len() as f64;
        let timing = Timing { bulk_ms, in_batch: spread(&answers), alone: spread(&alone[1..]) };
        Ok((answers, Some(timing)))
    }

    /// Asks at each fork what the model would write with no mask. That reads the whole head, so it is a run of its own.
    pub fn forks(&mut self) -> Result<ForkCounts> {
        (self.tell)(Event::Stage("the unmasked choice at each fork".into()));
        let options = Options { unmasked_choices: true, ..options(Decode::Greedy) };
        let (answers, _) = self.answer(&self.task.tests, &options, None)?;
        Ok(ForkCounts::of(&answers, &self.classifier.prepared.tokenizer))
    }

    /// Test tickets from all over the list, after one more that warms up the small passes.
    fn timed_alone(&self) -> Vec<Ticket> {
        if !self.keeps_time() {
            return Vec::new();
        }
        let tests = &self.task.tests;
        let count = tests.len().min(TIMED_ALONE);
        [0].into_iter().chain(0..count).map(|index| tests[index * tests.len() / count].clone()).collect()
    }

    fn keeps_time(&self) -> bool {
        self.classifier.engine.describe().keeps_time
    }

    /// Saves each row to `file` as it finishes. Also returns the milliseconds from the first ticket to the last answer.
    fn answer(&mut self, tickets: &[Ticket], options: &Options, file: Option<&str>) -> Result<(Vec<Classified>, f64)> {
        let mut file = file.map(|name| self.folder.create(name)).transpose()?;
        let (mut answers, started, keeps_time) = (Vec::new(), OnceCell::new(), self.keeps_time());
        let tickets = tickets.iter().map(|ticket| {
            started.get_or_init(Instant::now);
            Ok(ticket.clone())
        });
        self.classifier.classify_each(tickets, options, |mut answer| {
            answer.row.duration_ms = keeps_time.then_some(answer.duration_ms);
            if let Some(file) = &mut file {
                file.append(&(serde_json::to_string(&answer.row)? + "\n"))?;
            }
            answers.push(answer);
            (self.tell)(Event::Answered);
            Ok(())
        })?;
        Ok((answers, started.get().map_or(0.0, |started| started.elapsed().as_secs_f64() * 1e3)))
    }
}

/// A retry would credit one mode with another's answer.
fn options(decode: Decode) -> Options {
    Options { decode, retry: false, ..Options::default() }
}
