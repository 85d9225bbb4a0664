//! A request is accepted once its body has come, within the limits, and it has a place in the queue.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::EXPECT;
use futures_util::StreamExt;
use hyper::body::Body;
use tokio::sync::OwnedSemaphorePermit;

use super::App;
use super::error::{ApiError, Result};
use super::fields::Fields;
use super::service::Service;
use crate::records::parse_strict;

const MAX_BODY_BYTES: usize = 2 << 20;

/// Many clients read no reply before they have sent everything, so a body up to this size is read before its 413.
const MAX_DISCARDED_BYTES: usize = 16 * MAX_BODY_BYTES;

pub struct Accepted {
    pub service: Arc<Service>,
    body: Vec<u8>,
    /// Its place in the queue, until the last of its work is done or dropped.
    place: Arc<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<App>> for Accepted {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let too_slow =
            |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive; send it again");
        let body = tokio::time::timeout(app.client_timeout, read_body(request)).await.map_err(too_slow)??;
        let service = app.service()?.clone();
        let full = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again in a second");
        Ok(Self { service, body, place: Arc::new(app.queue.clone().try_acquire_owned().map_err(full)?) })
    }
}

impl Accepted {
    /// Gives the body to `prepare` on a thread where it may take its time.
    pub async fn prepare<T: Send + 'static>(&mut self, prepare: fn(&Service, Fields) -> Result<T>) -> Result<T> {
        let (service, body, place) = (self.service.clone(), std::mem::take(&mut self.body), self.place.clone());
        let work = move || {
            let _held_even_if_the_client_leaves = place;
            let not_json = |cause| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {cause}"));
            let text = str::from_utf8(&body).map_err(|error| not_json(error.to_string()))?;
            let value =
                parse_strict(text.trim_start_matches('\u{FEFF}')).map_err(|error| not_json(error.to_string()))?;
            prepare(&service, Fields::of_body(value)?)
        };
        tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
    }

    /// Up to `wanted` more places, but no more than half of the free ones.
    pub fn more_places(&self, wanted: usize) -> Option<OwnedSemaphorePermit> {
        let queue = self.place.semaphore();
        queue.clone().try_acquire_many_owned(wanted.min(queue.available_permits() / 2) as u32).ok()
    }
}

async fn read_body(request: Request) -> Result<Vec<u8>> {
    let too_large = || {
        let message = format!("the body is over the limit of {} MiB; send less at a time", MAX_BODY_BYTES >> 20);
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    };
    let waits_for_leave = request.headers().contains_key(EXPECT);
    let most = if waits_for_leave { MAX_BODY_BYTES } else { MAX_DISCARDED_BYTES };
    if request.body().size_hint().lower() > most as u64 {
        return too_large();
    }
    let (mut chunks, mut body, mut length) = (request.into_body().into_data_stream(), Vec::new(), 0);
    while length <= MAX_DISCARDED_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("a broken body: {error}")))?;
        length += chunk.len();
        if length <= MAX_BODY_BYTES {
            body.extend_from_slice(&chunk);
        }
    }
    if length > MAX_BODY_BYTES { too_large() } else { Ok(body) }
}
