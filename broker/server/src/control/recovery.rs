//! What must hold before a node serves: its metadata is whole, and its log folders are all there.
//!
//! Serving without either would show partitions as empty, and hand their offsets out again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use millrace_state::metadata::{Image, NodeId, ReplayError};
use millrace_wire::Id128;
use openraft::EntryPayload;

use super::ControlError;
use super::journal::{Contents, JOURNAL_FILE, Journal};
use super::machine::{Applied, SNAPSHOT_FILE, read_snapshot};
use super::quorum::{Entry, LeaderId, LogId, Membership, Peer, Vote};
use crate::folders::{Folders, LogDir, create_folder, partition_folders};

pub struct Recovered {
    pub journal: Journal,
    pub log: Contents,
    pub snapshot: Applied,
}

pub fn recover(folders: &Folders) -> Result<Recovered, ControlError> {
    let folder = &folders.metadata;
    let (journal_path, snapshot_path) = (folder.join(JOURNAL_FILE), folder.join(SNAPSHOT_FILE));
    let snapshot = read_snapshot(folder).map_err(ControlError::io(&snapshot_path))?;
    if !fs::exists(&journal_path).map_err(ControlError::io(&journal_path))? {
        let partition = partition_folders(&folders.log_dirs)?.into_iter().next();
        if let Some(evidence) = partition.or(snapshot.map(|_| snapshot_path)) {
            return Err(ControlError::Missing { path: journal_path, evidence });
        }
        let log = lone_quorum(folders);
        let journal = create_folder(folder).and_then(|()| Journal::create(folder, &log));
        return Ok(Recovered {
            journal: journal.map_err(ControlError::io(folder))?,
            log,
            snapshot: Applied::default(),
        });
    }

    let snapshot = snapshot.map(|bytes| Applied::from_snapshot(&bytes)).transpose();
    let snapshot =
        snapshot.map_err(|cause| ControlError::unreadable(&snapshot_path, cause))?.unwrap_or_default();
    let (journal, log) = Journal::open(folder)?;
    if log.cluster_id != folders.cluster_id {
        let (found, expected) = (log.cluster_id, folders.cluster_id);
        return Err(ControlError::OtherCluster { path: journal_path, found, expected });
    }
    if snapshot.meta.last_log_id < log.purged {
        return Err(ControlError::damaged(
            &snapshot_path,
            "the file is missing, or older than the journal needs",
        ));
    }
    if log.vote.is_none() || log.last_id().is_none() {
        return Err(ControlError::damaged(&journal_path, "the file ends before its first entry"));
    }
    rehearse(&snapshot, &log).map_err(|cause| ControlError::unreadable(&journal_path, cause))?;
    Ok(Recovered { journal, log, snapshot })
}

/// Replays the log onto a copy. Inside the quorum, a record that can't be replayed would look like a bad disk.
fn rehearse(snapshot: &Applied, log: &Contents) -> Result<(), ReplayError> {
    let mut image = Image::clone(&snapshot.image);
    for entry in log.entries.iter().filter(|entry| Some(entry.log_id) > snapshot.meta.last_log_id) {
        if let EntryPayload::Normal(records) = &entry.payload {
            image.replay_sealed(&records.0)?;
        }
    }
    Ok(())
}

/// The log as it stands once a quorum of one has been initialised and has elected itself. Written in
/// one piece, it takes one sync where those steps take four, and is never found half made.
fn lone_quorum(folders: &Folders) -> Contents {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    let raft_id = high ^ low;
    let peers = BTreeMap::from([(raft_id, Peer { node_id: folders.node_id, endpoints: Vec::new() })]);
    let membership = Membership::new(vec![BTreeSet::from([raft_id])], peers).expect("the voter is a peer");
    let leader = |term| LeaderId { term, node_id: raft_id };
    let entries = [
        Entry { log_id: LogId::new(leader(0), 0), payload: EntryPayload::Membership(membership) },
        Entry { log_id: LogId::new(leader(1), 1), payload: EntryPayload::Blank },
    ];
    let vote = Some(Vote { leader_id: leader(1), committed: true });
    Contents { cluster_id: folders.cluster_id, raft_id, vote, purged: None, entries: entries.into() }
}

/// Compares the log folders that are here with those that this broker last registered.
pub struct RollCall {
    broker: NodeId,
    present: Vec<LogDir>,
    metadata: PathBuf,
}

impl RollCall {
    pub fn new(folders: &Folders) -> Self {
        Self {
            broker: folders.node_id,
            present: folders.log_dirs.clone(),
            metadata: folders.metadata.clone(),
        }
    }

    /// A folder may go if it held nothing, if its partitions were moved, or if the user gave it up.
    pub fn check(&self, image: &Image) -> Result<(), ControlError> {
        let known = image.brokers.get(&self.broker).map_or(&[][..], |broker| &broker.directories);
        let gone: Vec<_> =
            known.iter().filter(|dir| self.present.iter().all(|here| here.id != dir.id)).collect();
        if gone.is_empty() {
            return Ok(());
        }
        let missing = self.missing_partitions(image)?;
        let Some(example) = missing.first().cloned() else { return Ok(()) };
        let count = missing.len();
        if let Some(dir) = gone.iter().find(|dir| !self.consent(dir.id).exists()) {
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
        let folders = partition_folders(&self.present)?;
        let here: HashSet<_> = folders.iter().filter_map(|path| path.file_name()?.to_str()).collect();
        let mut missing = Vec::new();
        for topic in image.topics.values() {
            let own =
                topic.partitions.iter().enumerate().filter(|(_, it)| it.replicas.contains(&self.broker));
            let names = own.map(|(index, _)| format!("{}-{index}", topic.name));
            missing.extend(names.filter(|name| !here.contains(name.as_str())));
        }
        Ok(missing)
    }
}
