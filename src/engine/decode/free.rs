//! `free`: the argmax over the whole vocabulary, one token a step.

use std::sync::Arc;

use super::{Answer, Decoder, Finish, Next};
use crate::backend::{Fault, Pick};
use crate::engine::{Engine, Mask, Step};
use crate::model::Tokenizer;

#[derive(Clone)]
pub struct Free {
    any_token: Mask,
    tokenizer: Arc<Tokenizer>,
    max_tokens: usize,
}

impl Free {
    pub fn new(engine: &Engine, tokenizer: Arc<Tokenizer>, max_tokens: usize) -> Self {
        Self { any_token: engine.any_token(), tokenizer, max_tokens }
    }
}

impl Decoder for Free {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        self.max_tokens = self.max_tokens.min(room);
        if room == 0 { Err(1) } else { Ok(self.max_tokens) }
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        let mut step = Step::default();
        if let Some(pick) = picks.first() {
            let token = pick.id?;
            // End-of-sequence does not count towards the limit, so it is looked for first.
            if self.tokenizer.stop_ids().contains(&token) {
                return Ok(Next::Done(Finish::Stop));
            }
            if answer.tokens.len() == self.max_tokens {
                return Ok(Next::Done(Finish::Length));
            }
            answer.tokens.push(token);
            step.chain.push(token);
        }
        step.ask(self.any_token, false);
        Ok(Next::Step(step))
    }
}
