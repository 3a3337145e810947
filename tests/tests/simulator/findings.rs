//! Faults that few seeds come near, set up directly.

use millrace_log::sim::{SimDisk, run};
use millrace_log::{Log, LogConfig, Store, StoreLimits};
use millrace_server::replica_log::{Access, Acks, Reader, ReplicaLog, Time};
use millrace_state::metadata::{Image, PartitionImage};
use millrace_state::replica::ReplicaConfig;
use millrace_state::safety::Rules;
use millrace_wire::ErrorCode;
use millrace_wire::batch::{BatchBuilder, BatchHeader, Compression};
use millrace_wire::fetch::Partition as Asked;

use crate::world::PARTITION;

const LIMITS: StoreLimits = StoreLimits { open_files: 8, tail_cache_bytes: 0 };
const CONFIG: ReplicaConfig = ReplicaConfig { node: 1, lag_time_max_ms: 1, rules: Rules::ALL };

#[test]
fn a_follower_that_diverged_among_deleted_records_starts_anew() {
    let now = Time { wall_ms: 0, steady_ms: 0 };
    let store = Store::new(SimDisk::new(0), LIMITS);
    let log = run(Log::open(store, "/t-0".into(), PARTITION.topic, LogConfig::default(), 0)).unwrap();
    let leader = ReplicaLog::new(PARTITION, log, CONFIG);
    for leader_epoch in [0, 2] {
        let (replicas, isr) = (vec![1, 2], vec![1]);
        let state = PartitionImage { leader: 1, leader_epoch, replicas, isr, ..PartitionImage::default() };
        run(leader.apply(&state, &Image::default(), now));
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, None, Some(b"value"), &[]);
        let batch = builder.finish(None);
        let header = BatchHeader::parse(&batch).unwrap();
        leader.append(batch, &header, Acks::All, 0).unwrap();
        run(leader.commit(now)).unwrap();
    }
    assert_eq!(run(leader.log().delete_before(2)).unwrap(), 2);

    let admit = |last_fetched_epoch, log_start_offset| {
        let asked = Asked {
            index: 0,
            current_leader_epoch: 2,
            fetch_offset: 2,
            last_fetched_epoch,
            log_start_offset,
            max_bytes: 1,
        };
        leader.admit(Reader::Follower { id: 2, broker_epoch: 1 }, &asked, 0)
    };
    assert_eq!(admit(0, 0), Err(ErrorCode::OffsetOutOfRange));
    assert_eq!([admit(2, 0), admit(-1, 2)], [Ok(Access::Below(2)); 2]);
}

#[test]
fn a_follower_that_has_lost_data_serves_no_consumer() {
    let store = Store::new(SimDisk::new(0), LIMITS);
    let open = || Log::open(store.clone(), "/t-0".into(), PARTITION.topic, LogConfig::default(), 0);
    let asked = Asked {
        index: 0,
        current_leader_epoch: -1,
        fetch_offset: 0,
        last_fetched_epoch: -1,
        log_start_offset: -1,
        max_bytes: 1,
    };
    let read = |log| ReplicaLog::new(PARTITION, log, CONFIG).admit(Reader::Consumer, &asked, 0);
    assert_eq!(read(run(open()).unwrap()), Ok(Access::Below(0)));
    let emptied = Log::open_emptied(store.clone(), "/t-0".into(), PARTITION.topic, LogConfig::default(), 0);
    assert_eq!(read(run(emptied).unwrap()), Err(ErrorCode::NotLeaderOrFollower));
}
