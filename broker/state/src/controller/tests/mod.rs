mod brokers;
mod disks;
mod elections;
mod placement;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

use millrace_wire::ErrorCode;
use topics::{counted, manual};

use super::*;
use crate::metadata::{BrokerDefaults, Directory, FEATURE_LEVEL, NO_LEADER, PartitionImage};

const NONE: [NodeId; 0] = [];

/// A controller whose every entry is committed at once. Most tests use one partition, of the topic "manual".
struct Cluster {
    controller: Controller,
    image: Image,
    now_ms: u64,
    /// The brokers that send heartbeats as time passes.
    running: BTreeSet<NodeId>,
    runs: BTreeMap<NodeId, u8>,
    notices: Vec<Notice>,
    random: fastrand::Rng,
}

fn incarnation(id: NodeId, run: u8) -> Id128 {
    Id128((u128::from(run) << 32 | id as u128).to_le_bytes())
}

fn folders(ids: &[u8]) -> Vec<Directory> {
    ids.iter().map(|id| Directory { id: Id128([*id; 16]), path: String::new() }).collect()
}

fn registration(id: NodeId, run: u8) -> Registration {
    Registration {
        cluster_id: Id128([9; 16]),
        id,
        incarnation: incarnation(id, run),
        endpoints: Vec::new(),
        rack: None,
        directories: folders(&[id as u8]),
        clean_epoch: None,
        started_at_ms: run.into(),
        max_feature_level: FEATURE_LEVEL,
        defaults: BrokerDefaults::default(),
    }
}

fn code<T>(result: Result<T, Refusal>) -> Option<ErrorCode> {
    result.err().map(|refusal| refusal.code)
}

impl Cluster {
    fn new(brokers: NodeId) -> Self {
        let mut cluster = Self {
            controller: Controller::new(ControllerConfig::default(), &Image::default(), 0),
            image: Image::default(),
            now_ms: 0,
            running: BTreeSet::new(),
            runs: BTreeMap::new(),
            notices: Vec::new(),
            random: fastrand::Rng::with_seed(1),
        };
        (1..=brokers).for_each(|id| cluster.restart(id));
        cluster
    }

    fn with_partition(brokers: NodeId, replicas: &[NodeId], min_isr: usize) -> Self {
        let mut cluster = Self::new(brokers);
        assert_eq!(cluster.create(manual(&[(0, replicas)])), None);
        cluster.set("min.insync.replicas", min_isr);
        cluster
    }

    fn commit<T>(&mut self, decide: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        let mut fresh_id = || Id128(self.random.u128(..).to_le_bytes());
        let mut draft = self.controller.draft(self.image.clone(), self.now_ms, &mut fresh_id);
        let outcome = decide(&mut draft);
        self.notices.extend(draft.take_notices());
        let (foreseen, records) = (draft.image.clone(), draft.finish());
        self.image.replay_sealed(&records).unwrap();
        assert_eq!(self.image, foreseen);
        // One test fakes the count, which a snapshot rebuilds.
        if !records.is_empty() && self.image.partition_count < 1_000 {
            self.assert_survives_a_snapshot();
        }
        self.image.position += u64::from(!records.is_empty());
        outcome
    }

    fn assert_survives_a_snapshot(&self) {
        let (mut bytes, mut restored) =
            (Vec::new(), Image { position: self.image.position, ..Image::default() });
        self.image.seal_records(&mut bytes);
        restored.replay_sealed(&bytes).unwrap();
        assert_eq!(restored, self.image);
    }

    fn run(&mut self, command: Command) -> Outcome {
        self.commit(|draft| draft.decide(command))
    }

    fn register(&mut self, registration: Registration) -> Result<i64, Refusal> {
        self.run(Command::RegisterBroker(registration)).into_broker_epoch()
    }

    fn epoch(&self, broker: NodeId) -> i64 {
        self.image.brokers[&broker].epoch
    }

    fn heartbeat(&mut self, broker: NodeId, wants: Wants) -> Standing {
        let (broker_epoch, applied_position) = (self.epoch(broker), self.image.position);
        self.run(Command::Heartbeat { broker, broker_epoch, applied_position, wants })
            .into_standing()
            .unwrap()
    }

    fn next_run(&mut self, id: NodeId) -> Registration {
        registration(id, *self.runs.entry(id).and_modify(|run| *run += 1).or_insert(1))
    }

    fn start_with(&mut self, id: NodeId, edit: impl FnOnce(&mut Registration)) {
        let mut registration = self.next_run(id);
        edit(&mut registration);
        self.register(registration).unwrap();
        assert_eq!(self.heartbeat(id, Wants::Serving), Standing::Serving);
        self.running.insert(id);
    }

    /// After a crash.
    fn restart(&mut self, id: NodeId) {
        self.start_with(id, |_| {});
    }

    fn pass(&mut self, duration_ms: u64) {
        for _ in 0..duration_ms / TICK_MS {
            self.now_ms += TICK_MS;
            self.running.clone().into_iter().for_each(|id| _ = self.heartbeat(id, Wants::Serving));
            self.commit(|draft| draft.tick());
        }
    }

    /// One after the other, each until it is fenced.
    fn silence(&mut self, brokers: &[NodeId]) {
        for id in brokers {
            self.running.remove(id);
            self.pass(2_000);
        }
    }

    fn resume(&mut self, id: NodeId) {
        self.running.insert(id);
        self.heartbeat(id, Wants::Serving);
    }

    fn id(&self) -> TopicPartition {
        TopicPartition { topic: self.image.topic_ids["manual"], partition: 0 }
    }

    fn state(&self) -> PartitionImage {
        self.image.partition(self.id()).unwrap().clone()
    }

    #[track_caller]
    fn expect(&self, leader: NodeId, isr: &[NodeId], eligible: &[NodeId], last_known: &[NodeId]) {
        let state = self.state();
        let found = (state.leader, &state.isr[..], &state.eligible[..], &state.last_known_eligible[..]);
        assert_eq!(found, (leader, isr, eligible, last_known));
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        let edit = ConfigEdit::Set(value.to_string());
        assert_eq!(self.edit(ConfigResource::Topic("manual".into()), false, key, edit), None);
    }

    fn proposal(&self, isr: &[NodeId]) -> IsrChange {
        let PartitionImage { leader_epoch, partition_epoch, .. } = self.state();
        let isr = isr.iter().map(|id| (*id, self.epoch(*id))).collect();
        IsrChange { partition: self.id(), leader_epoch, partition_epoch, isr }
    }

    fn send(&mut self, broker: NodeId, change: IsrChange) {
        let command = Command::AlterIsr { broker, broker_epoch: self.epoch(broker), changes: vec![change] };
        self.run(command).into_done().unwrap();
    }

    fn propose(&mut self, isr: &[NodeId]) {
        self.send(self.state().leader, self.proposal(isr));
    }

    fn report(&mut self, broker: NodeId, last_epoch: i32, end_offset: i64) {
        let log = LogReport {
            partition: self.id(),
            leader_epoch: self.state().leader_epoch,
            last_epoch,
            end_offset,
        };
        let command = Command::ReportLogs { broker, broker_epoch: self.epoch(broker), logs: vec![log] };
        self.run(command).into_done().unwrap();
    }
}
