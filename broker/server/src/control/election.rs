//! When a voter stands for election: once a majority says that it hears no active controller.
//!
//! openraft's own timers are off. Its heartbeats wait for the followers' syncs, so a slow disk would
//! look like a dead leader. Pings don't, and they show a killed process at once.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use openraft::ServerState;

use super::hub::Hub;
use super::protocol::messages::ControllerV1;
use super::raft::LogId;
use super::seat::is_majority;

/// Raft's heartbeats renew the leader's right to write, and depose one that has been replaced.
const HEARTBEAT_MS: u64 = 1000;
/// The time that a campaign gets before the next voter stands. It doubles with each one that fails.
const CAMPAIGN_MS: u64 = 400;
const MAX_DOUBLINGS: u32 = 4;
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub async fn run(hub: Arc<Hub>) {
    let seat = hub.seated();
    let mut changed = hub.changed.subscribe();
    let mut hurry = hub.hurry.subscribe();
    let mut vote = seat.inspect(|raft| raft.vote);
    let (mut since_ms, mut campaigns, mut beat_at_ms, mut led) = (hub.now_ms(), 0, 0, false);
    loop {
        let now_ms = hub.now_ms();
        let (state, latest) = seat.inspect(|raft| (raft.state, raft.vote));
        if std::mem::replace(&mut vote, latest) != latest {
            (since_ms, campaigns) =
                (now_ms, campaigns + u32::from(!latest.committed).max(u32::from(campaigns == 0)));
        }
        let leads = hub.leads();
        if std::mem::replace(&mut led, leads) != leads {
            hub.hurry.send_replace(());
        }
        // A controller that has just started learns from a heartbeat what is committed.
        let is_urgent = hurry.borrow_and_update().has_changed();
        if state == ServerState::Leader && (is_urgent || now_ms >= beat_at_ms) {
            beat_at_ms = now_ms + HEARTBEAT_MS;
            let _ = seat.raft.trigger().heartbeat().await;
        }
        if hub.active().is_some() {
            (since_ms, campaigns) = (now_ms, 0);
        } else if let Some(rank) = rank(&hub).filter(|_| state != ServerState::Leader) {
            let turns = rank + u64::from(campaigns > 0);
            if now_ms >= since_ms + turns * (CAMPAIGN_MS << campaigns.saturating_sub(1).min(MAX_DOUBLINGS)) {
                (since_ms, campaigns) = (now_ms, campaigns.max(1));
                let _ = seat.raft.trigger().elect(false).await;
            }
        } else {
            since_ms = now_ms;
        }
        if hub.is_lone() && leads {
            return;
        }
        let _ = tokio::time::timeout(LOOK_EVERY, changed.changed()).await;
    }
}

/// How many voters should stand before this one. `None` if this one should not.
fn rank(hub: &Hub) -> Option<u64> {
    let own = hub.status().controller.filter(|own| !own.stands_aside)?;
    let membership = hub.seated().inspect(|raft| raft.membership_config.clone());
    let contacts = hub.contacts();
    let is_leaderless =
        |id| id == hub.raft_id || contacts.find(id).is_some_and(|it| !it.controller.hears_leader);
    let merit =
        |controller: &ControllerV1, node_id| (controller.last_entry.map(LogId::from), Reverse(node_id));
    let rivals =
        membership.voter_ids().filter_map(|id| contacts.find(id)).filter(|it| !it.controller.stands_aside);
    let better = rivals.filter(|it| merit(it.controller, it.status.node_id) > merit(&own, hub.node_id));
    is_majority(membership.membership(), is_leaderless).then(|| better.count() as u64)
}
