//! Every refusal and failure, in the shape that OpenAI's clients read.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::records::excerpt;

/// A message may quote the request, which may be of any length.
const MAX_MESSAGE_CHARS: usize = 600;

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone, Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
    /// The request's field that is at fault.
    param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self { status, message: excerpt(message.as_ref(), MAX_MESSAGE_CHARS), param: None }
    }

    /// A 400. `cause` may be an [`anyhow::Error`], whose whole chain is shown.
    pub fn invalid(param: &str, cause: impl std::fmt::Display) -> Self {
        let param = excerpt(param, MAX_MESSAGE_CHARS / 4);
        let error = Self::new(StatusCode::BAD_REQUEST, format!("{param}: {cause:#}"));
        Self { param: Some(param), ..error }
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{cause:#}"))
    }

    pub fn unavailable(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn device_failed() -> Self {
        Self::unavailable("the device has failed; see the server's log, and start it again")
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            StatusCode::INTERNAL_SERVER_ERROR => "server_error",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": null}})
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let header = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.status, header, Json(self.body())).into_response()
    }
}
