//! Continuous batching: requests join and leave between passes, and every pass is shared by all that are running.

use std::collections::VecDeque;

use anyhow::Result;

use super::decode::{Answer, Decoder, Finish, Next};
use super::{Engine, Pass, Sequence, Step, Work};
use crate::backend::Pick;

pub struct Request {
    /// Computed ahead by [`Engine::prefill`], and shared.
    pub prefix: Sequence,
    /// The rest of the prompt: at least one token.
    pub prompt: Vec<u32>,
    pub decoder: Box<dyn Decoder>,
}

/// Runs requests, each known to the caller by a `Tag` of its own.
pub struct Scheduler<'e, Tag> {
    engine: &'e mut Engine,
    most_running: usize,
    waiting: VecDeque<Waiting<Tag>>,
    running: Vec<Running<Tag>>,
    finished: Vec<(Tag, Answer)>,
}

struct Job<Tag> {
    tag: Tag,
    decoder: Box<dyn Decoder>,
    answer: Answer,
}

struct Waiting<Tag> {
    job: Job<Tag>,
    prefix: Sequence,
    first_step: Step,
    /// The most entries that it will add to the prefix.
    entries: usize,
}

struct Running<Tag> {
    job: Job<Tag>,
    work: Work,
    /// The answers so far to the current step's questions.
    picks: Vec<Pick>,
}

impl<'e, Tag> Scheduler<'e, Tag> {
    /// Runs at most `batch` requests at once, by default as many as one pass holds.
    pub fn new(engine: &'e mut Engine, batch: Option<usize>) -> Self {
        let most_running = batch.unwrap_or(engine.capacity.limits.spans).max(1);
        Self { engine, most_running, waiting: VecDeque::new(), running: Vec::new(), finished: Vec::new() }
    }

    /// Whether another request would start in the next pass.
    pub fn has_room(&self) -> bool {
        let rows: usize = self.running.iter().map(|running| running.work.rows_left()).sum();
        let held = self.running.len() + self.finished.len();
        self.waiting.is_empty() && held < self.most_running && rows < self.engine.capacity.limits.rows
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }

    /// The tokens that each running request has written so far.
    pub fn written(&self) -> impl Iterator<Item = (&Tag, &[u32])> {
        self.running.iter().map(|Running { job, .. }| (&job.tag, job.answer.tokens.as_slice()))
    }

    /// Queues a request. One that cannot be run ends at once, with the cause.
    pub fn submit(&mut self, tag: Tag, Request { prefix, prompt, decoder }: Request) {
        let mut job = Job { tag, decoder, answer: Answer::default() };
        let (length, context) = (prefix.entries() + prompt.len(), self.engine.capacity.context);
        let answer_room = match job.decoder.reserve(context.saturating_sub(length)) {
            Ok(entries) => entries,
            Err(needed) => {
                let cause = format!(
                    "too long: the prompt has {length} tokens and the answer needs {needed} more, but the context \
                     holds {context}; shorten the text, or raise --context if the model allows"
                );
                return self.finish(job, Finish::Error(cause));
            }
        };
        let spare_rows = self.spare_rows(self.running.len() + 1);
        match job.advance(&[], spare_rows.saturating_sub(prompt.len())) {
            Next::Done(finish) => self.finish(job, finish),
            Next::Step(step) => {
                let (first_step, entries) =
                    (step.after_prompt(&prompt), prompt.len() + answer_room + self.spare_rows(1));
                self.waiting.push_back(Waiting { job, prefix, first_step, entries });
                self.admit();
            }
        }
    }

    /// Runs one pass. An error is the device's: it ends every request, each with that cause.
    pub fn step(&mut self) -> Result<()> {
        if let Err(error) = self.run_pass() {
            let running = std::mem::take(&mut self.running).into_iter().map(|running| running.job);
            for job in running.chain(std::mem::take(&mut self.waiting).into_iter().map(|waiting| waiting.job)) {
                self.finish(job, Finish::Error(format!("{error:#}")));
            }
            return Err(error);
        }
        self.admit();
        Ok(())
    }

    /// The requests that have ended since the last call.
    pub fn take_finished(&mut self) -> Vec<(Tag, Answer)> {
        std::mem::take(&mut self.finished)
    }

    /// Starts waiting requests, in order, while there are places and pages.
    fn admit(&mut self) {
        while self.running.len() < self.most_running
            && let Some(next) = self.waiting.pop_front()
        {
            let wants_line = !next.first_step.taps.is_empty();
            let line = wants_line.then(|| self.engine.lines.take()).flatten();
            if wants_line && line.is_none() {
                return self.waiting.push_front(next);
            }
            match self.engine.pool.fork(&next.prefix, next.entries) {
                Some(sequence) => {
                    let mut work = Work::new(sequence, next.first_step);
                    work.line = line;
                    self.running.push(Running { job: next.job, work, picks: Vec::new() });
                }
                None if self.running.is_empty() => self.finish(next.job, Finish::Error(super::CACHE_FULL.into())),
                None => return self.waiting.push_front(next),
            }
        }
    }

    fn run_pass(&mut self) -> Result<()> {
        if self.running.is_empty() {
            return Ok(());
        }
        let mut pass = Pass::new(self.engine.capacity.limits);
        let shares: Vec<_> = self.running.iter_mut().map(|running| pass.add(&mut running.work)).collect();
        let mut picks = self.engine.run(&pass)?.into_iter();
        let last_line = self.running.iter().filter_map(|running| running.work.line_to_fetch()).max();
        let mut lines = last_line.map_or(Ok(Vec::new()), |last| self.engine.runner.lines(last + 1))?;

        let spare_rows = self.spare_rows(self.running.len());
        for (mut running, share) in std::mem::take(&mut self.running).into_iter().zip(shares) {
            running.job.answer.passes += usize::from(share.is_some());
            running.picks.extend(picks.by_ref().take(share.unwrap_or(0)));
            if let Some(line) = running.work.line_to_fetch() {
                running.job.answer.features = std::mem::take(&mut lines[line]);
            }
            if running.work.rows_left() == 0 {
                match running.job.advance(&std::mem::take(&mut running.picks), spare_rows) {
                    Next::Step(step) => running.work.go_on_with(step),
                    Next::Done(finish) => {
                        self.finish(running.job, finish);
                        continue;
                    }
                }
            }
            self.running.push(running);
        }
        Ok(())
    }

    /// Each request's share of the rows that a pass computes in the time that it takes to read the weights.
    fn spare_rows(&self, requests: usize) -> usize {
        self.engine.capacity.spare_rows / requests
    }

    fn finish(&mut self, job: Job<Tag>, finish: Finish) {
        self.finished.push((job.tag, Answer { finish, ..job.answer }));
    }
}

impl<Tag> Job<Tag> {
    fn advance(&mut self, picks: &[Pick], spare_rows: usize) -> Next {
        let next = self.decoder.advance(picks, &mut self.answer, spare_rows);
        next.unwrap_or_else(|fault| {
            Next::Done(Finish::Error(format!("numeric fault: {fault}; `trieage doctor --model` checks the model")))
        })
    }
}
