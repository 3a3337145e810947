//! A broker's life as the controller sees it: registered, serving, handing over.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use millrace_state::controller::{Command, Outcome, PRODUCER_ID_BLOCK, Registration, Standing};
use millrace_state::metadata::{BrokerImage, Image};
use millrace_wire::ErrorCode;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::ControlError;
use super::forward::Forwarder;
use super::hub::{Hub, compute};
use super::protocol::commands::{HeartbeatV1, WantsV1};
use super::recovery::RollCall;

/// The next block is fetched while this many ids are left, so that they outlast a short loss of the quorum.
pub const PRODUCER_IDS_IN_STOCK: usize = PRODUCER_ID_BLOCK as usize / 2;
const RETRY_AFTER: Duration = Duration::from_millis(50);
const HAND_OVER_WITHIN: Duration = Duration::from_secs(15);
const SHARDS_STALL_SECONDS: u32 = 10;

impl Hub {
    pub fn is_serving(&self) -> bool {
        self.image().brokers.get(&self.node_id).is_some_and(|it| it.incarnation == self.run && !it.starting)
    }

    fn want(&self, wants: WantsV1) {
        self.heartbeat.send_modify(|heartbeat| heartbeat.iter_mut().for_each(|it| it.wants = wants));
    }

    async fn image_at(&self, position: u64) -> Arc<Image> {
        let _ = self.image.subscribe().wait_for(|image| image.position >= position).await;
        self.image()
    }

    /// A broker that is still there after this long is not this one's previous run.
    fn patience_with_namesake(&self) -> Duration {
        let leader = self.contacts().leader().map(|it| it.controller.session_timeout_ms);
        Duration::from_millis(leader.unwrap_or(self.settings.session_timeout_ms).saturating_mul(2))
            + 2 * self.silence()
    }

    fn duplicate(&self, namesake: Option<&Arc<BrokerImage>>) -> ControlError {
        let endpoint = namesake.and_then(|broker| broker.endpoints.first());
        let at =
            endpoint.map_or("another address".into(), |it| format!("{}:{}", it.host.escape_debug(), it.port));
        ControlError::DuplicateId { id: self.node_id, at }
    }
}

/// Waits out a quorum that is down.
async fn persist(forwarder: &Forwarder, command: impl Fn() -> Command) -> (Outcome, u64) {
    loop {
        match forwarder.submit(command()).await {
            Ok(decided) => return decided,
            Err(_) => sleep(RETRY_AFTER).await,
        }
    }
}

/// Ends once this node has an image that holds the registration.
pub async fn register(
    forwarder: &Forwarder,
    mut registration: Registration,
    roll_call: RollCall,
) -> Result<(), ControlError> {
    let hub = &forwarder.hub;
    // Deleting nothing gives the position at which the metadata is current.
    let (_, position) = persist(forwarder, || Command::DeleteTopics(Vec::new())).await;
    let image = hub.image_at(position).await;
    registration.directories.extend(roll_call.excused(&image).cloned());
    let is_elsewhere = |it: &Arc<BrokerImage>| it.endpoints != registration.endpoints;
    // The controller would take a copy of a running broker's folders for that broker's restart.
    let may_be_copy =
        !hub.settings.roles.controller && image.brokers.get(&hub.node_id).is_some_and(is_elsewhere);
    let present = compute(move || roll_call.check(&image)).await;
    // Partitions may be missing only because they are a namesake's.
    if may_be_copy || present.is_err() {
        let mut images = hub.image.subscribe();
        let gone = images.wait_for(|image| hub.is_lone() || !image.is_live(hub.node_id));
        if timeout(hub.patience_with_namesake(), gone).await.is_err() {
            return Err(hub.duplicate(hub.image().brokers.get(&hub.node_id)));
        }
    }
    present?;
    let mut first_refused_at = None;
    let (broker_epoch, position) = loop {
        let (outcome, position) = persist(forwarder, || Command::RegisterBroker(registration.clone())).await;
        match outcome.into_broker_epoch() {
            Ok(epoch) => break (epoch, position),
            Err(refusal) if refusal.code != ErrorCode::DuplicateBrokerRegistration => {
                return Err(refusal.into());
            }
            Err(_)
                if first_refused_at.get_or_insert_with(Instant::now).elapsed()
                    > hub.patience_with_namesake() =>
            {
                return Err(hub.duplicate(hub.image().brokers.get(&hub.node_id)));
            }
            Err(_) => sleep(2 * RETRY_AFTER).await,
        }
    };
    let heartbeat =
        HeartbeatV1 { broker: hub.node_id, broker_epoch, applied_position: 0, wants: WantsV1::Fenced };
    hub.heartbeat.send_replace(Some(heartbeat));
    hub.image_at(position).await;
    Ok(())
}

/// Gives the shards the newest image, for as long as this run is the registered one.
pub async fn publish_images(hub: Arc<Hub>, mut publish: impl FnMut(Arc<Image>)) {
    let mut images = hub.image.subscribe();
    loop {
        let image = images.borrow_and_update().clone();
        match image.brokers.get(&hub.node_id) {
            Some(broker) if broker.incarnation == hub.run => publish(image),
            None => return hub.fail(ControlError::Unregistered { id: hub.node_id }),
            namesake => return hub.fail(hub.duplicate(namesake)),
        }
        let _ = images.changed().await;
    }
}

