//! What the commands that answer tickets share: their options' parsers, and a classifier that is ready.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use trieage::model::Checkpoint;
use trieage::task::fitted::{Head, Source};
use trieage::task::{Classifier, Decode, Task, checked_budget};

use super::{Shared, progress, say, wrong_usage};

pub fn probability(text: &str) -> Result<f64> {
    let value = text.parse()?;
    ensure!((0.0..=1.0).contains(&value), "a probability lies between 0 and 1");
    Ok(value)
}

pub fn budget(text: &str) -> Result<usize> {
    checked_budget(text.parse()?)
}

/// The way that was asked for, or else the best that the task allows.
pub fn choose_decode(asked: Option<Decode>, task: &Task, has_head: bool) -> Decode {
    let can_fit = has_head || task.can_be_fitted();
    let decode = asked.unwrap_or(if can_fit { Decode::Fitted } else { Decode::Greedy });
    if decode == Decode::Fitted && !can_fit {
        wrong_usage("--decode fitted needs a --head from `trieage fit`, or a task with \"examples\" and an enum");
    }
    decode
}

pub fn load_classifier(
    shared: &Shared,
    task: Task,
    head: Option<(Head, PathBuf)>,
    decode: Decode,
) -> Result<(Checkpoint, Classifier)> {
    if task.review_below.is_some() && !matches!(decode, Decode::Exact | Decode::Fitted) {
        say("warning: these answers have no confidence, so the task's \"review_below\" sends none to review");
    }
    let mut shared = shared.clone();
    shared.model = shared.model.or_else(|| Some(head.as_ref()?.0.model().into()));
    let (checkpoint, engine) = shared.load()?;
    let mut classifier = Classifier::new(engine, &checkpoint, task)?;
    match (decode, head) {
        (Decode::Fitted, Some((head, path))) => {
            classifier.use_head(&checkpoint, head).with_context(|| path.display().to_string())?;
        }
        (Decode::Fitted, None) => use_examples(&mut classifier, &checkpoint)?,
        _ => {}
    }
    Ok((checkpoint, classifier))
}

fn use_examples(classifier: &mut Classifier, checkpoint: &Checkpoint) -> Result<()> {
    let count = classifier.prepared.task.examples.len();
    let source = classifier.use_examples(checkpoint, &progress::stages());
    match source.context("cannot fit the task's examples, which --decode greedy does without")? {
        Source::Cache => {}
        Source::Fit(Ok(path)) => {
            say(format_args!("Fitted the task's {count} examples, and kept the head in {}.", path.display()));
        }
        Source::Fit(Err(cause)) => say(format_args!(
            "warning: the head is fitted anew each time ({cause:#}); set TRIEAGE_CACHE to a writable folder"
        )),
    }
    Ok(())
}
