use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use millrace_state::controller::{Command, ConfigChange, ConfigEdit, ConfigResource, Layout, NewTopic};
use millrace_state::metadata::records::FeatureLevelV1;
use millrace_state::metadata::stored::Stored;
use millrace_state::metadata::{Endpoint, Image};
use millrace_wire::{ErrorCode, Id128, TopicRef, envelope};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use tempfile::TempDir;

use super::format::seal_entry;
use super::io_thread::IoThread;
use super::journal::{Contents, Journal};
use super::log_store::LogStore;
use super::machine::{Applied, Machine};
use super::raft::{Entry, LogId, Quorum, Records};
use super::{Control, ControlError, ControlThread};
use crate::config::BrokerConfig;
use crate::folders::{Claim, Folders};

/// A running control plane on the log folders `dirs`, with its metadata in the first.
struct Node {
    control: Control,
    thread: ControlThread,
    folders: Folders,
}

impl Node {
    fn start(dir: &Path) -> Self {
        Self::try_start(&[dir.to_owned()]).unwrap()
    }

    fn try_start(dirs: &[PathBuf]) -> Result<Self, ControlError> {
        let config = BrokerConfig::default();
        let tls = Arc::new(crate::tls::Contexts::load(&config).unwrap());
        let (thread, arrival) = super::start(&config, tls, Claim::new(dirs, &dirs[0], None)?, None)?;
        let (control, applier) = (thread.control(), thread.control());
        let folders = block_on(arrival.enter())?;
        let endpoint = Endpoint { listener: "PLAINTEXT".into(), host: "localhost".into(), port: 9092 };
        block_on(
            control.register(&config, &folders, vec![endpoint], move |image| applier.applied(image.position)),
        )?;
        block_on(control.serve())?;
        Ok(Self { control, thread, folders })
    }

    fn image(&self) -> Arc<Image> {
        self.control.hub().image()
    }

    fn topic_names(&self) -> Vec<String> {
        self.image().topic_ids.keys().map(|name| name.to_string()).collect()
    }

    fn create(&self, name: &str, partitions: i32) {
        let (outcome, position) = block_on(self.control.submit(create(name, partitions))).unwrap();
        assert_eq!(outcome.into_topics()[0].as_ref().unwrap().partitions.len(), partitions as usize);
        assert_eq!(self.image().position, position);
    }

    fn delete(&self, name: &str) {
        let command = Command::DeleteTopics(vec![TopicRef::Name(name.into())]);
        block_on(self.control.submit(command)).unwrap().0.into_topics().remove(0).unwrap();
    }

    fn set(&self, resource: ConfigResource, key: &str, value: &str) {
        let edits = vec![(key.to_owned(), ConfigEdit::Set(value.to_owned()))];
        let changes = vec![ConfigChange { resource, replace_all: false, edits }];
        let command = Command::AlterConfigs { changes, validate_only: false };
        assert_eq!(block_on(self.control.submit(command)).unwrap().0.into_configs(), [Ok(())]);
    }

    /// Creates and deletes topics until a snapshot has replaced the start of the journal.
    fn churn_until_purged(&self) {
        let journal = self.folders.metadata.join("journal");
        let size = || fs::metadata(&journal).unwrap().len();
        for _ in 0..100 {
            let before = size();
            self.create("churn", 2_000);
            self.delete("churn");
            if size() < before + 1_000 {
                return;
            }
        }
        panic!("the journal has grown to {} bytes without a purge", size());
    }
}

fn create(name: &str, partitions: i32) -> Command {
    let layout = Layout::Counts { partitions, replication_factor: 1 };
    let topics = vec![NewTopic { name: name.to_owned(), layout, configs: BTreeMap::new() }];
    Command::CreateTopics { topics, validate_only: false }
}

fn refusal(dirs: &[&Path]) -> ControlError {
    let dirs: Vec<_> = dirs.iter().map(|&dir| dir.to_owned()).collect();
    Node::try_start(&dirs).err().expect("the start is refused")
}

fn journal_of(dir: &TempDir) -> PathBuf {
    dir.path().join("millrace-metadata/journal")
}

struct Stores;

