//! A fit from start to end: read the examples' features, choose how deep to go, and solve.

use anyhow::{Context, Result, bail, ensure};

use super::branches::Branches;
use super::depths::{Depths, sum_levels};
use super::examples::{Examples, names_as_examples};
use super::head::Head;
use super::solve::{HeldOut, Point, Solution, solve};
use super::unlabelled::guess_labels;
use crate::backend::LineShape;
use crate::engine::decode::{Answer, Finish};
use crate::engine::{Engine, Request, Scheduler};
use crate::model::{Checkpoint, ProbePlan};
use crate::records::{Ticket, excerpt};
use crate::task::{Classifier, Label, Task};

/// The tickets on which depths are compared, and the fewest that can show a shallow pass to be as accurate.
const MOST_TO_COMPARE: usize = 1000;
const FEWEST_TO_COMPARE: usize = 100;

/// The tickets of a fit without labels. Each takes a pass for every field.
const MOST_UNLABELLED: usize = 1000;

/// For a fit's own arrays, beside the model.
const MOST_BYTES: usize = 5 << 30;

/// Hears that a stage of a fit, named first, has done so many of its steps.
pub type OnProgress<'a> = &'a dyn Fn(&'static str, usize, usize);

pub struct Fit {
    pub head: Head,
    /// In random order. Empty for a fit without labels.
    pub held_out: Vec<HeldOut>,
    pub near_duplicates: usize,
    /// The tickets that were over the task's budget.
    pub shortened: usize,
    /// For each field and value, whether the head gives it to any of its own examples, or to its name.
    pub reachable: Vec<Vec<bool>>,
}

/// A text to read, and the line that it is from unless it is a value's name.
struct Text<'a> {
    text: &'a str,
    line: Option<usize>,
    label: &'a Label,
}

impl Classifier {
    /// Fits a head for this classifier's task. Any head that was in use no longer is.
    pub fn fit(&mut self, checkpoint: &Checkpoint, examples: &Examples, progress: OnProgress) -> Result<Fit> {
        self.prepared.head = None;
        let has_labels = !examples.labels.is_empty();
        let mut order: Vec<usize> = (0..examples.tickets.len()).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut order);
        order.truncate(if has_labels { usize::MAX } else { MOST_UNLABELLED });
        let tickets: Vec<&Ticket> = order.iter().map(|&at| examples.tickets[at]).collect();
        let (read, shortened) = self.prepared.shortened_examples(&tickets)?;
        let read: Vec<&Ticket> = read.iter().map(AsRef::as_ref).collect();
        let labels = match has_labels {
            true => order.iter().map(|&at| examples.labels[at].clone()).collect(),
            false => guess_labels(self, checkpoint, &read, progress)?,
        };
        let names = names_as_examples(&self.prepared.task.fields, &labels);
        check_size(&self.prepared.task, names.len() + tickets.len(), checkpoint.config.hidden)?;

        let named = names.iter().map(|(text, label)| Text { text, line: None, label });
        let written = read.iter().zip(&labels).map(|(ticket, label)| Text {
            text: text_of(ticket),
            line: Some(ticket.line),
            label,
        });
        let texts: Vec<Text> = named.chain(written).collect();
        let (depths, mut solution) = self.learn(checkpoint, &texts, names.len(), progress)?;

