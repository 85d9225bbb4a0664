//! `fitted`: one step, whose hidden states a fitted head turns into a value for each field.

use super::{Answer, Decoder, Finish, Next, reserve_whole};
use crate::backend::{Fault, Pick};
use crate::engine::Step;

/// Takes a step with taps, which has a question for each field. With none, the answer is the step's features.
pub struct Fitted(Option<Step>);

impl Fitted {
    pub fn new(step: Step) -> Self {
        Self(Some(step))
    }
}

impl Decoder for Fitted {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        let step = self.0.as_ref().expect("room is reserved before the step is taken");
        reserve_whole(step.tree_depth(), room, step.rows())
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        if let Some(step) = self.0.take() {
            return Ok(Next::Step(step));
        }
        answer.values = picks.iter().map(|pick| Ok((pick.id?, pick.scores.clone()))).collect::<Result<_, _>>()?;
        Ok(Next::Done(Finish::Stop))
    }
}
