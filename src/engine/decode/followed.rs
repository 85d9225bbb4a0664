//! An answer in two requests, where the second depends on the first.

use super::{Answer, Decoder, Finish, Next};
use crate::backend::{Fault, Pick};
use crate::engine::Request;

struct Followed<F> {
    first: Box<dyn Decoder>,
    second: Option<F>,
}

impl Request {
    /// Once this request has stopped, the one that `second` makes writes on in the same [`Answer`].
    pub fn followed_by(self, second: impl FnOnce(&Answer) -> Request + Send + 'static) -> Request {
        Request { decoder: Box::new(Followed { first: self.decoder, second: Some(second) }), ..self }
    }
}

impl<F: FnOnce(&Answer) -> Request + Send> Decoder for Followed<F> {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        self.first.reserve(room)
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, spare_rows: usize) -> Result<Next, Fault> {
        Ok(match self.first.advance(picks, answer, spare_rows)? {
            Next::Done(Finish::Stop) => Next::Follow(self.second.take().expect("a request stops once")(answer)),
            next => next,
        })
    }
}