impl StoreBuilder<Quorum, LogStore, Machine, TempDir> for Stores {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Quorum>> {
        let dir = TempDir::new().unwrap();
        let empty =
            Contents { cluster_id: Id128::ZERO, raft_id: 0, vote: None, purged: None, entries: [].into() };
        let io = IoThread::spawn(Journal::create(dir.path(), &empty).unwrap()).unwrap();
        Ok((dir, LogStore::new(io.clone(), empty), Machine::new(io, Applied::default(), Default::default())))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(Stores).await.unwrap();
}

#[test]
fn a_restart_keeps_everything_and_raises_the_epochs() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    assert_eq!(node.image().cluster_id, node.folders.cluster_id);
    node.create("cities", 3);
    node.set(ConfigResource::Topic("cities".into()), "retention.ms", "5");
    assert_eq!(block_on(node.control.next_producer_id()), Ok(0));
    let before = node.image();
    drop(node);

    let node = Node::start(dir.path());
    let after = node.image();
    let (old, new) = (before.topic_named("cities").unwrap(), after.topic_named("cities").unwrap());
    assert_eq!((old.id, &old.configs), (new.id, &new.configs));
    assert!(new.partitions.iter().all(|partition| (partition.leader, partition.leader_epoch) == (1, 2)));
    assert!(after.brokers[&1].epoch > before.brokers[&1].epoch && after.is_live(1));
    assert_eq!(block_on(node.control.next_producer_id()), Ok(1_000));
}

#[test]
fn concurrent_callers_get_distinct_ids_and_one_wins_each_name() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    let caller = || {
        let ids: Vec<_> = (0..700).map(|_| block_on(node.control.next_producer_id()).unwrap()).collect();
        let wins = (0..10).filter(|nth| {
            let (outcome, position) = block_on(node.control.submit(create(&format!("t{nth}"), 1))).unwrap();
            let image = node.image();
            assert!(image.position >= position && image.topic_named(&format!("t{nth}")).is_some());
            outcome.into_topics()[0].is_ok()
        });
        (ids, wins.count())
    };
    let results =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(caller)).map(|it| it.join().unwrap()));
    let mut ids: Vec<_> = results.iter().flat_map(|(ids, _)| ids.clone()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..2_800));
    assert_eq!(results.iter().map(|(_, wins)| wins).sum::<usize>(), 10);
}

#[test]
fn a_sole_voter_whose_metadata_has_failed_is_sure_of_its_partitions() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    // The open journal takes writes still, but the next snapshot fails.
    fs::remove_dir_all(&node.folders.metadata).unwrap();
    let delete = || Command::DeleteTopics(vec![TopicRef::Name("churn".into())]);
    let mut churn = (0..200).flat_map(|_| [create("churn", 2_000), delete()]);
    assert!(churn.any(|command| block_on(node.control.submit(command)).is_err()));
    let hub = node.control.hub();
    block_on(hub.until(|| hub.seated().has_failed()));
    assert!(!node.control.is_cut_off());
}

#[test]
fn a_sole_voter_is_in_doubt_from_a_stall_until_its_shards_have_caught_up() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    // The first block of producer ids is the last thing that a new node commits by itself.
    block_on(node.control.next_producer_id()).unwrap();
    let (hub, position) = (node.control.hub(), node.image().position);
    let mut heartbeats = hub.heartbeat.subscribe();
    drop(block_on(heartbeats.wait_for(|it| it.is_some_and(|it| it.applied_position == position))));
    node.control.applied(position - 1);
    assert!(!node.control.is_cut_off());
    hub.is_stalled.store(true, Ordering::Relaxed);
    assert!(node.control.is_cut_off());
    hub.end_stall();
    assert!(node.control.is_cut_off());
    node.control.applied(position);
    assert!(!node.control.is_cut_off());
}

#[test]
fn a_voter_assures_the_active_controller_only_until_a_successor_could_fence_it() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    let hub = node.control.hub();
    let mut voter = hub.status();
    voter.controller.as_mut().unwrap().leads = false;
    let asked_at = Instant::now();
    hub.reassure(asked_at, &voter);
    let holds_after = |ms| hub.assurance().holds(asked_at + Duration::from_millis(ms), u64::MAX);
    assert!(holds_after(hub.settings.silence_ms));
    assert!(!holds_after(hub.settings.session_timeout_ms - 1));
}

#[test]
fn a_stopped_controller_refuses_commands() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    drop(node.thread);
    assert_eq!(block_on(node.control.submit(create("late", 1))), Err(ErrorCode::NotController));
}

