//! `POST /v1/chat/completions`.

mod constraint;
mod reply;
mod request;
mod text;

use std::convert::Infallible;

use axum::Json;
use axum::http::StatusCode;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::accept::Accepted;
use super::error::{ApiError, Result};
use super::worker::{Event, Events};
use crate::engine::decode::{Answer, Finish};
use crate::records::parse_strict;
use reply::{Ending, Piece, Reply};
use request::{Chat, Plan};
use text::Text;

/// One request's answer on its way to the client.
struct Completion {
    /// Holds its place in the queue.
    accepted: Accepted,
    events: Events,
    text: Text,
    reply: Reply,
}

pub async fn complete(mut accepted: Accepted) -> Result<Response> {
    let Chat { plan, reply, stops, streams } = accepted.prepare(request::read).await?;
    let order = match plan {
        Plan::Write(order) => order,
        Plan::Refuse(cause) if streams => return Ok(event_stream(stream::iter([reply.refusal_chunks(&cause)]))),
        Plan::Refuse(cause) => return Ok(Json(reply.refusal(&cause)).into_response()),
    };
    let events = accepted.service.worker.submit(order, streams || !stops.is_empty());
    let mut completion = Completion { accepted, events, text: Text::new(stops), reply };
    // A request that cannot run must have its 400 before any header is sent.
    let first = completion.next().await?;
    if streams { Ok(completion.streamed(first)) } else { Ok(Json(completion.whole(first).await?).into_response()) }
}

impl Completion {
    async fn whole(mut self, mut whole: Piece) -> Result<Value> {
        while whole.ending.is_none() {
            let Piece { text, logprobs, ending } = self.next().await?;
            whole.text += &text;
            whole.logprobs.extend(logprobs);
            whole.ending = ending;
        }
        Ok(self.reply.whole(whole))
    }

    fn streamed(self, first: Piece) -> Response {
        let opening = vec![self.reply.opening_chunk()];
        let rest = stream::unfold(Some((self, Some(first))), async |state| {
            let (mut completion, first) = state?;
            let piece = if let Some(first) = first { Ok(first) } else { completion.next().await };
            let goes_on = piece.as_ref().is_ok_and(|piece| piece.ending.is_none());
            let chunks = piece.map_or_else(|error| vec![error.body()], |piece| completion.reply.chunks(piece));
            Some((chunks, goes_on.then_some((completion, None))))
        });
        event_stream(stream::iter([opening]).chain(rest))
    }

    /// Waits for the engine, and gives what can be passed on now.
    async fn next(&mut self) -> Result<Piece> {
        match self.events.next().await? {
            Event::TooLong(cause) => Err(ApiError::invalid("messages", cause)),
            Event::Queued => Ok(Piece::default()),
            Event::Wrote(new) => Ok(self.read(&new, 0)),
            Event::Done(answer) => {
                let mut piece = self.read(&answer, self.reply.completion_tokens);
                if piece.ending.is_none() {
                    piece.text += &self.text.finish();
                    piece.ending = Some(match answer.finish {
                        Finish::Stop => self.check_keys(&answer).map(|()| Ending::Complete)?,
                        Finish::Length => Ending::TokenLimit,
                        Finish::TooComplex(cause) | Finish::Ungrounded(cause) => {
                            return Err(ApiError::new(StatusCode::BAD_REQUEST, cause));
                        }
                        Finish::Error(cause) => return Err(ApiError::internal(cause)),
                    });
                }
                Ok(piece)
            }
        }
    }

    /// In an object that declares no keys, the masks cannot stop one from coming twice.
    fn check_keys(&self, answer: &Answer) -> Result<()> {
        if !self.reply.form.is_json {
            return Ok(());
        }
        let text = self.accepted.service.tokenizer.decode(&answer.tokens);
        parse_strict(&String::from_utf8_lossy(&text)).map(drop).map_err(|cause| {
            let message = format!("the model's JSON is not strict ({cause}); give a schema that lists its properties");
            ApiError::new(StatusCode::BAD_REQUEST, message)
        })
    }

    /// Token by token, so that where a stop string ends the reply does not depend on how many tokens a pass wrote.
    fn read(&mut self, answer: &Answer, first: usize) -> Piece {
        let (tokenizer, mut piece) = (&self.accepted.service.tokenizer, Piece::default());
        self.reply.cached_tokens = answer.cached;
        for (index, &token) in answer.tokens.iter().enumerate().skip(first) {
            self.reply.completion_tokens += 1;
            piece.logprobs.extend(answer.logprobs.get(index).map(|seen| reply::logprobs(tokenizer, token, seen)));
            let bytes = tokenizer.bytes(token).filter(|_| !tokenizer.is_added(token));
            let (text, is_stopped) = self.text.push(bytes.unwrap_or_default());
            piece.text += &text;
            if is_stopped {
                piece.ending = Some(Ending::StopString);
                break;
            }
        }
        piece
    }
}

fn event_stream(chunks: impl stream::Stream<Item = Vec<Value>> + Send + 'static) -> Response {
    let data = chunks.flat_map(stream::iter).map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
    let events = data.map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
    // nginx would otherwise hold the tokens back.
    ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
}
