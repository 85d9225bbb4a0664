//! `free`: a pick from the whole vocabulary, one token a step.

use std::sync::Arc;

use super::{Answer, Decoder, Finish, Next, Writing};
use crate::backend::{Fault, Pick};
use crate::engine::{Mask, Step};
use crate::model::Tokenizer;

pub(super) struct Free {
    pub any_token: Mask,
    pub tokenizer: Arc<Tokenizer>,
    pub writing: Writing,
}

impl Decoder for Free {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        self.writing.reserve(room)
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        let mut step = Step::default();
        if let Some(pick) = picks.first() {
            let token = pick.id?;
            // End-of-sequence does not count towards the limit, so it is looked for first.
            if self.tokenizer.stop_ids().contains(&token) {
                return Ok(Next::Done(Finish::Stop));
            }
            if self.writing.is_at_limit(answer) {
                return Ok(Next::Done(Finish::Length));
            }
            self.writing.write(answer, token, Some(pick));
            step.chain.push(token);
        }
        step.ask(self.any_token, false);
        step.questions[0].draw = self.writing.draw(answer.tokens.len());
        Ok(Next::Step(step))
    }
}