#[test]
fn snapshots_bound_the_journal_and_restore_the_image() {
    let dir = TempDir::new().unwrap();
    let node = Node::start(dir.path());
    node.create("kept", 2);
    node.churn_until_purged();
    node.churn_until_purged();
    node.create("later", 1);
    let before = node.image();
    drop(node);

    let node = Node::start(dir.path());
    assert_eq!(node.topic_names(), ["kept", "later"]);
    assert_eq!(node.image().deletion_order, before.deletion_order);
    drop(node);

    let snapshot = dir.path().join("millrace-metadata/snapshot");
    let whole = fs::read(&snapshot).unwrap();
    let head_bytes = whole.len() - envelope::open(&whole).unwrap().1.len();
    for kept_bytes in [0, head_bytes, whole.len() - 1] {
        fs::write(&snapshot, &whole[..kept_bytes]).unwrap();
        assert!(matches!(refusal(&[dir.path()]), ControlError::Damaged { path, .. } if path == snapshot));
    }
    fs::remove_file(&snapshot).unwrap();
    assert!(matches!(refusal(&[dir.path()]), ControlError::Damaged { path, .. } if path == snapshot));
}

/// The journal's bytes before and after the topic `second` is created, the latter without its last mark.
fn journal_around_a_write(dir: &TempDir) -> (usize, Vec<u8>) {
    let node = Node::start(dir.path());
    node.create("first", 1);
    let synced_bytes = fs::read(journal_of(dir)).unwrap().len() - MARK_BYTES;
    node.create("second", 1);
    let mut bytes = fs::read(journal_of(dir)).unwrap();
    bytes.truncate(bytes.len() - MARK_BYTES);
    (synced_bytes, bytes)
}

const MARK_BYTES: usize = envelope::HEADER_BYTES + 8;

#[test]
fn a_write_torn_at_any_byte_is_cut_off() {
    let dir = TempDir::new().unwrap();
    let (synced_bytes, whole) = journal_around_a_write(&dir);
    let entries_after = |bytes: &[u8]| {
        fs::write(journal_of(&dir), bytes).unwrap();
        Journal::open(journal_of(&dir).parent().unwrap()).unwrap().1.entries.len()
    };
    let all = entries_after(&whole);
    for at in synced_bytes..whole.len() {
        assert_eq!(entries_after(&whole[..at]), all - 1, "cut at {at}");
    }
    // A power loss can drop an early page of the write and keep a later one.
    let mut holed = whole.clone();
    holed[synced_bytes..synced_bytes + 10].fill(0);
    assert_eq!(entries_after(&holed), all - 1);
    assert_eq!(entries_after(&[&whole[..], &[0; 5_000]].concat()), all);

    fs::write(journal_of(&dir), &whole[..whole.len() - 1]).unwrap();
    Node::start(dir.path()).create("third", 1);
    assert_eq!(Node::start(dir.path()).topic_names(), ["first", "third"]);
}

#[test]
fn damage_to_any_synced_byte_stops_the_start_and_changes_nothing() {
    let dir = TempDir::new().unwrap();
    Node::start(dir.path()).create("cities", 1);
    let whole = fs::read(journal_of(&dir)).unwrap();
    for at in 0..whole.len() - MARK_BYTES {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        fs::write(journal_of(&dir), &damaged).unwrap();
        let error = refusal(&[dir.path()]);
        assert!(
            matches!(&error, ControlError::Damaged { path, .. } if *path == journal_of(&dir)),
            "{at}: {error}"
        );
        assert_eq!(fs::read(journal_of(&dir)).unwrap(), damaged);
    }
}

#[test]
fn records_of_a_newer_release_stop_the_start() {
    let (mut unknown, mut higher_level) = (Vec::new(), Vec::new());
    envelope::seal(124, 2, b"", &mut unknown);
    FeatureLevelV1 { level: millrace_state::metadata::FEATURE_LEVEL + 1 }.seal(&mut higher_level);
    for records in [unknown, higher_level] {
        let dir = TempDir::new().unwrap();
        drop(Node::start(dir.path()));
        let (mut journal, contents) = Journal::open(journal_of(&dir).parent().unwrap()).unwrap();
        let last = contents.last_id().unwrap();
        let payload = EntryPayload::Normal(Records(records.into()));
        let mut bytes = Vec::new();
        seal_entry(&Entry { log_id: LogId::new(last.leader_id, last.index + 1), payload }, &mut bytes);
        journal.append(&bytes).unwrap();
        assert!(matches!(refusal(&[dir.path()]), ControlError::TooNew { .. }));
    }
}

