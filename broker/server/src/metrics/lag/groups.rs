//! The lag of the groups that this broker coordinates.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use millrace_http::metrics::{GroupLag, Groups};
use millrace_runtime::pause;
use millrace_state::group::Progress;

use super::{Lag, MAX_TIMED_OFFSETS, measure};
use crate::node::{Node, on_shard};
use crate::shard::Shard;

/// An id is a label of several series, and Kafka allows it 32 KiB.
const MAX_GROUP_ID_BYTES: usize = 1024;
/// With the wait for a snapshot, this stays below Prometheus's default timeout of 10 s.
const PATIENCE: Duration = Duration::from_secs(5);

thread_local! {
    static IS_SURVEYING: Cell<bool> = const { Cell::new(false) };
}

/// Called on the HTTP thread. `None` while a disk or a shard holds the work up.
pub async fn of_groups(node: &Node) -> Option<Groups> {
    // The first shard also accepts connections and applies metadata.
    let surveying = on_shard(node.doors.last()?, async |shard| {
        if IS_SURVEYING.replace(true) {
            return None;
        }
        let groups = survey(shard).await;
        IS_SURVEYING.set(false);
        Some(groups)
    });
    tokio::time::timeout(PATIENCE, surveying).await.ok()?.ok()?
}

async fn survey(shard: Rc<Shard>) -> Groups {
    let (mut groups, mut measured) = (Groups::default(), Vec::new());
    for (part, progress) in shard.call_all(coordinated_here).await {
        groups.count += part.count;
        groups.unmeasured_offsets += part.unmeasured_offsets;
        measured.extend(progress);
    }
    let offsets: Vec<_> = measured.iter().flat_map(|it| &it.offsets).copied().collect();
    let (mut lags, image) = (measure(&shard, &offsets).await.into_iter(), shard.image());
    for Progress { group, members, offsets } in measured {
        for of_topic in offsets.chunk_by(|(one, _), (next, _)| one.topic == next.topic) {
            let known: Vec<Lag> = lags.by_ref().take(of_topic.len()).flatten().collect();
            let Some(topic) = image.topics.get(&of_topic[0].0.topic) else { continue };
            let times = known.iter().filter_map(|lag| lag.seconds);
            groups.unmeasured_offsets += of_topic.len() - times.clone().count();
            if !known.is_empty() {
                groups.lags.push(GroupLag {
                    group: group.clone(),
                    members,
                    topic: topic.name.clone(),
                    records: known.iter().fold(0, |sum, lag| sum.saturating_add(lag.records as u64)),
                    seconds: times.reduce(f64::max),
                });
            }
        }
        pause().await;
    }
    groups
}

/// The counts of one shard's groups, and those of them that are to be measured.
async fn coordinated_here(shard: Rc<Shard>) -> (Groups, Vec<Progress>) {
    let (mut groups, mut measured) = (Groups::default(), Vec::new());
    let mut room = MAX_TIMED_OFFSETS / shard.node.doors.len();
    let mut seen = foldhash::HashSet::default();
    for host in shard.coordinators.all() {
        let count = host.tell(|coordinator| coordinator.group_count()).unwrap_or(0);
        groups.count += count;
        for index in (0..count).take_while(|_| shard.node.config.http.page_limits.group_lags > 0) {
            pause().await;
            let Ok(Some(progress)) = host.tell(|coordinator| coordinator.progress(index)) else { break };
            // Groups change places when one is deleted during a pause.
            if !seen.insert(progress.group.clone()) {
                continue;
            }
            if progress.group.len() <= MAX_GROUP_ID_BYTES && progress.offsets.len() <= room {
                room -= progress.offsets.len();
                measured.push(progress);
            } else {
                groups.unmeasured_offsets += progress.offsets.len();
            }
        }
    }
    (groups, measured)
}
