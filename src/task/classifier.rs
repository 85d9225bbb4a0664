//! Answers a stream of tickets: prompt, decode, gate, and at most one retry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::answering::{Answering, Asked};
use super::fitted::Installed;
use super::method::{Decode, Options};
use super::{Gate, Reply, Task};
use crate::constraint::{Compiled, Compiler, Source, Trie};
use crate::engine::decode::{Answer, Finish};
use crate::engine::{Engine, Scheduler, Sequence};
use crate::model::{Checkpoint, Frame, Tokenizer};
use crate::records::{Action, Attempt, FinishReason, Problem, ResultRow, Ticket, text_hash};

/// Results go out in input order, so a slow ticket holds back later ones. Past this many, reading waits for it.
const MOST_HELD_BACK: usize = 4096;

/// A task on an engine, with its instructions computed once.
pub struct Classifier {
    pub engine: Engine,
    pub prepared: Prepared,
}

/// What every ticket of a task shares.
pub struct Prepared {
    pub task: Task,
    pub tokenizer: Arc<Tokenizer>,
    pub compiled: Compiled,
    pub frame: Frame,
    /// The keys and values of the frame's prefix.
    pub instructions: Sequence,
    /// For `fitted`, once [`Classifier::use_head`] or [`Classifier::use_examples`] has put one on the device.
    pub(super) head: Option<Arc<Installed>>,
    gate: Gate,
}

pub struct Classified {
    pub row: ResultRow,
    /// The tokens and choices behind the row.
    pub answer: Answer,
    /// From being read to being answered, in passes shared with its neighbours.
    pub duration_ms: f64,
}

/// A ticket on its way through the scheduler.
struct InFlight {
    /// Its place in the input.
    index: usize,
    started: Instant,
    first_attempt: Option<Attempt>,
}

impl Classifier {
    pub fn new(mut engine: Engine, checkpoint: &Checkpoint, task: Task) -> Result<Self> {
        let tokenizer = checkpoint.tokenizer.clone();
        let width = checkpoint.config.vocabulary;
        let compiled = match task.is_finite {
            true => Compiled::Trie(Arc::new(Trie::build(&task.fields, &tokenizer, width)?)),
            false => Compiler::new(tokenizer.clone(), width).compile(&Source::Schema(task.schema.clone()))?,
        };
        let frame = checkpoint.chat.frame(&tokenizer, Some(&task.prompt))?;
        let (instructions, gate) = (engine.prefill(frame.prefix())?, Gate::new(&task.schema)?);
        Ok(Self { engine, prepared: Prepared { task, tokenizer, compiled, frame, instructions, head: None, gate } })
    }

    /// Answers one ticket.
    pub fn classify(&mut self, text: &str, options: &Options) -> Result<Classified> {
        Ok(self.classify_all(&[Ticket::from_text(text)], options)?.remove(0))
    }

