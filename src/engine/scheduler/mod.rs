//! Continuous batching: requests join and leave between passes, and every pass is shared by all that are running.

mod admission;

use std::collections::VecDeque;

use anyhow::Result;

use super::decode::{Answer, Decoder, Finish, Next};
use super::prefixes::Prefixes;
use super::{Engine, Pass, Sequence, Step, Work};
use crate::backend::{PAGE_SLOTS, Pick};

/// Beside other requests, a step too long for one pass gets one part in this many of each, which keeps passes short.
const PARTS_OF_A_PASS: usize = 4;

pub struct Request {
    /// Computed ahead by [`Engine::prefill`], and shared. With none, see [`Scheduler::keep_prefixes`].
    pub prefix: Sequence,
    /// The rest of the prompt: at least one token.
    pub prompt: Vec<u32>,
    pub decoder: Box<dyn Decoder>,
}

/// Runs requests, each known to the caller by a `Tag` of its own.
pub struct Scheduler<'e, Tag> {
    engine: &'e mut Engine,
    most_running: usize,
    /// The cache less what is held for good, such as a task's instructions.
    usable_entries: usize,
    prefixes: Prefixes,
    waiting: VecDeque<Waiting<Tag>>,
    /// In the order in which they may fill the next pass.
    running: Vec<Running<Tag>>,
    finished: Vec<(Tag, Answer)>,
}

struct Job<Tag> {
    tag: Tag,
    decoder: Box<dyn Decoder>,
    answer: Answer,
    prefix: Sequence,
    /// What follows the prefix, until its first step is done.
    prompt: Vec<u32>,
    /// Whether it starts from the kept prefixes, and adds to them.
    shares_prefixes: bool,
}

struct Waiting<Tag> {
    job: Job<Tag>,
    /// What follows the prompt.
    step: Step,
}

struct Running<Tag> {
    job: Job<Tag>,
    work: Work,
    /// The answers so far to the current step's questions.
    picks: Vec<Pick>,
    /// Whether its first step was too long for one pass.
    is_long: bool,
}

impl<'e, Tag> Scheduler<'e, Tag> {
    /// Runs at most `batch` requests at once, by default as many as one pass holds.
    pub fn new(engine: &'e mut Engine, batch: Option<usize>) -> Self {
        let most_running = batch.unwrap_or(engine.capacity.limits.spans).max(1);
        let (waiting, running, finished) = Default::default();
        let usable_entries = engine.pool.free_pages() * PAGE_SLOTS;
        Self { engine, most_running, usable_entries, prefixes: Prefixes::new(0), waiting, running, finished }
    }

    /// Keeps up to `sequences` prompts and answers, in pages that nothing else needs. A request that brings no prefix
    /// then starts from the longest one that it has in common with them.
    pub fn keep_prefixes(self, sequences: usize) -> Self {
        Self { prefixes: Prefixes::new(sequences), ..self }
    }

