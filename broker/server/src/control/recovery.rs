//! What must hold before a node serves: its metadata is whole, and its log folders are all there.
//!
//! Serving without either would show partitions as empty, and hand their offsets out again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use millrace_state::metadata::records::{PartitionV1, PartitionsV1, ProducerIdsV1};
use millrace_state::metadata::{Directory, Image, NodeId, PartitionImage, Record, ReplayError};
use millrace_wire::Id128;
use openraft::EntryPayload;

use super::ControlError;
use super::journal::{Contents, JOURNAL_FILE, Journal};
use super::machine::{Applied, SNAPSHOT_FILE, read_snapshot};
use super::raft::{Entry, LeaderId, LogId, Membership, Payload, Peer, RaftId, Records, Vote};
use crate::folders::{Claim, Folders, LogDir, create_folder, partition_folders, sync_folder};

pub struct Recovered {
    pub journal: Journal,
    pub log: Contents,
    pub snapshot: Applied,
}

/// Its presence makes this controller the only voter, for a cluster that has lost most of them for good.
const TAKE_OVER_FILE: &str = "take-over";

/// `None` if the folder holds no metadata.
pub fn recover(claim: &Claim) -> Result<Option<Recovered>, ControlError> {
    let folder = &claim.metadata;
    let (journal_path, snapshot_path) = (folder.join(JOURNAL_FILE), folder.join(SNAPSHOT_FILE));
    let snapshot = read_snapshot(folder).map_err(ControlError::io(&snapshot_path))?;
    if !fs::exists(&journal_path).map_err(ControlError::io(&journal_path))? {
        return if snapshot.is_some() { Err(missing(claim, snapshot_path)) } else { Ok(None) };
    }

    let snapshot = snapshot.map(|bytes| Applied::from_snapshot(&bytes)).transpose();
    let snapshot =
        snapshot.map_err(|cause| ControlError::unreadable(&snapshot_path, cause))?.unwrap_or_default();
    let (mut journal, mut log) = Journal::open(folder)?;
    if Some(log.cluster_id) != claim.cluster_id {
        let (found, expected) = (log.cluster_id, claim.cluster_id.unwrap_or_default());
        return Err(ControlError::OtherCluster { path: journal_path, found, expected });
    }
    if snapshot.meta.last_log_id < log.purged {
        return Err(ControlError::damaged(
            &snapshot_path,
            "the file is missing, or older than the journal needs",
        ));
    }
    let has_led = |vote: Vote| vote.committed && vote.leader_id.node_id == log.raft_id;
    if log.vote.is_none_or(|vote| has_led(vote) && log.last_id().is_none()) {
        return Err(ControlError::damaged(&journal_path, "the file ends before its first entry"));
    }
    let image = rehearse(&snapshot, &log).map_err(|cause| ControlError::unreadable(&journal_path, cause))?;
    let consent = folder.join(TAKE_OVER_FILE);
    if consent.exists() {
        take_over(&mut log, &snapshot, &image, claim)
            .ok_or_else(|| ControlError::NothingToTakeOver { path: consent.clone() })?;
        journal = Journal::create(folder, &log).map_err(ControlError::io(&journal_path))?;
        fs::remove_file(&consent).and_then(|()| sync_folder(folder)).map_err(ControlError::io(&consent))?;
        tracing::warn!(
            "{consent:?} made this controller the only voter. Changes that it had not received are lost"
        );
    }
    Ok(Some(Recovered { journal, log, snapshot }))
}

pub fn missing(claim: &Claim, evidence: PathBuf) -> ControlError {
    ControlError::Missing { path: claim.metadata.join(JOURNAL_FILE), evidence }
}

fn take_over(log: &mut Contents, snapshot: &Applied, image: &Image, claim: &Claim) -> Option<()> {
    /// Past any election that this controller has missed.
    const TERMS_SKIPPED: u64 = 1000;
    let last = log.last_id().filter(|&last| Some(last) >= snapshot.meta.last_log_id)?;
    let leader = LeaderId { term: log.vote?.leader_id.term + TERMS_SKIPPED, node_id: log.raft_id };
    let payload = alone(log.raft_id, Peer { node_id: claim.node_id, endpoints: Vec::new() });
    log.entries.push_back(Entry { log_id: LogId::new(leader, last.index + 1), payload });
    let payload = EntryPayload::Normal(skip_ahead(image));
    log.entries.push_back(Entry { log_id: LogId::new(leader, last.index + 2), payload });
    log.vote = Some(Vote { leader_id: leader, committed: true });
    Some(())
}

/// The lost changes gave out producer ids and leader epochs, but fewer than the clock has counted: a thousand
/// ids a millisecond, and an epoch every ten seconds.
fn skip_ahead(image: &Image) -> Records {
    let (now_ms, mut sealed) = (millrace_runtime::now_ms(), Vec::new());
    let next = image.next_producer_id.max(now_ms * 1000);
    Record::from(ProducerIdsV1 { broker: -1, broker_epoch: -1, next }).seal(&mut sealed);
    for topic in image.topics.values() {
        let skip = |(index, mut state): (usize, PartitionImage)| {
            state.leader_epoch = (state.leader_epoch + 1).max((now_ms / 10_000) as i32);
            state.partition_epoch += 1;
            PartitionV1::new(index, state)
        };
        let partitions = topic.partitions.iter().cloned().enumerate().map(skip).collect();
        Record::from(PartitionsV1 { topic: topic.id.0.0, partitions }).seal(&mut sealed);
    }
    Records(sealed.into())
}