        let head = Head::new(&self.prepared, checkpoint, depths, &solution, &tickets, has_labels)?;
        solution.held_out.retain(|_| has_labels);
        solution.held_out.iter_mut().for_each(|held| held.example = order[held.example]);
        let reachable = solution.fields.into_iter().map(|field| field.reachable).collect();
        Ok(Fit { head, held_out: solution.held_out, near_duplicates: solution.near_duplicates, shortened, reachable })
    }

    /// The first `names` of `texts` are values' names.
    fn learn(
        &mut self,
        checkpoint: &Checkpoint,
        texts: &[Text],
        names: usize,
        progress: OnProgress,
    ) -> Result<(Depths, Solution)> {
        let (fields, hidden) = (self.prepared.task.fields.clone(), checkpoint.config.hidden);
        let shape = LineShape { levels: 1, fields: fields.len(), hidden };
        let solve = |points: &[Point]| solve(&points[names..], &points[..names], &fields, &shape);
        let (sample, rest) = texts.split_at(texts.len().min(names + MOST_TO_COMPARE));
        let mut candidates = Depths::candidates(checkpoint.config.layers);
        let is_labelled = |field: usize| sample.iter().any(|text| text.label[field].is_some());
        if sample.len() - names < FEWEST_TO_COMPARE || !(0..fields.len()).all(is_labelled) {
            candidates.drain(..candidates.len() - 1);
        }

        let reading = |done| progress("reading", done, texts.len());
        let mut points = self.read(sample, &candidates, hidden, &reading)?;
        let chosen = match candidates.len() {
            1 => 0,
            _ => shallowest_as_accurate(points.iter().map(|points| solve(points).ok()).collect()),
        };
        let (depths, mut points) = (candidates.swap_remove(chosen), points.swap_remove(chosen));
        let reading = |done| reading(sample.len() + done);
        points.extend(self.read(rest, std::slice::from_ref(&depths), hidden, &reading)?.remove(0));
        progress("solving", 0, 1);
        Ok((depths, solve(&points)?))
    }

    /// The texts' features for each of `candidates`, from passes as deep as the last.
    fn read<'a>(
        &mut self,
        texts: &[Text<'a>],
        candidates: &[Depths],
        hidden: usize,
        progress: &dyn Fn(usize),
    ) -> Result<Vec<Vec<Point<'a>>>> {
        let Self { engine, prepared } = self;
        let levels = candidates[candidates.len() - 1].levels();
        let shape = LineShape { levels: levels.len(), fields: prepared.task.fields.len(), hidden };
        let used: Vec<_> = candidates.iter().map(|depths| depths.used(&levels, &shape)).collect();
        engine.set_probe(&ProbePlan { depths: levels, shape, head: None })?;

        let branches = Branches::new(prepared)?;
        let unread = |&Text { text, label, .. }: &Text<'a>| Point { features: Vec::new(), label, text };
        let mut points: Vec<Vec<Point>> = used.iter().map(|_| texts.iter().map(unread).collect()).collect();
        let place = |at: usize| match texts[at].line {
            Some(line) => format!("line {line}"),
            None => format!("the value {:?}", excerpt(texts[at].text, 60)),
        };
        let requests = texts.iter().map(|text| branches.request(prepared, text.text, &[]));
        run_all(engine, requests, &place, progress, |at, answer| {
            let is_finite = answer.features.iter().all(|feature| feature.is_finite());
            ensure!(is_finite, "a hidden state is not finite; `trieage doctor --model` checks the model");
            for (points, used) in points.iter_mut().zip(&used) {
                points[at].features = sum_levels(&answer.features, used, &shape);
            }
            Ok(())
        })?;
        Ok(points)
    }
}

/// The first solution whose held-out answers are right as often as the last's, with nearly as low a loss.
fn shallowest_as_accurate(solutions: Vec<Option<Solution>>) -> usize {
    let merit = |solution: &Solution| {
        let loss: f64 = solution.fields.iter().map(|field| field.calibration.loss).sum();
        let exact = solution.held_out.iter().filter(|held| held.is_exact()).count();
        (exact as f64 / solution.held_out.len() as f64, loss / solution.held_out.len() as f64)
    };
    let merits: Vec<_> = solutions.iter().map(|solution| solution.as_ref().map(merit)).collect();
    let is_as_good = |merit: &Option<(f64, f64)>| {
        merit.zip(merits[merits.len() - 1]).is_some_and(|(own, deep)| own.0 >= deep.0 && own.1 <= 1.02 * deep.1)
    };
    merits.iter().position(is_as_good).unwrap_or(merits.len() - 1)
}

/// Refuses a fit that would not stay within [`MOST_BYTES`], before it takes any time.
fn check_size(task: &Task, rows: usize, hidden: usize) -> Result<()> {
    let shape = LineShape { levels: 1, fields: task.fields.len(), hidden };
    let values: usize = task.fields.iter().map(|field| field.values.len()).sum();
    // For each row: its kernel, its features, each field's directions, and targets, weights and the head.
    let bytes =
        size_of::<f32>() * rows * (rows + shape.level_width() + (shape.fields + 1) * shape.field_width() + 3 * values);
    ensure!(
        bytes <= MOST_BYTES,
        "a fit of {rows} rows, {} fields and {values} values needs {} GiB, and the limit is {}; use fewer rows or values",
        shape.fields,
        bytes.div_ceil(1 << 30),
        MOST_BYTES >> 30
    );
    Ok(())
}

pub(super) fn text_of(ticket: &Ticket) -> &str {
    ticket.text.as_deref().expect("examples have been checked")
}

/// Gives `sink` each request's place and answer. The first that fails ends the run, with its `place` named.
pub(super) fn run_all(
    engine: &mut Engine,
    requests: impl Iterator<Item = Result<Request>>,
    place: &dyn Fn(usize) -> String,
    progress: &dyn Fn(usize),
    mut sink: impl FnMut(usize, Answer) -> Result<()>,
) -> Result<()> {
    let (mut scheduler, mut requests, mut done) = (Scheduler::new(engine, None), requests.fuse().enumerate(), 0);
    loop {
        while scheduler.has_room()
            && let Some((at, request)) = requests.next()
        {
            scheduler.submit(at, request.with_context(|| place(at))?);
        }
        if scheduler.is_idle() {
            return Ok(());
        }
        scheduler.step()?;
        for (at, answer) in scheduler.take_finished() {
            if let Finish::Error(cause) = &answer.finish {
                bail!("{}: {cause}", place(at));
            }
            sink(at, answer).with_context(|| place(at))?;
            done += 1;
            progress(done);
        }
    }
}