    /// For making requests between passes.
    pub fn engine(&mut self) -> &mut Engine {
        self.engine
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

    /// How many requests are running, and how many are waiting.
    pub fn counts(&self) -> (usize, usize) {
        (self.running.len(), self.waiting.len())
    }

    /// Whether some running request is still on its first step.
    pub fn reads_a_prompt(&self) -> bool {
        self.running.iter().any(|running| !running.job.prompt.is_empty())
    }

    /// The tokens that each running request has written so far.
    pub fn written(&self) -> impl Iterator<Item = (&Tag, &[u32])> {
        self.running.iter().map(|Running { job, .. }| (&job.tag, job.answer.tokens.as_slice()))
    }

    /// Each running request's answer so far.
    pub fn answers(&mut self) -> impl Iterator<Item = (&mut Tag, &Answer)> {
        self.running.iter_mut().map(|Running { job, .. }| (&mut job.tag, &job.answer))
    }

    /// Queues a request. One that cannot be run ends at once, with the cause.
    pub fn submit(&mut self, tag: Tag, request: Request) {
        self.follow(tag, Answer::default(), request);
        self.admit();
    }

    /// Queues a request, unless it is too long for the context: then its tag comes back, with the cause.
    pub fn try_submit(&mut self, tag: Tag, request: Request) -> Result<(), (Tag, String)> {
        self.queue(tag, Answer::default(), request)?;
        self.admit();
        Ok(())
    }

    /// Queues a request that writes on in `answer`.
    fn follow(&mut self, tag: Tag, answer: Answer, request: Request) {
        if let Err((tag, cause)) = self.queue(tag, answer, request) {
            self.finished.push((tag, Answer { finish: Finish::Error(cause), ..Answer::default() }));
        }
    }

    fn queue(&mut self, tag: Tag, answer: Answer, request: Request) -> Result<(), (Tag, String)> {
        let Request { prefix, prompt, mut decoder } = request;
        let most_entries = self.usable_entries + prefix.entries() / PAGE_SLOTS * PAGE_SLOTS;
        let (length, context) = (prefix.entries() + prompt.len(), self.engine.capacity.context.min(most_entries));
        // A tree takes more entries than positions.
        let fits = |entries| if length + entries <= most_entries { Ok(()) } else { Err(entries) };
        if let Err(needed) = decoder.reserve(context.saturating_sub(length)).and_then(fits) {
            let cause = format!(
                "too long: the prompt has {length} tokens and the answer needs {needed} more, but the context holds \
                 {context}; shorten the text (--shorten-to N keeps a ticket's start and end), or raise --context if the \
                 model allows"
            );
            return Err((tag, cause));
        }
        let shares_prefixes = self.prefixes.keeps_any() && prefix.entries() == 0;
        let mut job = Job { tag, decoder, answer, prefix, prompt, shares_prefixes };
        let new_rows = job.prompt.len() - self.reusable(&job);
        match job.advance(&[], self.spare_rows(self.running.len() + 1).saturating_sub(new_rows)) {
            Next::Done(finish) => self.finish(job, finish),
            Next::Step(step) => {
                // A step with taps stops before the last layers, so its entries are of no use to others.
                job.shares_prefixes &= step.taps.is_empty();
                self.waiting.push_back(Waiting { job, step });
            }
            Next::Follow(request) => self.follow(job.tag, job.answer, request),
        }
        Ok(())
    }

    /// Drops the requests whose answers are no longer wanted, and frees their places and pages. Returns how many.
    pub fn cancel(&mut self, is_unwanted: impl Fn(&Tag) -> bool) -> usize {
        let before = self.running.len() + self.waiting.len();
        self.waiting.retain(|waiting| !is_unwanted(&waiting.job.tag));
        self.running.retain(|running| !is_unwanted(&running.job.tag));
        let dropped = before - self.running.len() - self.waiting.len();
        if dropped > 0 {
            self.admit();
        }
        dropped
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

    fn run_pass(&mut self) -> Result<()> {
        if self.running.is_empty() {
            return Ok(());
        }
        let (limits, is_alone) = (self.engine.capacity.limits, self.running.len() == 1);
        let mut pass = Pass::new(limits);
        let add = |Running { work, .. }: &mut Running<Tag>| match work.rows_left() > limits.rows && !is_alone {
            true => pass.add_at_most(work, limits.rows / PARTS_OF_A_PASS),
            false => pass.add(work),
        };
        let shares: Vec<_> = self.running.iter_mut().map(add).collect();
        let mut picks = self.engine.run(&pass)?.into_iter();
        let last_line = self.running.iter().filter_map(|running| running.work.line_to_fetch()).max();
        let mut lines = last_line.map_or(Ok(Vec::new()), |last| self.engine.runner.lines(last + 1))?;

        // Those that got no row stay in front, and so go first in the next pass.
        let (spare_rows, mut served) = (self.spare_rows(self.running.len()), Vec::new());
        for (mut running, share) in std::mem::take(&mut self.running).into_iter().zip(shares) {
            let Some(share) = share else {
                self.running.push(running);
                continue;
            };
            running.job.answer.passes += 1;
            running.picks.extend(picks.by_ref().take(share));
            if let Some(line) = running.work.line_to_fetch() {
                running.job.answer.features = std::mem::take(&mut lines[line]);
            }
            served.extend(self.go_on(running, spare_rows));
        }
        self.running.extend(served);
        Ok(())
    }

    /// Moves a request on after a pass that it had rows in. Returns it if it is still running.
    fn go_on(&mut self, mut running: Running<Tag>, spare_rows: usize) -> Option<Running<Tag>> {
        let Running { job, work, picks, .. } = &mut running;
        if job.shares_prefixes && !job.prompt.is_empty() {
            self.prefixes.keep(work.sequence.start(work.sequence.entries().min(job.prompt.len())));
        }
        if work.rows_left() > 0 {
            return Some(running);
        }
        job.prompt.clear();
        match job.advance(&std::mem::take(picks), spare_rows) {
            Next::Step(step) => {
                work.go_on_with(step);
                self.grow(running)
            }
            Next::Done(finish) => {
                // The next turn of a conversation starts with this answer.
                if job.shares_prefixes {
                    self.prefixes.keep(work.sequence.start(work.sequence.entries() - work.step.tree.len()));
                }
                self.finish(running.job, finish);
                None
            }
            Next::Follow(request) => {
                self.follow(running.job.tag, running.job.answer, request);
                None
            }
        }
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