fn heartbeat(hub: &Hub) -> Command {
    hub.heartbeat.borrow().expect("the broker is registered").into()
}

async fn fetch_producer_ids(forwarder: &Forwarder) -> Range<i64> {
    let (broker, incarnation) = (forwarder.hub.node_id, forwarder.hub.run);
    match persist(forwarder, || Command::AllocateProducerIds { broker, incarnation })
        .await
        .0
        .into_producer_ids()
    {
        Ok(block) => block,
        // This run has been replaced, and ends when an image shows that.
        Err(_) => std::future::pending().await,
    }
}

/// Ends once the shards have applied the image that unfences this broker.
pub async fn serve(forwarder: Arc<Forwarder>, stock: mpsc::Sender<i64>) {
    let hub = forwarder.hub.clone();
    hub.want(WantsV1::Serving);
    let unfence = async {
        loop {
            match persist(&forwarder, || heartbeat(&hub)).await {
                (Outcome::Heartbeat(Ok(Standing::Serving)), position) => return position,
                _ => sleep(RETRY_AFTER).await,
            }
        }
    };
    let (position, mut block) = tokio::join!(unfence, fetch_producer_ids(&forwarder));
    tokio::spawn(async move {
        loop {
            for id in block {
                let Ok(()) = stock.send(id).await else { return };
            }
            block = fetch_producer_ids(&forwarder).await;
        }
    });
    let _ =
        hub.heartbeat.subscribe().wait_for(|it| it.is_some_and(|it| it.applied_position >= position)).await;
}

/// Ends once other brokers lead this one's partitions and know it, or when that can't be had.
pub async fn hand_over(forwarder: &Forwarder) {
    let hub = &forwarder.hub;
    let is_only_node =
        hub.image().brokers.len() == 1 && hub.seat.get().is_some_and(|seat| seat.is_sole_voter());
    if is_only_node || !hub.settings.controlled_shutdown {
        return;
    }
    hub.want(WantsV1::Shutdown);
    let ask = async {
        while let Ok((Outcome::Heartbeat(Ok(standing)), position)) = forwarder.submit(heartbeat(hub)).await {
            if standing == Standing::MayStop {
                // The shards send their clients to the new leaders, instead of just hanging up.
                let _ = hub
                    .heartbeat
                    .subscribe()
                    .wait_for(|it| it.is_some_and(|it| it.applied_position >= position))
                    .await;
                return true;
            }
            sleep(RETRY_AFTER).await;
        }
        false
    };
    let no_controller = async {
        while timeout(2 * hub.silence(), hub.until(|| hub.active().is_some())).await.is_ok() {
            hub.until(|| hub.active().is_none()).await;
        }
        false
    };
    if timeout(HAND_OVER_WITHIN, or(ask, no_controller)).await != Ok(true) {
        warn!("stopping without a hand-over: the controllers did not confirm one in time");
    }
}

/// Holds heartbeats back while some shard does not answer `probe`, so that other brokers take over.
pub async fn watch_shards<F: Future<Output = ()>>(hub: Arc<Hub>, second: Duration, probe: impl Fn() -> F) {
    while !hub.is_lone() {
        let stall = async {
            // In steps, so that a pause of the whole process counts as one of them.
            for _ in 0..SHARDS_STALL_SECONDS {
                sleep(second).await;
            }
            warn!(
                "a shard has made no progress for {SHARDS_STALL_SECONDS} s: this broker gives up its leaderships"
            );
            hub.is_stalled.store(true, Ordering::Relaxed);
            std::future::pending().await
        };
        or(probe(), stall).await;
        if hub.is_stalled.load(Ordering::Relaxed) {
            hub.end_stall();
            info!("all shards make progress again");
        }
        sleep(second).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn heartbeats_stop_while_a_shard_is_stuck() {
        let config = crate::config::BrokerConfig::default();
        let tls = Arc::new(crate::tls::Contexts::load(&config).unwrap());
        let (security, mut settings) = (crate::control::security::Security::new(&config, tls), config.quorum);
        settings.roles.controller = false;
        let hub = Arc::new(Hub::new(settings, security, 1, 0, None, mpsc::channel(1).0));
        let heartbeat =
            HeartbeatV1 { broker: 1, broker_epoch: 1, applied_position: 1, wants: WantsV1::Serving };
        hub.heartbeat.send_replace(Some(heartbeat));
        let shard = tokio::sync::Mutex::new(());
        let step = Duration::from_millis(1);
        let script = async {
            sleep(30 * step).await;
            assert!(hub.status().heartbeat.is_some());
            let stuck = shard.lock().await;
            while hub.status().heartbeat.is_some() {
                sleep(step).await;
            }
            drop(stuck);
            while hub.status().heartbeat.is_none() {
                sleep(step).await;
            }
            true
        };
        let watch = async {
            watch_shards(hub.clone(), step, || async { drop(shard.lock().await) }).await;
            false
        };
        assert_eq!(timeout(Duration::from_secs(120), or(script, watch)).await, Ok(true));
    }
}
