//! From locked folders to a place in a cluster.

use std::net::TcpListener;
use std::sync::Arc;

use futures_lite::future::or;
use millrace_state::metadata::Endpoint;
use millrace_wire::Id128;
use tokio::sync::mpsc;

use super::founding::{self, Way};
use super::hub::Hub;
use super::io_thread::IoThread;
use super::raft::Peer;
use super::recovery::{self, Recovered};
use super::security::{Security, keep_stores_current};
use super::{Control, ControlError, ControlThread, follow, listener, pings, seat};
use crate::config::BrokerConfig;
use crate::folders::{Claim, Folders, partition_folders};
use crate::tls::Contexts;

/// A node that has read its folders and talks to the controllers.
pub struct Arrival {
    control: Control,
    claim: Claim,
    recovered: Option<Recovered>,
}

/// `listener` is the controller listener, with its advertised address.
pub fn start(
    config: &BrokerConfig,
    tls: Arc<Contexts>,
    mut claim: Claim,
    listener: Option<(TcpListener, Endpoint)>,
) -> Result<(ControlThread, Arrival), ControlError> {
    let (settings, security) = (&config.quorum, Security::new(config, tls));
    if settings.roles.controller {
        claim.require_metadata_folder()?;
    }
    let recovered = if settings.roles.controller { recovery::recover(&claim)? } else { None };
    let (socket, endpoint) = listener.unzip();
    if let Some(Recovered { log, snapshot, .. }) = &recovered
        && endpoint.is_none()
        && !log.membership(snapshot).voter_ids().eq([log.raft_id])
    {
        return Err(ControlError::NoListener { path: claim.metadata });
    }
    let cluster_id = match &recovered {
        // Its stamps prove nothing: under their id, an empty log would pass for the cluster's history.
        None if settings.roles.controller => match partition_folders(&claim.paths)?.into_iter().next() {
            Some(evidence) if settings.seeds.is_empty() => return Err(recovery::missing(&claim, evidence)),
            evidence => claim.cluster_id.filter(|_| evidence.is_some()),
        },
        _ => claim.cluster_id,
    };
    let raft_id = recovered.as_ref().map_or_else(recovery::new_raft_id, |it| it.log.raft_id);
    let (failed, failures) = mpsc::channel(1);
    let hub = Arc::new(Hub::new(
        settings.clone(),
        security,
        claim.node_id,
        raft_id,
        endpoint.map(Into::into),
        failed,
    ));
    hub.contacts().cluster_id = cluster_id.map(|id| id.0);

    let (thread, control) = ControlThread::spawn(hub.clone(), failures)?;
    let _inside = control.runtime.enter();
    if let Some(socket) = socket {
        let socket = socket.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(socket));
        tokio::spawn(listener::accept(hub.clone(), socket.map_err(ControlError::Thread)?));
    }
    tokio::spawn(keep_stores_current(hub.clone()));
    if !hub.is_lone() {
        tokio::spawn(pings::ping_all(hub.clone()));
    }
    if !settings.roles.controller {
        tokio::spawn(follow::run(hub));
    }
    Ok((thread, Arrival { control: control.clone(), claim, recovered }))
}

impl Arrival {
    /// Founds or joins a cluster. A controller then waits until it has a vote. This thread does the file work.
    pub async fn enter(self) -> Result<Folders, ControlError> {
        let Self { control, claim, recovered } = self;
        let hub = control.hub().clone();
        let known = hub.contacts().cluster_id;
        let way = match known {
            Some(id) => Way::Join(Id128(id)),
            None => control.while_starting(|it| async move { founding::find_way(&it.hub).await }).await?,
        };
        let (cluster_id, founders) = match way {
            Way::Found(voters) => (Id128::random(), Some(voters)),
            Way::Join(id) => (id, None),
        };
        let folders = claim.stamp(cluster_id)?;
        let log = match recovered {
            None if hub.settings.roles.controller => {
                let own = Peer {
                    node_id: hub.node_id,
                    endpoints: hub.endpoint.iter().cloned().map(Into::into).collect(),
                };
                Some(recovery::create(&folders, hub.raft_id, founders.map(|_| own))?)
            }
            recovered => recovered,
        };
        if let Some(Recovered { journal, log, snapshot }) = log {
            let io = IoThread::spawn(journal).map_err(ControlError::Thread)?;
            control.run(|it| seat::take(it.hub.clone(), io, log, snapshot, founders)).await.transpose()?;
        }
        hub.contacts().cluster_id = Some(cluster_id.0);
        hub.hurry.send_replace(());
        hub.changed.send_replace(());
        control.while_starting(|it| async move { settle(&it.hub).await }).await?;
        Ok(folders)
    }
}

async fn settle(hub: &Hub) -> Result<(), ControlError> {
    hub.until(|| founding::has_tried_all(hub)).await;
    let votes = || {
        hub.seat.get().is_none_or(|seat| seat.inspect(|raft| {
        matches!(&raft.membership_config.membership().get_joint_config()[..], [voters] if voters.contains(&raft.id))
    }))
    };
    let why = || "for an active controller that can reach this one's advertised address".to_owned();
    hub.explaining(why, hub.until(votes)).await;
    Ok(())
}

/// Runs a step of the start, unless the controllers turn out to be another cluster's or stay away.
pub async fn guarded<T>(
    hub: &Hub,
    step: impl Future<Output = Result<T, ControlError>>,
) -> Result<T, ControlError> {
    let settings = &hub.settings;
    let rival = async {
        let (theirs, at) =
            hub.wait_for(|| founding::has_tried_all(hub).then(|| founding::rival_cluster(hub))?).await;
        let ours = Id128(hub.contacts().cluster_id.unwrap_or_default());
        Err(ControlError::Foreign { ours, theirs, at, key: settings.seeds_key })
    };
    let absent = async {
        // A controller waits on, as the others may need its vote.
        while tokio::time::timeout(
            settings.registration_timeout,
            hub.until(|| settings.roles.controller || hub.active().is_some()),
        )
        .await
        .is_ok()
        {
            hub.until(|| !settings.roles.controller && hub.active().is_none()).await;
        }
        Err(ControlError::NoController { key: settings.seeds_key, seen: hub.contacts().describe() })
    };
    or(rival, or(step, absent)).await
}
