//! Runs a group coordinator for each partition of `__consumer_offsets` that this broker leads, on the shard
//! that owns the partition, and takes requests to it.

mod host;
mod storage;
mod topic;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use millrace_state::group::{Caller, Coordinator, Reply, Ticket, TopicChanges, partition_for_group};
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, Image};
use millrace_wire::{ErrorCode, TopicPartition};

use self::host::Host;
pub use self::topic::{ensure_offsets_topic, offsets_topic};
use crate::handlers::Call;
use crate::shard::{Shard, ShardId};

/// How many groups of one request are asked at a time.
const GROUPS_AT_ONCE: usize = 64;

/// What anyone may do to a group while there is no authorization: read, delete, describe, and describe and
/// alter its configs. Each bit is an ACL operation's code.
pub const GROUP_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

/// One shard's coordinators.
#[derive(Default)]
pub struct Coordinators {
    hosts: RefCell<BTreeMap<TopicPartition, Rc<Host>>>,
}

impl Coordinators {
    fn host(&self, partition: TopicPartition) -> Result<Rc<Host>, ErrorCode> {
        self.hosts.borrow().get(&partition).cloned().ok_or(ErrorCode::CoordinatorNotAvailable)
    }
}

/// Starts and stops coordinators as leadership changes, and tells the others about topics.
pub fn apply_image(shard: &Rc<Shard>, before: &Image) {
    let image = shard.image();
    let mut hosts = shard.coordinators.hosts.borrow_mut();
    hosts.extract_if(.., |_, host| !host.still_leads()).for_each(|(_, host)| host.close());
    let Some(topic) = image.topic_named(CONSUMER_OFFSETS_TOPIC) else { return };
    let changes = TopicChanges::between(before, &image);
    hosts.values().for_each(|host| host.apply_image(&image, &changes));
    for id in
        (0..topic.partitions.len() as i32).map(|partition| TopicPartition { topic: topic.id, partition })
    {
        if let Ok(partition) = shard.partition(id) {
            hosts.entry(id).or_insert_with(|| Host::start(shard, partition));
        }
    }
}

fn locate(shard: &Shard, group_id: &str) -> Result<(ShardId, TopicPartition), ErrorCode> {
    let image = shard.image();
    let topic = image.topic_named(CONSUMER_OFFSETS_TOPIC).ok_or(ErrorCode::NotCoordinator)?;
    let partition = partition_for_group(group_id, topic.partitions.len());
    let id = TopicPartition { topic: topic.id, partition };
    let leads = topic.partitions[partition as usize].leader == shard.node.id;
    Ok((shard.owner(id).filter(|_| leads).ok_or(ErrorCode::NotCoordinator)?, id))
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
        let host = format!("/{}", call.peer.ip().to_canonical());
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
    let ((owner, partition), origin) = (locate(&call.shard, group_id(&request))?, Origin::of(call));
    let work = move |shard: Rc<Shard>| async move {
        let host = shard.coordinators.host(partition)?;
        host.ask(move |coordinator| step(coordinator, origin.caller(), &request)).await
    };
    call.shard.call(owner, work).await
}

/// As [`ask`], for each of a request's groups. Results are in the order of the groups.
pub async fn ask_each<R: Clone + Send + 'static, T: Send + 'static>(
    call: &Call,
    groups: &[R],
    group_id: fn(&R) -> &str,
    step: fn(&mut Coordinator, Caller, &R) -> T,
) -> Vec<Result<T, ErrorCode>> {
    let asked = groups.iter().map(|group| async move {
        millrace_runtime::pause().await;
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
    let ((owner, partition), origin) = (locate(&call.shard, group_id(&request))?, Origin::of(call));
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
        let hosts: Vec<_> = shard.coordinators.hosts.borrow().values().cloned().collect();
        let mut groups = Vec::new();
        for host in hosts {
            match host.ask(|coordinator| coordinator.list(&request)).await {
                Ok(listed) => groups.extend(listed),
                Err(code @ ErrorCode::CoordinatorLoadInProgress) => return Err(code),
                Err(_) => {}
            }
            millrace_runtime::pause().await;
        }
        Ok(groups)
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
