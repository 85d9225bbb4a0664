//! Decoding under a general grammar: forced text joins the next pass, whose mask is computed while its layers run.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Error, Result};

use super::{Answer, Decoder, Finish, ForcedTokens, Fork, Next, Writing};
use crate::backend::{Bitmask, Fault, Pick};
use crate::constraint::Cursor;
use crate::engine::{Mask, Step};
use crate::model::Tokenizer;

pub(super) struct Guided {
    /// Shared with the thread that computes the step's mask.
    place: Arc<Mutex<Place>>,
    forced: ForcedTokens,
    any_token: Mask,
    tokenizer: Arc<Tokenizer>,
    writing: Writing,
}

/// How far the answer is in its grammar.
struct Place {
    cursor: Cursor,
    /// Why the last step had no mask. Its pick then means nothing.
    failure: Option<Error>,
}

impl Guided {
    pub fn new(
        cursor: Cursor,
        forced: ForcedTokens,
        any_token: Mask,
        tokenizer: Arc<Tokenizer>,
        writing: Writing,
    ) -> Self {
        Self { place: Arc::new(Mutex::new(Place { cursor, failure: None })), forced, any_token, tokenizer, writing }
    }

    /// Writes the token that was picked, if any, and what the grammar forces after it. Says if that ends the answer.
    fn write(&self, chosen: Option<u32>, picks: &[Pick], answer: &mut Answer) -> Result<Option<Finish>> {
        let cursor = &mut lock(&self.place).cursor;
        if let Some(token) = chosen {
            if self.tokenizer.stop_ids().contains(&token) {
                return Ok(Some(Finish::Stop));
            }
            if self.writing.is_at_limit(answer) {
                return Ok(Some(Finish::Length));
            }
            cursor.consume(token)?;
            let likeliest = picks[0].logprobs.iter().flat_map(|logprobs| &logprobs.top);
            answer.forks.push(Fork {
                at: answer.tokens.len(),
                allowed: likeliest.map(|&(token, logprob)| (token, f64::from(logprob).exp())).collect(),
                unmasked: picks.get(1).and_then(|unmasked| unmasked.id.ok()),
            });
            self.writing.write(answer, token, Some(&picks[0]));
        }
        if self.forced == ForcedTokens::TakeNoStep {
            for token in cursor.take_forced()? {
                if self.writing.is_at_limit(answer) {
                    return Ok(Some(Finish::Length));
                }
                self.writing.write(answer, token, None);
            }
        }
        Ok(cursor.is_complete().then_some(Finish::Stop))
    }

    /// Computes the `new` tokens, and asks for the answer's token `at`.
    fn step(&self, new: &[u32], at: usize) -> Step {
        let (mut step, place) = (Step::chain(new), self.place.clone());
        step.ask(self.any_token, false);
        step.questions[0].draw = self.writing.draw(at);
        step.late_mask = Some(Arc::new(move |width| {
            let place = &mut *lock(&place);
            place.cursor.mask().unwrap_or_else(|error| {
                place.failure = Some(error);
                Bitmask::new(width, [])
            })
        }));
        if self.writing.unmasked_choices {
            step.ask(self.any_token, false);
        }
        step
    }
}

impl Decoder for Guided {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        self.writing.reserve(room)
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        let (computed, failure) = (answer.tokens.len(), lock(&self.place).failure.take());
        let written = match failure {
            Some(error) => Err(error),
            None => self.write(picks.first().map(|pick| pick.id).transpose()?, picks, answer),
        };
        Ok(match written {
            Ok(None) => Next::Step(self.step(&answer.tokens[computed..], answer.tokens.len())),
            Ok(Some(finish)) => Next::Done(finish),
            Err(error) => Next::Done(Finish::TooComplex(format!("{error:#}"))),
        })
    }
}

fn lock(place: &Mutex<Place>) -> MutexGuard<'_, Place> {
    place.lock().expect("a panic under this lock ends the pass")
}