    pub fn classify_all(&mut self, tickets: &[Ticket], options: &Options) -> Result<Vec<Classified>> {
        let mut results = Vec::with_capacity(tickets.len());
        self.classify_each(tickets.iter().cloned().map(Ok), options, |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }

    /// Hands `sink` one result for each ticket, in input order, in flat memory. If the input or the device fails,
    /// every ticket already read still gets its result before the error is returned.
    pub fn classify_each(
        &mut self,
        tickets: impl Iterator<Item = Result<Ticket>>,
        options: &Options,
        sink: impl FnMut(Classified) -> Result<()>,
    ) -> Result<()> {
        let mut tickets = tickets.fuse();
        self.classify_arriving(|_| tickets.next(), options, sink)
    }

    /// The same for tickets that come in their own time. `next` is told whether it may wait, which it may only when
    /// every result is out. Its `None` then ends the run, and otherwise means that no ticket has arrived.
    pub fn classify_arriving(
        &mut self,
        mut next: impl FnMut(bool) -> Option<Result<Ticket>>,
        options: &Options,
        mut sink: impl FnMut(Classified) -> Result<()>,
    ) -> Result<()> {
        options.check()?;
        let Self { engine, prepared } = self;
        let retries = options.retry && options.decode == Decode::Free;
        let retry_options = Options { decode: Decode::Greedy, ..options.clone() };
        let mut run = Run {
            answering: Answering::new(engine, prepared, options)?,
            retry: retries.then(|| Answering::new(engine, prepared, &retry_options)).transpose()?,
            prepared,
            scheduler: Scheduler::new(engine, options.batch),
            ready: BTreeMap::new(),
        };

        let (mut index, mut written, mut failure) = (0, 0, None);
        loop {
            while failure.is_none() && run.scheduler.has_room() && run.ready.len() < MOST_HELD_BACK {
                match next(written == index) {
                    Some(Ok(ticket)) => {
                        run.start(InFlight { index, started: Instant::now(), first_attempt: None }, ticket);
                        index += 1;
                    }
                    Some(Err(error)) => failure = Some(error),
                    None => break,
                }
            }
            if run.scheduler.is_idle() && run.ready.is_empty() {
                return failure.map_or(Ok(()), Err);
            }
            if let Err(error) = run.scheduler.step() {
                failure = Some(error);
            }
            for ((flight, asked), answer) in run.scheduler.take_finished() {
                run.finish(flight, asked, answer);
            }
            while let Some(result) = run.ready.remove(&written) {
                sink(result)?;
                written += 1;
            }
        }
    }
}

struct Run<'a> {
    prepared: &'a Prepared,
    answering: Answering,
    /// Greedy decoding would repeat a free answer, so its retry is made under the constraint.
    retry: Option<Answering>,
    scheduler: Scheduler<'a, (InFlight, Asked)>,
    /// Results that wait for their turn, by index.
    ready: BTreeMap<usize, Classified>,
}

impl Run<'_> {
    fn answering(&self, flight: &InFlight) -> &Answering {
        self.retry.as_ref().filter(|_| flight.first_attempt.is_some()).unwrap_or(&self.answering)
    }

    fn start(&mut self, flight: InFlight, ticket: Ticket) {
        match self.answering(&flight).request(self.prepared, ticket) {
            (asked, Ok(request)) => self.scheduler.submit((flight, asked), request),
            (asked, Err(cause)) => {
                self.finish(flight, asked, Answer { finish: Finish::Error(cause), ..Answer::default() });
            }
        }
    }

    fn finish(&mut self, flight: InFlight, asked: Asked, mut answer: Answer) {
        let mut row = self.answering(&flight).row(self.prepared, &asked, &mut answer);
        let may_retry = self.retry.is_some() && flight.first_attempt.is_none();
        if may_retry && row.problem.map(Problem::action) == Some(Action::Retry) {
            let ResultRow { raw, finish_reason, problem, message, .. } = row;
            let first_attempt = Some(Attempt { raw, finish_reason, problem, message });
            return self.start(InFlight { first_attempt, ..flight }, asked.ticket);
        }
        row.first_attempt = flight.first_attempt;
        let duration_ms = flight.started.elapsed().as_secs_f64() * 1e3;
        self.ready.insert(flight.index, Classified { row, answer, duration_ms });
    }
}

impl Prepared {
    pub(super) fn judge(&self, ticket: &Ticket, answer: &Answer) -> ResultRow {
        let finish = match answer.finish {
            Finish::Stop => FinishReason::Stop,
            Finish::Length => FinishReason::Length,
            Finish::Ungrounded(_) | Finish::TooComplex(_) | Finish::Error(_) => FinishReason::Error,
        };
        let text = String::from_utf8_lossy(&self.tokenizer.decode(&answer.tokens)).into_owned();
        let reply = Reply { text, finish, error: answer.finish.failure().map(String::from), refusal: None };
        let mut verdict = self.gate.judge(&reply, ticket.text.as_deref().unwrap_or_default());
        if let Finish::Ungrounded(_) = answer.finish {
            (verdict.problem, verdict.action) = (Some(Problem::Ungrounded), Problem::Ungrounded.action());
        }
        ResultRow {
            id: ticket.id.clone(),
            output: verdict.output,
            raw: reply.text,
            finish_reason: finish,
            problem: verdict.problem,
            action: verdict.action,
            message: verdict.message,
            text_hash: ticket.text.as_deref().ok().map(text_hash),
            shortened: None,
            unread_words: None,
            probabilities: None,
            path_probabilities: None,
            confidence: None,
            first_attempt: None,
            duration_ms: None,
        }
    }
}
