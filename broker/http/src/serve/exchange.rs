//! One request: its body is read within bounds, and its handler runs against a deadline.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Client;
use super::seats::Seat;
use crate::api::ApiError;

pub const MAX_BODY_BYTES: usize = 2 << 20;
const ALL_BODIES_BYTES: usize = 32 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(40);

/// With its code and message.
type Refusal = (StatusCode, &'static str, &'static str);

const TOO_LARGE: Refusal =
    (StatusCode::PAYLOAD_TOO_LARGE, "BODY_TOO_LARGE", "a request's body may have 2 MiB at most");
const TOO_SLOW: Refusal =
    (StatusCode::REQUEST_TIMEOUT, "BODY_TOO_SLOW", "the request's body took over 10 s to arrive");
const BROKEN: Refusal =
    (StatusCode::BAD_REQUEST, "INVALID_REQUEST", "the request's body is cut short or malformed");
const NO_ROOM: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "BUSY", "other requests' bodies fill the memory; try again");
const NO_ANSWER: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "REQUEST_TIMED_OUT", "the broker found no answer within 40 s");

pub struct Exchanges {
    router: TowerToHyperService<Router>,
    body_bytes: Semaphore,
}

impl Exchanges {
    pub fn new(router: Router) -> Self {
        Self { router: TowerToHyperService::new(router), body_bytes: Semaphore::new(ALL_BODIES_BYTES) }
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        client: &Client,
        seat: &Seat,
    ) -> Result<Response, Infallible> {
        seat.begin_exchange();
        let mut response = self.handle(request, client, seat).await.unwrap_or_else(|(status, code, why)| {
            ([(header::CONNECTION, "close")], ApiError::new(status, code, why)).into_response()
        });
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Ok(response)
    }

    async fn handle(
        &self,
        request: Request<Incoming>,
        client: &Client,
        seat: &Seat,
    ) -> Result<Response, Refusal> {
        let (mut head, body) = request.into_parts();
        let (body, _room) = timeout(BODY_WITHIN, self.read(body)).await.map_err(|_| TOO_SLOW)??;
        head.extensions.insert(client.clone());
        let answering = self.router.call(Request::from_parts(head, Body::from(body)));
        let Ok(response) = seat.hold(timeout(ANSWER_WITHIN, answering)).await.map_err(|_| NO_ANSWER)?;
        Ok(response)
    }

    /// Room is taken as bytes arrive, so a bare claim holds none.
    async fn read(&self, body: Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(TOO_LARGE);
        }
        let take = |bytes: usize| self.body_bytes.try_acquire_many(bytes as u32).map_err(|_| NO_ROOM);
        let (mut whole, mut room) = (Vec::new(), take(0)?);
        let mut chunks = Body::new(body).into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| BROKEN)?;
            if whole.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(TOO_LARGE);
            }
            room.merge(take(chunk.len())?);
            whole.extend_from_slice(&chunk);
        }
        Ok((whole, room))
    }
}
