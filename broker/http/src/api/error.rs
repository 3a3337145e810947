//! A refusal as JSON, with the status that fits its cause.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use millrace_state::metadata::NodeId;
use millrace_wire::{ErrorCode, WireError};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct ApiError {
    #[serde(skip)]
    pub(super) status: StatusCode,
    #[serde(skip)]
    retry_after: Option<Duration>,
    code: Cow<'static, str>,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, retry_after: None, code: code.into(), message: message.into() }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID_REQUEST", message)
    }

    pub(super) fn unreachable(broker: NodeId, why: impl Display) -> Self {
        let message = format!("cannot ask broker {broker}: {why}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "BROKER_NOT_AVAILABLE", message)
    }

    pub(super) fn kafka(code: ErrorCode, message: impl Into<String>) -> Self {
        let name = shouted(&format!("{code:?}"));
        Self { status: status(code), retry_after: None, code: name.into(), message: message.into() }
    }

    /// A broker's answer about `subject`.
    pub(super) fn refused(code: ErrorCode, broker: NodeId, subject: impl Display) -> Self {
        let why = match code {
            // The user's own rights were checked before asking.
            _ if status(code) == StatusCode::FORBIDDEN => {
                "the brokers' own principal lacks the right; add it to super.users"
            }
            ErrorCode::NotLeaderOrFollower | ErrorCode::NotCoordinator => "it has moved; try again",
            ErrorCode::MessageTooLarge => "the records are over the topic's max.message.bytes",
            ErrorCode::NotEnoughReplicas => "fewer replicas are in sync than min.insync.replicas",
            ErrorCode::KafkaStorageError => "its disk is full or has failed",
            ErrorCode::CoordinatorLoadInProgress => "its coordinator is loading; try again",
            _ => &code.to_string(),
        };
        Self::kafka(code, format!("broker {broker} refused {subject}: {why}"))
    }

    pub(super) fn check(code: i16, broker: NodeId, subject: impl Display) -> Result<(), Self> {
        ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(Self::refused(code, broker, subject)))
    }

    pub(super) fn is(&self, code: ErrorCode) -> bool {
        self.code == shouted(&format!("{code:?}"))
    }
}

/// `NotCoordinator` as Kafka spells it: `NOT_COORDINATOR`.
fn shouted(name: &str) -> String {
    let mut shouted = String::new();
    for letter in name.chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !shouted.is_empty() {
            shouted.push('_');
        }
        shouted.push(letter.to_ascii_uppercase());
    }
    shouted
}

fn status(code: ErrorCode) -> StatusCode {
    use ErrorCode::*;
    match code {
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            StatusCode::FORBIDDEN
        }
        UnknownTopicOrPartition | UnknownTopicId | GroupIdNotFound => StatusCode::NOT_FOUND,
        MessageTooLarge | RecordListTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        InvalidTopicException | InvalidRecord | InvalidTimestamp | InvalidGroupId | InvalidRequest => {
            StatusCode::BAD_REQUEST
        }
        ThrottlingQuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
        RequestTimedOut => StatusCode::GATEWAY_TIMEOUT,
        CorruptMessage => StatusCode::INTERNAL_SERVER_ERROR,
        _ if code.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl From<WireError> for ApiError {
    fn from(error: WireError) -> Self {
        Self::kafka(ErrorCode::UnknownServerError, format!("a message between brokers is malformed: {error}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(serde_json::json!({ "error": self }))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="Millrace", charset="UTF-8""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        if let Some(wait) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        }
        response
    }
}
