//! The broker as the JSON API sees it: logins, ACLs and quotas, and Kafka requests to any broker.

mod local;
mod login;
mod remote;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use millrace_http::Snapshot;
use millrace_http::api::{self, ApiError, Flow, Lag};
use millrace_state::access::{Operation, QuotaKey, ResourceType};
use millrace_state::group::Coordinator;
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::{ErrorCode, TopicPartition};
use tokio::sync::Semaphore;

pub use self::login::Logins;
use self::login::log_in;
pub use self::remote::Peers;
use crate::caller::Caller;
use crate::config::BrokerConfig;
use crate::http::Context;
use crate::node::{Node, on_shard};
use crate::shard::Shard;
use crate::{authorize, hosting, metrics};

/// Work on a shard goes on when its HTTP client has left, so the listener's limit does not bound it.
const MAX_JOBS: usize = 256;

pub fn router(context: &Arc<Context>) -> Router {
    let (host_names, jobs) = (host_names(&context.config), Arc::new(Semaphore::new(MAX_JOBS)));
    api::router(Arc::new(Backend { context: context.clone(), host_names, jobs }))
}

/// `/metrics` names topics, groups and folders, as Describe on the cluster lets a Kafka client do.
pub async fn admit_scrape(context: &Arc<Context>, request: Request) -> Result<(), ApiError> {
    let config = &context.config;
    api::check_scrape(&request, &host_names(config))?;
    if config.http.metrics_are_anonymous {
        return Ok(());
    }
    let caller = log_in(context, &request.into_parts().0).await?;
    if !config.authorization.binds(&caller.principal) {
        return Ok(());
    }
    let image = context.image().ok_or_else(starting)?;
    authorize::require(
        config,
        &image,
        &caller,
        Operation::Describe,
        ResourceType::Cluster,
        authorize::CLUSTER,
    )
    .map_err(|_| {
        let message = format!(
            "{} needs Describe on the cluster, unless http.metrics.anonymous is true",
            caller.principal
        );
        ApiError::new(StatusCode::FORBIDDEN, "CLUSTER_AUTHORIZATION_FAILED", message)
    })
}

fn host_names(config: &BrokerConfig) -> Vec<String> {
    let mut names = config.http.allowed_hosts.clone();
    names.push(rustix::system::uname().nodename().to_string_lossy().into_owned());
    names.extend(config.http.address.iter().map(|address| address.host.clone()));
    names.extend(config.listeners.iter().map(|listener| listener.advertised_address(0).0));
    names.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase()).collect()
}

struct Backend {
    context: Arc<Context>,
    host_names: Vec<String>,
    jobs: Arc<Semaphore>,
}

impl api::Backend for Backend {
    fn host_names(&self) -> &[String] {
        &self.host_names
    }

    fn log_in<'a>(&'a self, request: &'a Parts) -> BoxFuture<'a, Result<Arc<dyn api::Session>, ApiError>> {
        Box::pin(async {
            if !self.context.config.quorum.roles.broker {
                let message = "this node is only a controller; the console and the API are on the brokers";
                return Err(ApiError::new(StatusCode::NOT_FOUND, "NOT_A_BROKER", message));
            }
            let node = self.context.node().ok_or_else(starting)?.clone();
            let caller = log_in(&self.context, request).await?;
            Ok(Arc::new(Session { context: self.context.clone(), node, caller, jobs: self.jobs.clone() })
                as _)
        })
    }
}

fn starting() -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "STARTING", "this node is still starting")
        .retry_after(Duration::from_secs(1))
}

struct Session {
    context: Arc<Context>,
    node: Arc<Node>,
    caller: Caller,
    jobs: Arc<Semaphore>,
}

impl Session {
    /// On the last shard, since the first also accepts connections and applies the metadata.
    async fn run<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        work: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
    ) -> Option<T> {
        let job = self.jobs.clone().acquire_owned().await.ok()?;
        let counted = async move |shard| {
            let _job = job;
            work(shard).await
        };
        on_shard(self.node.doors.last()?, counted).await.ok()
    }
}

impl api::Session for Session {
    fn principal(&self) -> String {
        self.caller.principal.to_string()
    }

    fn broker_id(&self) -> NodeId {
        self.node.id
    }

    fn image(&self) -> Arc<Image> {
        self.node.control.image()
    }

    fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        authorize::allows(&self.node.config, &self.image(), &self.caller, operation, kind, name)
    }

    fn check(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), ErrorCode> {
        authorize::require(&self.node.config, &self.image(), &self.caller, operation, kind, name)
    }

    fn coordinator(&self, group: &str) -> Option<NodeId> {
        hosting::home::<Coordinator>(&self.image(), group).map(|(_, leader)| leader)
    }

    fn exchange(
        &self,
        broker: NodeId,
        frame: Bytes,
        patience: Duration,
    ) -> BoxFuture<'_, Result<Bytes, String>> {
        let caller = self.caller.clone();
        let exchange = async move |shard: Rc<Shard>| match broker == shard.node.id {
            true => local::answer(shard, caller, frame).await,
            false => remote::ask(shard, broker, frame, patience).await,
        };
        Box::pin(async { self.run(exchange).await.unwrap_or_else(|| Err("this broker is stopping".into())) })
    }

    fn charge(&self, flow: Flow, bytes: usize) -> Duration {
        let key = match flow {
            Flow::Produced => QuotaKey::ProducerByteRate,
            Flow::Consumed => QuotaKey::ConsumerByteRate,
        };
        self.node.quotas.charge(&self.image(), &self.caller, api::CLIENT_ID, key, bytes)
    }

    fn snapshot(&self) -> BoxFuture<'_, Arc<Snapshot>> {
        Box::pin(self.context.snapshot())
    }

    fn lag(&self, committed: Vec<(TopicPartition, i64)>) -> BoxFuture<'_, Vec<Option<Lag>>> {
        let shown = |it: metrics::lag::Lag| Lag {
            end_offset: it.end_offset,
            records: it.records.unsigned_abs(),
            seconds: it.seconds,
        };
        let measure = async move |shard| metrics::lag::measure(&shard, &committed).await;
        Box::pin(
            async move { self.run(measure).await.into_iter().flatten().map(|it| it.map(shown)).collect() },
        )
    }
}