/// Replays the log onto a copy. Inside the quorum, a record that can't be replayed would look like a bad disk.
fn rehearse(snapshot: &Applied, log: &Contents) -> Result<Image, ReplayError> {
    let mut image = Image::clone(&snapshot.image);
    for entry in log.entries.iter().filter(|entry| Some(entry.log_id) > snapshot.meta.last_log_id) {
        if let EntryPayload::Normal(records) = &entry.payload {
            image.replay_sealed(&records.0)?;
        }
    }
    Ok(image)
}

/// Never 0, which stands for a broker that is no controller.
pub fn new_raft_id() -> RaftId {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).max(1)
}

fn alone(raft_id: RaftId, peer: Peer) -> Payload {
    let membership = Membership::new(vec![BTreeSet::from([raft_id])], BTreeMap::from([(raft_id, peer)]));
    EntryPayload::Membership(membership.expect("the voter is a peer"))
}

/// A new journal. A `founder`'s is as it stands once a quorum of one has been initialised and has elected
/// itself. Written in one piece, it takes one sync where those steps take four, and is never found half made.
pub fn create(folders: &Folders, raft_id: RaftId, founder: Option<Peer>) -> Result<Recovered, ControlError> {
    let leader = |term| LeaderId { term, node_id: raft_id };
    let vote = Some(Vote { leader_id: leader(founder.is_some().into()), committed: founder.is_some() });
    let entries = founder.into_iter().flat_map(|peer| {
        [
            Entry { log_id: LogId::new(leader(0), 0), payload: alone(raft_id, peer) },
            Entry { log_id: LogId::new(leader(1), 1), payload: EntryPayload::Blank },
        ]
    });
    let log =
        Contents { cluster_id: folders.cluster_id, raft_id, vote, purged: None, entries: entries.collect() };
    let folder = &folders.metadata;
    let journal = create_folder(folder).and_then(|()| Journal::create(folder, &log));
    Ok(Recovered { journal: journal.map_err(ControlError::io(folder))?, log, snapshot: Applied::default() })
}

/// Compares the log folders that are here with those that this broker last registered.
pub struct RollCall {
    broker: NodeId,
    present: Vec<LogDir>,
    offline: Vec<LogDir>,
    metadata: PathBuf,
}

impl RollCall {
    pub fn new(folders: &Folders) -> Self {
        let (offline, present) = folders.log_dirs.iter().cloned().partition(LogDir::is_offline);
        Self { broker: folders.node_id, present, offline, metadata: folders.metadata.clone() }
    }

    fn absent<'a>(&self, image: &'a Image) -> impl Iterator<Item = &'a Directory> {
        let known = image.brokers.get(&self.broker).map_or(&[][..], |broker| &broker.directories);
        known.iter().filter(|dir| self.present.iter().all(|here| here.id != dir.id))
    }

    /// The folders that were last seen where one is now offline. They stay registered.
    pub fn excused<'a>(&self, image: &'a Image) -> impl Iterator<Item = &'a Directory> {
        self.absent(image)
            .filter(|dir| self.offline.iter().any(|it| it.path.display().to_string() == dir.path))
    }

    /// A folder may go if it held nothing, if its partitions were moved or have other replicas, or if the user gave it up.
    pub fn check(&self, image: &Image) -> Result<(), ControlError> {
        let gone: Vec<_> =
            self.absent(image).filter(|dir| self.excused(image).all(|it| it != *dir)).collect();
        if gone.is_empty() {
            return Ok(());
        }
        let missing = self.missing_partitions(image)?;
        let Some(example) = missing.first().cloned() else { return Ok(()) };
        let count = missing.len();
        if let Some(dir) = gone.iter().find(|dir| !self.consent(dir.id).exists()) {
            create_folder(&self.metadata).map_err(ControlError::io(&self.metadata))?;
            return Err(ControlError::Vanished {
                path: dir.path.clone(),
                count,
                example,
                consent: self.consent(dir.id),
            });
        }
        tracing::warn!(
            "{count} partition(s) of log folders that were given up start empty, such as {example}"
        );
        Ok(())
    }

    fn consent(&self, directory: Id128) -> PathBuf {
        self.metadata.join(format!("lost-{directory}"))
    }

    fn missing_partitions(&self, image: &Image) -> Result<Vec<String>, ControlError> {
        let folders = partition_folders(self.present.iter().map(|dir| &dir.path))?;
        let here: HashSet<_> = folders.iter().filter_map(|path| path.file_name()?.to_str()).collect();
        let mut missing = Vec::new();
        for topic in image.topics.values() {
            let own = topic.partitions.iter().enumerate().filter(|(_, it)| it.replicas == [self.broker]);
            let names = own.map(|(index, _)| format!("{}-{index}", topic.name));
            missing.extend(names.filter(|name| !here.contains(name.as_str())));
        }
        Ok(missing)
    }
}
