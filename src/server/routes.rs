//! Which handler answers which path, and the routes that need no pass.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::metrics::{self, Outcome};
use super::{App, chat, classify, decisions};

/// The page may use what is written in it, and call this server.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; \
                           connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(chat::complete))
        .route("/v1/decisions", post(decisions::openai))
        .route("/v1/systemone", post(decisions::systemone))
        .route("/v1/classify", post(classify::classify))
        .route("/v1/explain", post(classify::explain))
        .route("/v1/models", get(models))
        .route("/metrics", get(show_metrics))
        .route_layer(from_fn_with_state(app.clone(), check_access))
        // Open to all: they hold no secret and start no work.
        .route("/", get(([(CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(include_str!("page.html")))))
        .route("/health", get(health))
        .route("/v1/health", get(health))
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), count))
        .with_state(app)
}

async fn check_access(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    app.access.check(request.headers())?;
    Ok(next.run(request).await)
}

async fn count(State(app): State<Arc<App>>, route: Option<MatchedPath>, request: Request, next: Next) -> Response {
    let (start, is_post) = (Instant::now(), request.method() == Method::POST);
    let response = next.run(request).await;
    let route = route.as_ref().map_or("other", MatchedPath::as_str).to_owned();
    app.metrics.requests.get_or_create(&Outcome { route, status: response.status().as_u16() }).inc();
    if is_post && response.status() == StatusCode::OK {
        app.metrics.request_seconds.observe(start.elapsed().as_secs_f64());
    }
    response
}

async fn health(State(app): State<Arc<App>>) -> Result<Json<Value>> {
    app.service().map(|_| Json(json!({"status": "ok"})))
}

async fn show_metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], app.metrics.text())
}

/// OpenAI's clients read `data`, and TypeSafe's `models`.
async fn models(State(app): State<Arc<App>>) -> Result<Json<Value>> {
    let service = app.service()?;
    let (name, started) = (&service.model, service.started);
    let date = started.strftime("%F").to_string();
    Ok(Json(json!({
        "object": "list",
        "data": [{"id": name, "object": "model", "created": started.as_second(), "owned_by": "trieage"}],
        "models": [{"name": name, "description": "Served by trieage", "release_date": date}],
    })))
}

async fn no_such_route(uri: Uri) -> impl IntoResponse {
    let routes = "/v1/chat/completions, /v1/decisions, /v1/systemone, /v1/classify or /v1/models";
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}; use {routes}", uri.path()))
}

async fn wrong_method(method: Method) -> impl IntoResponse {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}; see the Allow header"))
}