#[test]
fn partitions_without_their_metadata_stop_the_start() {
    let dir = TempDir::new().unwrap();
    Node::start(dir.path()).create("cities", 1);
    let raft_id = || Journal::open(journal_of(&dir).parent().unwrap()).unwrap().1.raft_id;
    let first_raft_id = raft_id();
    fs::create_dir(dir.path().join("cities-0")).unwrap();
    fs::remove_dir_all(dir.path().join("millrace-metadata")).unwrap();
    let error = refusal(&[dir.path()]);
    assert!(matches!(error, ControlError::Missing { evidence, .. } if evidence.ends_with("cities-0")));

    fs::remove_dir(dir.path().join("cities-0")).unwrap();
    assert!(Node::start(dir.path()).image().topics.is_empty());
    assert_ne!(raft_id(), first_raft_id);
}

#[test]
fn another_clusters_metadata_stops_the_start() {
    let dirs = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    dirs.iter().for_each(|dir| drop(Node::start(dir.path())));
    fs::copy(journal_of(&dirs[0]), journal_of(&dirs[1])).unwrap();
    assert!(matches!(refusal(&[dirs[1].path()]), ControlError::OtherCluster { .. }));
}

#[test]
fn a_log_folder_may_go_only_without_partitions_or_with_consent() {
    let root = TempDir::new().unwrap();
    let [first, second] = ["first", "second"].map(|name| root.path().join(name));
    let both = [first.clone(), second.clone()];
    Node::try_start(&both).unwrap().create("cities", 2);
    fs::create_dir(first.join("cities-0")).unwrap();
    fs::create_dir(second.join("cities-1")).unwrap();
    assert!(
        matches!(refusal(&[&first]), ControlError::Vanished { count: 1, example, .. } if example == "cities-1")
    );

    fs::rename(second.join("cities-1"), first.join("cities-1")).unwrap();
    drop(Node::start(&first));

    fs::rename(first.join("cities-1"), second.join("cities-1")).unwrap();
    drop(Node::try_start(&both).unwrap());
    fs::remove_dir_all(&second).unwrap();
    assert!(matches!(refusal(&[&first, &second]), ControlError::Vanished { .. }));
    let ControlError::Vanished { consent, path, .. } = refusal(&[&first, &second]) else {
        panic!("a second attempt must be refused too")
    };
    assert_eq!(Path::new(&path), second);
    fs::write(consent, "").unwrap();
    assert_eq!(Node::try_start(&both).unwrap().topic_names(), ["cities"]);
}

/// Both fixtures hold the same topics and settings: one in its journal, and one mostly in its snapshot.
#[test]
fn opens_the_fixtures_of_the_first_format() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/metadata-v1");
    for (name, has_snapshot) in [("journal", false), ("snapshot", true)] {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("millrace-metadata")).unwrap();
        let files = ["millrace.id", "millrace-metadata/journal", "millrace-metadata/snapshot"];
        for file in &files[..2 + usize::from(has_snapshot)] {
            fs::copy(fixtures.join(name).join(file), dir.path().join(file)).unwrap();
        }
        let node = Node::start(dir.path());
        let image = node.image();
        assert_eq!(
            (image.cluster_id.to_string().as_str(), image.feature_level),
            ("_gpj4XhuSuKJvse-pKedPQ", 1)
        );
        assert_eq!(node.topic_names(), ["cities", "later"]);
        let cities = image.topic_named("cities").unwrap();
        assert_eq!(cities.id.to_string(), "_dlycWQPROGa_OF00N2D1g");
        assert_eq!(cities.configs, BTreeMap::from([("cleanup.policy".to_owned(), "compact".to_owned())]));
        assert_eq!(cities.partitions.iter().map(|it| it.leader_epoch).collect::<Vec<_>>(), [4, 4, 4]);
        assert_eq!(image.broker_configs[&None]["log.retention.ms"], "60000");
        assert_eq!(image.deleted_topics.len(), 1);
        assert_eq!(block_on(node.control.next_producer_id()), Ok(2_000));
    }
}
