//! How a broker that is no controller gets the metadata: it asks the active controller, and stores none.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_state::metadata::ReplayError;
use millrace_state::metadata::stored::Stored;

use super::ControlError;
use super::format::{open_entries, seal_entry, seal_snapshot};
use super::hub::{Active, Hub, compute};
use super::machine::{Applied, News};
use super::protocol::messages::{EntriesV1, FollowV1, ToV1};
use super::protocol::{Dialer, sealed};

const LONG_POLL: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub async fn run(hub: Arc<Hub>) {
    let mut dialer = Dialer::default();
    let mut applied = Applied::default();
    loop {
        let active = hub.wait_for(|| hub.active()).await;
        let Active::At(address, raft_id) = &active else { return };
        let mut request = sealed(&ToV1 { raft_id: *raft_id });
        FollowV1 { after: applied.meta.last_log_id.map(Into::into) }.seal(&mut request);
        let answer = tokio::select! {
            answer = dialer.call(&hub.security, address, &request, PATIENCE) => answer,
            () = hub.until(|| hub.active().as_ref() != Some(&active)) => continue,
        };
        let Ok(answer) = answer else {
            tokio::time::sleep(RETRY_AFTER).await;
            continue;
        };
        let position = applied.image.position;
        applied = match compute(move || apply(applied, &answer)).await {
            Ok(applied) if applied.image.position >= position => applied,
            Ok(_) => return hub.fail(ControlError::Rewound { at: address.to_string() }),
            Err(cause) => return hub.fail(ControlError::Unfollowable { at: address.to_string(), cause }),
        };
        if applied.image.position > position {
            hub.image.send_replace(applied.image.clone());
        }
    }
}

fn apply(mut applied: Applied, answer: &Bytes) -> Result<Applied, ReplayError> {
    let Ok((EntriesV1, entries)) = Stored::open(answer) else { return Applied::from_snapshot(answer) };
    open_entries(entries)?.iter().try_for_each(|entry| applied.apply(entry))?;
    Ok(applied)
}

/// Waits a while for news, if there is none.
pub async fn answer(hub: &Hub, FollowV1 { after }: FollowV1) -> Vec<u8> {
    let mut images = hub.image.subscribe();
    let news = async {
        loop {
            if let Some(news) = hub.seated().machine.since(after.map(Into::into)) {
                return news;
            }
            let _ = images.changed().await;
        }
    };
    let news = tokio::time::timeout(LONG_POLL, news).await.unwrap_or(News::Entries(Vec::new()));
    compute(move || match news {
        News::Whole(applied) => seal_snapshot(&applied.meta, &applied.image),
        News::Entries(entries) => {
            let mut bytes = sealed(&EntriesV1);
            entries.iter().for_each(|entry| seal_entry(entry, &mut bytes));
            bytes
        }
    })
    .await
}
