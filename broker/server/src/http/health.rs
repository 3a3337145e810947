//! `/healthz` and `/readyz`. They need no login, so their answers name no topic, user or path.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use millrace_http::Snapshot;
use millrace_http::metrics::{FolderState, Phase};

use super::Context;

const STALL_SECONDS: f64 = 30.0;

type Verdict = (StatusCode, String);

/// Whether the process is worth keeping.
pub async fn liveness(State(context): State<Arc<Context>>) -> Verdict {
    verdict(if context.phase() == Phase::Serving { stall(&*context.snapshot().await) } else { None })
}

/// Whether it does its job now.
pub async fn readiness(State(context): State<Arc<Context>>) -> Verdict {
    verdict(match context.phase() {
        Phase::Starting if context.node_id().is_none() => Some("starting: joining the cluster".into()),
        Phase::Starting => Some("starting: registering and recovering logs".into()),
        Phase::Stopping => Some("stopping".into()),
        Phase::Serving => {
            let snapshot = context.snapshot().await;
            stall(&snapshot).or_else(|| hindrance(&snapshot).map(String::from))
        }
    })
}

fn verdict(trouble: Option<String>) -> Verdict {
    trouble
        .map_or_else(|| (StatusCode::OK, "ok\n".into()), |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
}

fn stall(snapshot: &Snapshot) -> Option<String> {
    let (index, shard) =
        snapshot.shards.iter().enumerate().find(|(_, it)| it.stalled_seconds >= STALL_SECONDS)?;
    Some(format!("shard {index} has not answered for {:.0} s", shard.stalled_seconds))
}

fn hindrance(snapshot: &Snapshot) -> Option<&'static str> {
    if !snapshot.is_broker {
        return (!snapshot.quorum.has_active_controller).then_some("no controller is active");
    }
    // A broker serves its partitions without a controller, so the loss of the quorum must not unlist them all.
    if snapshot.cluster.as_ref().is_some_and(|cluster| cluster.is_fenced) {
        return Some("the controller has fenced this broker");
    }
    let is_lost =
        !snapshot.folders.is_empty() && snapshot.folders.iter().all(|it| it.state == FolderState::Offline);
    is_lost.then_some("every log folder is offline")
}

#[cfg(test)]
mod tests {
    use millrace_http::metrics::{Cluster, Folder, ShardSnapshot};

    use super::*;

    #[test]
    fn a_slow_shard_is_healthy_and_a_stuck_one_is_not() {
        let after = |stalled_seconds| {
            let shards =
                vec![ShardSnapshot::default(), ShardSnapshot { stalled_seconds, ..Default::default() }];
            stall(&Snapshot { shards, ..Snapshot::default() })
        };
        assert_eq!(after(29.0), None);
        assert_eq!(after(31.0).unwrap(), "shard 1 has not answered for 31 s");
    }

    #[test]
    fn a_broker_is_ready_while_it_is_unfenced_and_has_a_folder() {
        let broker = |is_fenced, states: [FolderState; 2]| {
            let folders = states.map(|state| Folder { state, ..Folder::default() }).into();
            let cluster = Some(Cluster { is_fenced, ..Cluster::default() });
            hindrance(&Snapshot { is_broker: true, cluster, folders, ..Snapshot::default() })
        };
        assert_eq!(broker(false, [FolderState::Full, FolderState::Offline]), None);
        assert_eq!(broker(false, [FolderState::Offline; 2]), Some("every log folder is offline"));
        assert_eq!(broker(true, [FolderState::Online; 2]), Some("the controller has fenced this broker"));
    }
}
