//! The engine's thread: it takes requests from every route between passes, and sends back what they have written.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::error::{ApiError, Result};
use super::metrics::Metrics;
use crate::engine::decode::Answer;
use crate::engine::{Engine, Request, Scheduler};

/// How many prompts are kept for their prefixes, as far as the cache's pages allow.
const KEPT_PREFIXES: usize = 256;

/// Finishes a request with what only the engine can give it, such as masks on the device. It must be quick.
pub type Order = Box<dyn FnOnce(&mut Engine) -> Result<Request> + Send>;

/// The channels need no bounds of their own: the queue bounds the orders, and the context an answer's tokens.
pub struct Worker(UnboundedSender<(Order, Client)>);

pub struct EngineLoop {
    engine: Engine,
    orders: UnboundedReceiver<(Order, Client)>,
    metrics: Arc<Metrics>,
}

pub enum Event {
    /// It does not fit the context, for this reason.
    TooLong(String),
    /// It will run. Only for a request that is followed.
    Queued,
    /// The tokens since the last event, with their log-probabilities. Only for a request that is followed.
    Wrote(Answer),
    /// The whole answer.
    Done(Answer),
}

/// What becomes of one request. Dropping this cancels it.
pub struct Events(UnboundedReceiver<Result<Event>>);

/// The engine's end of [`Events`].
struct Client {
    events: UnboundedSender<Result<Event>>,
    is_followed: bool,
    /// With those of its prefix.
    prompt_tokens: usize,
    /// The answer's tokens so far, once it has been in a pass.
    seen: Option<usize>,
}

impl Worker {
    pub fn new(engine: Engine, metrics: Arc<Metrics>) -> (Self, EngineLoop) {
        let (sender, orders) = unbounded_channel();
        (Self(sender), EngineLoop { engine, orders, metrics })
    }

    pub fn submit(&self, order: Order, is_followed: bool) -> Events {
        let (events, receiver) = unbounded_channel();
        // If the loop has ended, the client is dropped, and its events say so.
        let _ = self.0.send((order, Client { events, is_followed, prompt_tokens: 0, seen: None }));
        Events(receiver)
    }

    /// The answer, or why the request is too long.
    pub async fn answer(&self, order: Order) -> Result<std::result::Result<Answer, String>> {
        match self.submit(order, false).next().await? {
            Event::Done(answer) => Ok(Ok(answer)),
            Event::TooLong(cause) => Ok(Err(cause)),
            Event::Queued | Event::Wrote(_) => unreachable!("it is not followed"),
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.0.is_closed()
    }
}

impl Events {
    pub async fn next(&mut self) -> Result<Event> {
        self.0.recv().await.unwrap_or_else(|| Err(ApiError::device_failed()))
    }
}

impl EngineLoop {
    /// Runs until the [`Worker`] is dropped, or the device fails.
    pub fn run(self) -> anyhow::Result<()> {
        let Self { mut engine, mut orders, metrics } = self;
        let mut scheduler = Scheduler::new(&mut engine, None).keep_prefixes(KEPT_PREFIXES);
        loop {
            if scheduler.is_idle() {
                let Some((order, client)) = orders.blocking_recv() else { return Ok(()) };
                start(&mut scheduler, order, client);
            }
            for _ in 0..orders.len() {
                let Ok((order, client)) = orders.try_recv() else { break };
                start(&mut scheduler, order, client);
            }
            metrics.cancelled.inc_by(scheduler.cancel(|client| client.events.is_closed()) as u64);
            show_counts(&scheduler, &metrics);

            let seconds = if scheduler.reads_a_prompt() { &metrics.prompt_seconds } else { &metrics.predicted_seconds };
            let (started, has_rows) = (Instant::now(), scheduler.counts().0 > 0);
            if let Err(error) = scheduler.step() {
                // Health fails before any client hears of it.
                orders.close();
                let failure = ApiError::internal(&error);
                scheduler.take_finished().iter().for_each(|(client, _)| client.send(Err(failure.clone())));
                return Err(error);
            }
            seconds.inc_by(started.elapsed().as_secs_f64());
            metrics.passes.inc_by(has_rows.into());
            show_counts(&scheduler, &metrics);

            for (client, answer) in scheduler.answers().filter(|(_, answer)| answer.passes > 0) {
                client.pass_on_new_tokens(answer, &metrics);
            }
            for (mut client, answer) in scheduler.take_finished() {
                client.count(&answer, &metrics);
                client.send(Ok(Event::Done(answer)));
            }
        }
    }
}

fn start(scheduler: &mut Scheduler<Client>, order: Order, mut client: Client) {
    let request = match order(scheduler.engine()) {
        Ok(request) => request,
        Err(error) => return client.send(Err(error)),
    };
    client.prompt_tokens = request.prefix.entries() + request.prompt.len();
    let follower = client.is_followed.then(|| client.events.clone());
    match scheduler.try_submit(client, request) {
        Ok(()) => follower.into_iter().for_each(|events| drop(events.send(Ok(Event::Queued)))),
        Err((client, cause)) => client.send(Ok(Event::TooLong(cause))),
    }
}

fn show_counts(scheduler: &Scheduler<Client>, metrics: &Metrics) {
    let (running, waiting) = scheduler.counts();
    metrics.processing.set(running as i64);
    metrics.deferred.set(waiting as i64);
}

impl Client {
    /// One that has left is cancelled before the next pass.
    fn send(&self, event: Result<Event>) {
        let _ = self.events.send(event);
    }

    fn pass_on_new_tokens(&mut self, answer: &Answer, metrics: &Metrics) {
        let first = self.count(answer, metrics);
        if self.is_followed && first < answer.tokens.len() {
            let (tokens, logprobs) = (&answer.tokens[first..], answer.logprobs.get(first..).unwrap_or_default());
            let (tokens, logprobs, cached) = (tokens.to_vec(), logprobs.to_vec(), answer.cached);
            self.send(Ok(Event::Wrote(Answer { tokens, logprobs, cached, ..Answer::default() })));
        }
    }

    /// Counts what is new in `answer`, and returns the index of its first new token.
    fn count(&mut self, answer: &Answer, metrics: &Metrics) -> usize {
        if self.seen.is_none() && answer.passes > 0 {
            metrics.cached_tokens.inc_by(answer.cached as u64);
            metrics.prompt_tokens.inc_by(self.prompt_tokens.saturating_sub(answer.cached) as u64);
        }
        let first = self.seen.replace(answer.tokens.len()).unwrap_or(0);
        metrics.predicted_tokens.inc_by((answer.tokens.len() - first) as u64);
        first
    }
}
