//! One ticket at a time: its request, and then its row. Whoever runs the scheduler does what lies between.

use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};

use super::Prepared;
use super::fitted::message_of;
use super::method::{Decode, Method, Options};
use crate::engine::decode::Answer;
use crate::engine::{Engine, Request};
use crate::records::{Action, Problem, ResultRow, Shortened, Ticket};

/// A way to answer a task's tickets that is ready on the device. Any thread may use it.
pub struct Answering {
    decode: Decode,
    method: Method,
    review_below: f64,
}

/// A ticket whose answer is awaited.
pub struct Asked {
    pub ticket: Ticket,
    shortened: Option<Shortened>,
}

impl Answering {
    pub fn new(engine: &mut Engine, prepared: &Prepared, options: &Options) -> Result<Self> {
        let method = Method::new(engine, prepared, options)?;
        Ok(Self { decode: options.decode, method, review_below: options.review_threshold(&prepared.task) })
    }

    /// The ticket's request, or why it can have none.
    pub fn request(&self, prepared: &Prepared, ticket: Ticket) -> (Asked, Result<Request, String>) {
        let mut shortened = None;
        let request = ticket.text.as_deref().map_err(|cause| anyhow!("{cause}")).and_then(|text| {
            let short;
            (short, shortened) = prepared.shortened(text, self.decode)?.unzip();
            self.method.request(prepared, short.as_deref().unwrap_or(text), text)
        });
        (Asked { ticket, shortened }, request.map_err(|error| format!("{error:#}")))
    }

    /// The row of a last attempt: what would be tried again goes to review.
    pub fn row(&self, prepared: &Prepared, asked: &Asked, answer: &mut Answer) -> ResultRow {
        self.method.spell(prepared, answer);
        let mut row = ResultRow { shortened: asked.shortened, ..prepared.judge(&asked.ticket, answer) };
        if let (Decode::Fitted, Ok(text)) = (self.decode, &asked.ticket.text) {
            let words = |text: &str| text.split_whitespace().count();
            row.unread_words = NonZeroUsize::new(words(text).saturating_sub(words(&message_of(text))));
        }
        if row.action == Action::Retry {
            row.action = Action::Review;
        }
        self.method.add_probabilities(prepared, answer, &mut row);
        if let Some(confidence) = row.confidence.filter(|&confidence| confidence < self.review_below) {
            row.message = Some(format!("the confidence, {confidence:.3}, is below {}", self.review_below));
            (row.problem, row.action) = (Some(Problem::Uncertain), Problem::Uncertain.action());
        }
        row
    }
}
