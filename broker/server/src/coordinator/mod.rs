//! Runs a group coordinator for each partition of `__consumer_offsets` that this broker leads, on the shard
//! that owns the partition, and takes requests to it.

mod machine;
mod transactions;

use std::rc::Rc;

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use millrace_state::access::Operation;
use millrace_state::group::{Caller, Coordinator, Reply, Ticket, TopicChanges};
use millrace_state::metadata::Image;
use millrace_wire::ErrorCode;

pub use self::transactions::{commit_in_transaction, write_marker};
use crate::handlers::Call;
use crate::hosting::{Hosts, locate};
use crate::shard::Shard;

/// How many groups of one request are asked at a time.
const GROUPS_AT_ONCE: usize = 64;

/// One shard's coordinators.
pub type Coordinators = Hosts<Coordinator>;

/// Starts and stops coordinators as leadership changes, and tells the others about topics.
pub fn apply_image(shard: &Rc<Shard>, before: &Image) {
    shard.coordinators.follow_leadership(shard);
    let (image, hosts) = (shard.image(), shard.coordinators.all());
    if hosts.is_empty() {
        return;
    }
    let changes = TopicChanges::between(before, &image);
    for host in hosts {
        // One that is loading takes the newest image when it is done.
        let _ = host.tell(|coordinator| coordinator.apply_image(image.clone(), &changes));
    }
}

/// A [`Caller`] that can go to another shard.
struct Origin {
    client_id: String,
    host: String,
    version: i16,
}

impl Origin {
    fn of(call: &Call) -> Self {
        // Tools show the host as Java prints an address.
        let host = format!("/{}", call.caller.peer.ip().to_canonical());
        Self { client_id: call.client_id.clone(), host, version: call.version }
    }

    fn caller(&self) -> Caller<'_> {
        Caller { client_id: &self.client_id, host: &self.host, version: self.version }
    }
}

/// Runs `step` on the coordinator of the request's group, and gives its result once all that it wrote or read
/// is committed.
pub async fn ask<R: Send + 'static, T: Send + 'static>(
    call: &Call,
    request: R,
    group_id: fn(&R) -> &str,
    step: fn(&mut Coordinator, Caller, &R) -> T,
) -> Result<T, ErrorCode> {
    let ((owner, partition), origin) =
        (locate::<Coordinator>(&call.shard, group_id(&request))?, Origin::of(call));
    let work = move |shard: Rc<Shard>| async move {
        let host = shard.coordinators.host(partition)?;
        host.ask(move |coordinator| step(coordinator, origin.caller(), &request)).await
    };
    call.shard.call(owner, work).await
}

/// As [`ask`], for each of a request's groups on which the caller has `operation`. Results are in
/// the order of the groups.
pub async fn ask_each<R: Clone + Send + 'static, T: Send + 'static>(
    call: &Call,
    operation: Operation,
    groups: &[R],
    group_id: fn(&R) -> &str,
    step: fn(&mut Coordinator, Caller, &R) -> T,
) -> Vec<Result<T, ErrorCode>> {
    let asked = groups.iter().map(|group| async move {
        millrace_runtime::pause().await;
        call.require_on_group(operation, group_id(group))?;
        ask(call, group.clone(), group_id, step).await
    });
    stream::iter(asked).buffered(GROUPS_AT_ONCE).collect().await
}

/// As [`ask`], for a request whose answer may wait for other members. The request is dropped before the wait.
pub async fn park<R: Send + 'static>(
    call: &Call,
    request: R,
    group_id: fn(&R) -> &str,
    step: fn(&mut Coordinator, Ticket, Caller, &R),
) -> Result<Reply, ErrorCode> {
    let ((owner, partition), origin) =
        (locate::<Coordinator>(&call.shard, group_id(&request))?, Origin::of(call));
    let work = move |shard: Rc<Shard>| async move {
        let host = shard.coordinators.host(partition)?;
        host.park(move |coordinator, ticket| step(coordinator, ticket, origin.caller(), &request)).await
    };
    call.shard.call(owner, work).await
}

/// The groups of all coordinators on this broker. It fails rather than leave out one that is loading.
pub async fn list_groups(call: &Call, request: ListGroupsRequest) -> Result<Vec<ListedGroup>, ErrorCode> {
    let request = std::sync::Arc::new(request);
    let on_shard = move |shard: Rc<Shard>| async move {
        shard.coordinators.list(|coordinator| coordinator.list(&request)).await
    };
    let by_shard: Result<Vec<_>, _> = call.shard.call_all(on_shard).await.into_iter().collect();
    Ok(by_shard?.into_iter().flatten().collect())
}

/// Drops repeats: a few bytes of request must not buy a large description many times over.
pub fn distinct<T: Clone + Eq + std::hash::Hash>(ids: Vec<T>) -> Vec<T> {
    ids.into_iter().collect::<indexmap::IndexSet<T>>().into_iter().collect()
}

pub fn serves_consumer_protocol(call: &Call) -> bool {
    call.shard.node.config.groups.group_coordinator_rebalance_protocols.iter().any(|name| name == "consumer")
}
