//! What the API needs from the broker that it runs in.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use millrace_state::access::{CLUSTER_NAME, Operation, ResourceType};
use millrace_state::metadata::{Image, NodeId, TopicImage, validate_topic_name};
use millrace_wire::frame::{self, RequestHead};
use millrace_wire::{ErrorCode, TopicPartition};

use super::ApiError;
use crate::Snapshot;

/// What quotas know HTTP's requests by.
pub const CLIENT_ID: &str = "millrace-http";
/// A broker that has stalled must not hold up a page for long.
const PATIENCE: Duration = Duration::from_secs(5);

pub trait Backend: Send + Sync {
    /// The names, in lower case, by which this node may be addressed besides `localhost` and IP addresses.
    fn host_names(&self) -> &[String];

    fn log_in<'a>(&'a self, request: &'a Parts) -> BoxFuture<'a, Result<Arc<dyn Session>, ApiError>>;
}

#[derive(Clone, Copy)]
pub struct Lag {
    pub end_offset: i64,
    pub records: u64,
    pub seconds: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Flow {
    Produced,
    Consumed,
}

/// One request's user, and the broker as that user may use it.
pub trait Session: Send + Sync {
    fn principal(&self) -> String;

    fn broker_id(&self) -> NodeId;

    fn image(&self) -> Arc<Image>;

    /// For filtering lists: a denial is not logged.
    fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool;

    fn check(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), ErrorCode>;

    fn coordinator(&self, group: &str) -> Option<NodeId>;

    /// Sends a whole frame, and gives the answer's frame without its length. Another broker takes the request
    /// for this broker's own, so the user's rights must have been checked before.
    fn exchange(
        &self,
        broker: NodeId,
        frame: Bytes,
        patience: Duration,
    ) -> BoxFuture<'_, Result<Bytes, String>>;

    /// Counts bytes against the user's quota, and tells how long the user has to wait.
    fn charge(&self, flow: Flow, bytes: usize) -> Duration;

    fn snapshot(&self) -> BoxFuture<'_, Arc<Snapshot>>;

    /// For each committed offset, in order. `None` where the leader does not answer.
    fn lag(&self, committed: Vec<(TopicPartition, i64)>) -> BoxFuture<'_, Vec<Option<Lag>>>;
}

pub fn head(api: ApiKey, version: i16) -> RequestHead {
    RequestHead { api, version, correlation_id: 0, client_id: Some(CLIENT_ID.into()) }
}

impl dyn Session {
    pub(super) fn require(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ApiError> {
        self.check(operation, kind, name).map_err(|code| {
            let message = format!("{} needs {operation:?} on {kind:?} {name:?}", self.principal());
            ApiError::kafka(code, message)
        })
    }

    pub(super) fn may_describe_cluster(&self) -> bool {
        self.may(Operation::Describe, ResourceType::Cluster, CLUSTER_NAME)
    }

    pub(super) fn require_describe_cluster(&self) -> Result<(), ApiError> {
        self.require(Operation::Describe, ResourceType::Cluster, CLUSTER_NAME)
    }

    pub(super) fn may_describe_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Topic, name)
    }

    /// The right is checked first, so that a refusal does not tell whether the topic exists.
    pub(super) fn topic(&self, operation: Operation, name: &str) -> Result<Arc<TopicImage>, ApiError> {
        self.require(operation, ResourceType::Topic, name)?;
        validate_topic_name(name).map_err(|why| ApiError::kafka(ErrorCode::InvalidTopicException, why))?;
        self.image().topic_named(name).cloned().ok_or_else(|| {
            ApiError::kafka(ErrorCode::UnknownTopicOrPartition, format!("topic {name:?} does not exist"))
        })
    }

    /// Gives the body of the answer to a frame that starts with `head`.
    pub(super) async fn send(
        &self,
        broker: NodeId,
        head: &RequestHead,
        frame: Bytes,
        extra_wait: Duration,
    ) -> Result<Bytes, ApiError> {
        let patience = PATIENCE + extra_wait;
        let answer = tokio::time::timeout(patience, self.exchange(broker, frame, patience)).await;
        let answer = answer.unwrap_or_else(|_| Err(format!("no answer in {} s", patience.as_secs())));
        let mut answer = answer.map_err(|why| ApiError::unreachable(broker, why))?;
        frame::split_response_head(&mut answer, head.api, head.version)?;
        Ok(answer)
    }

    pub(super) async fn ask<R: Request>(
        &self,
        broker: NodeId,
        version: i16,
        request: R,
    ) -> Result<R::Response, ApiError> {
        let api = ApiKey::try_from(R::KEY).expect("a request has a known key");
        let frame = frame::encode_request(0, Some(CLIENT_ID.into()), version, &request)?;
        let body = self.send(broker, &head(api, version), frame, Duration::ZERO).await?;
        Ok(frame::decode_response::<R>(body, version)?)
    }

    /// Refuses a user who has not waited out an earlier excess.
    pub(super) fn require_quota(&self, flow: Flow) -> Result<(), ApiError> {
        match self.charge(flow, 0) {
            Duration::ZERO => Ok(()),
            wait => {
                let message = format!("{} is over its quota for {} ms", self.principal(), wait.as_millis());
                Err(ApiError::kafka(ErrorCode::ThrottlingQuotaExceeded, message).retry_after(wait))
            }
        }
    }
}
