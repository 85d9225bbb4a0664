//! `POST /v1/classify` gives the rows of `trieage classify`. `POST /v1/explain` adds the answer's way through the trie.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::accept::Accepted;
use super::error::{ApiError, Result};
use super::fields::{Fields, check_count};
use super::service::Service;
use crate::constraint::Compiled;
use crate::engine::decode::{Answer, Finish};
use crate::engine::{Engine, Request};
use crate::records::{ResultRow, Ticket};
use crate::task::{Answering, Asked, Decode, Options, Prepared};

const MOST_TICKETS: usize = 1000;

/// Of one request's tickets. They fill a pass, and other requests wait behind no more than these.
const MOST_IN_FLIGHT: usize = 64;

/// Of a wider fork, the most probable tokens are shown.
const SHOWN_AT_A_FORK: usize = 8;

pub struct ServedTask {
    prepared: Prepared,
    answering: Answering,
    /// Gives the same answers, and keeps the probabilities at the forks where there are any.
    explaining: Answering,
}

/// A ticket that is ready to run, or whose row will say why it cannot.
struct Pending {
    asked: Asked,
    request: std::result::Result<Request, String>,
}

enum Body {
    Text(Box<Pending>),
    Tickets(Vec<Pending>),
}

#[derive(Serialize)]
struct Results {
    results: Vec<ResultRow>,
}

impl ServedTask {
    pub fn new(engine: &mut Engine, prepared: Prepared, options: &Options) -> anyhow::Result<Self> {
        let probabilities = options.decode == Decode::Greedy && prepared.task.is_finite;
        let with_probabilities = Options { probabilities, ..options.clone() };
        let answering = Answering::new(engine, &prepared, options)?;
        let explaining = Answering::new(engine, &prepared, &with_probabilities)?;
        Ok(Self { prepared, answering, explaining })
    }
}

pub async fn classify(mut accepted: Accepted) -> Result<Response> {
    let body = accepted.prepare(read_body).await?;
    let (service, answering) = (&accepted.service, &task_of(&accepted.service)?.answering);
    match body {
        Body::Text(ticket) => Ok(Json(answer_one(service, answering, *ticket).await?.0).into_response()),
        Body::Tickets(tickets) => {
            let places = accepted.more_places(tickets.len().clamp(1, MOST_IN_FLIGHT) - 1);
            let in_flight = 1 + places.as_ref().map_or(0, |places| places.num_permits());
            let rows = stream::iter(tickets).map(|ticket| answer_among_others(service, answering, ticket));
            Ok(Json(Results { results: rows.buffered(in_flight).try_collect().await? }).into_response())
        }
    }
}

pub async fn explain(mut accepted: Accepted) -> Result<Json<Value>> {
    let ticket = accepted.prepare(|service, body| read_text(service, &task_of(service)?.explaining, body)).await?;
    let task = task_of(&accepted.service)?;
    let (row, answer) = answer_one(&accepted.service, &task.explaining, ticket).await?;
    Ok(Json(json!({"result": row, "path": path(&task.prepared, &answer), "passes": answer.passes})))
}

fn task_of(service: &Service) -> Result<&ServedTask> {
    let message = "this server has no task; start it with --task tickets, --task FILE, --schema FILE or --head FILE";
    service.task.as_ref().ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, message))
}

fn read_body(service: &Service, mut body: Fields) -> Result<Body> {
    let task = task_of(service)?;
    let Some(tickets) = body.optional::<Vec<Map<String, Value>>>("tickets")? else {
        return read_text(service, &task.answering, body).map(Box::new).map(Body::Text);
    };
    body.finish(|key| key == "model")?;
    check_count("tickets", tickets.len(), 0..=MOST_TICKETS)?;
    let pending = |(object, number)| {
        let (asked, request) = task.answering.request(&task.prepared, Ticket::from_object(object, number, number));
        Pending { asked, request }
    };
    Ok(Body::Tickets(tickets.into_iter().zip(1..).map(pending).collect()))
}

fn read_text(service: &Service, answering: &Answering, mut body: Fields) -> Result<Pending> {
    let mut ticket = Ticket::from_text(&body.required::<String>("text")?);
    ticket.id = body.take("id").unwrap_or(ticket.id);
    if ticket.id.is_f64() {
        return Err(body.invalid("id", "is a number whose digits cannot be kept exactly; put it in quotes"));
    }
    body.finish(|key| key == "model")?;
    let (asked, request) = answering.request(&task_of(service)?.prepared, ticket);
    Ok(Pending { asked, request })
}

/// A lone ticket that cannot be run is a bad request.
async fn answer_one(service: &Service, answering: &Answering, ticket: Pending) -> Result<(ResultRow, Answer)> {
    let mut answer = run(service, ticket.request).await?.map_err(|cause| ApiError::invalid("text", cause))?;
    Ok((answering.row(&task_of(service)?.prepared, &ticket.asked, &mut answer), answer))
}

/// Among others it has a row that says why, as in a file, and they go on.
async fn answer_among_others(service: &Service, answering: &Answering, ticket: Pending) -> Result<ResultRow> {
    let failed = |cause| Answer { finish: Finish::Error(cause), ..Answer::default() };
    let mut answer = run(service, ticket.request).await?.unwrap_or_else(failed);
    Ok(answering.row(&task_of(service)?.prepared, &ticket.asked, &mut answer))
}

async fn run(
    service: &Service,
    request: std::result::Result<Request, String>,
) -> Result<std::result::Result<Answer, String>> {
    match request {
        Ok(request) => service.worker.answer(Box::new(|_| Ok(request))).await,
        Err(cause) => Ok(Err(cause)),
    }
}

/// Each token of the answer. At a fork, also the tokens that were allowed there, the chosen one first.
fn path(prepared: &Prepared, answer: &Answer) -> Vec<Value> {
    let text = |token| String::from_utf8_lossy(prepared.tokenizer.bytes(token).unwrap_or_default());
    let mut place = if let Compiled::Trie(trie) = &prepared.compiled { Some((trie, trie.root())) } else { None };
    let step = |(at, &token): (usize, &u32)| {
        let edges = place.map_or(&[][..], |(trie, node)| trie.edges(node));
        place = place.and_then(|(trie, node)| Some((trie, trie.next(node, token)?)));
        let fork = answer.forks.iter().find(|fork| fork.at == at);
        // A fitted head and `exact` choose whole values, so their forks have no probabilities of their own.
        let mut allowed: Vec<(u32, Option<f64>)> = match fork.filter(|fork| !fork.allowed.is_empty()) {
            Some(fork) => fork.allowed.iter().map(|&(token, probability)| (token, Some(probability))).collect(),
            None => edges.iter().map(|edge| (edge.token, None)).collect(),
        };
        let rank =
            |&(other, probability): &(u32, Option<f64>)| if other == token { 2.0 } else { probability.unwrap_or(0.0) };
        allowed.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
        if fork.is_none() && allowed.len() < 2 {
            return json!({"token": text(token)});
        }
        let shown =
            allowed.iter().take(SHOWN_AT_A_FORK).map(|&(token, p)| json!({"token": text(token), "probability": p}));
        json!({"token": text(token), "fork": shown.collect::<Value>(), "more": allowed.len().saturating_sub(SHOWN_AT_A_FORK)})
    };
    answer.tokens.iter().enumerate().map(step).collect()
}
