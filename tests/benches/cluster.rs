//! How long a failover takes, whether load causes a false one, and what an idle cluster costs.
//!
//! `cargo bench --workspace --bench cluster -- [failover] [saturated] [idle]`. Every timeout is the default.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{available_parallelism, scope, sleep};
use std::time::{Duration, Instant};

use millrace_tests::cluster::Cluster;
use millrace_tests::records::batch;
use millrace_tests::{Topic, loadgen_path, wait_for, wait_until};

const RUNS: usize = 5;
const PARTITIONS: i32 = 100;
const SPINNERS_PER_CORE: usize = 4;
const IDLE_REPLICAS: i32 = 10_000;
const IDLE_WINDOW: Duration = Duration::from_secs(60);

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, measure) in [("failover", failover as fn()), ("saturated", saturated), ("idle", idle)] {
        if asked.is_empty() || asked.iter().any(|it| it == name) {
            measure();
        }
    }
}

fn await_full_isrs(cluster: &Cluster, topic: &Topic) {
    for id in cluster.running_brokers() {
        let mut client = cluster.client(id);
        wait_until("full in-sync sets", || {
            let partitions = client.metadata(&[&topic.name]).topics.remove(0).partitions;
            partitions.iter().all(|it| it.isr_nodes.len() == 3 && it.leader_id == it.replica_nodes[0])
        });
    }
}

/// From the signal until the next leader acknowledges a write with `acks=all`.
fn failover() {
    let mut cluster = Cluster::combined(3).started();
    let topic = cluster.create_topic("failover", PARTITIONS, 3, &[]);
    for (signal, is_controller) in [("KILL", false), ("KILL", true), ("STOP", true)] {
        let mut times_ms = [(); RUNS].map(|()| {
            await_full_isrs(&cluster, &topic);
            let active = cluster.active_controller();
            let victim = if is_controller { active } else { active % 3 + 1 };
            let partition =
                (0..PARTITIONS).find(|&it| cluster.leader(&topic, it) == victim).expect("it leads one");
            let began = Instant::now();
            if signal == "KILL" {
                cluster.kill(victim)
            } else {
                cluster.pause(victim)
            }
            let took = wait_for("a write", || {
                let mut leader = cluster.client(cluster.leader(&topic, partition));
                (leader.produce(&topic, partition, batch(&["a"])).error_code == 0).then(|| began.elapsed())
            });
            cluster.start(&[victim]);
            took.as_millis()
        });
        times_ms.sort_unstable();
        println!(
            "SIG{signal} on a leader, active controller: {is_controller}: writes resume after {times_ms:?} ms"
        );
    }
}

/// loadgen at full speed, beside threads that only spin.
fn saturated() {
    let cluster = Cluster::combined(3).started();
    let topic = cluster.create_topic("load", PARTITIONS, 3, &[]);
    let term = cluster.quorum().leader_epoch;
    let (is_done, began) = (AtomicBool::new(false), Instant::now());
    let spinners = SPINNERS_PER_CORE * available_parallelism().map_or(1, usize::from);
    let status = scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let mut loadgen = Command::new(loadgen_path());
        loadgen.args(["--bootstrap-server", &cluster.bootstrap_servers(), "--topic", &topic.name]);
        let status = loadgen.args(["--num-records", "1000000"]).stdout(Stdio::null()).status();
        is_done.store(true, Ordering::Relaxed);
        status
    });
    assert!(status.expect("loadgen starts").success());
    let partitions = cluster.any_client().metadata(&[&topic.name]).topics.remove(0).partitions;
    let moved = partitions.iter().filter(|it| it.leader_epoch > 0).count();
    let elections = cluster.quorum().leader_epoch - term;
    println!(
        "saturated for {:.0?}: {moved} partitions changed leader, {elections} elections",
        began.elapsed()
    );
}

fn cpu_time(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("the process runs");
    let user_and_system =
        stat.rsplit_once(") ").expect("the name is in brackets").1.split(' ').skip(11).take(2);
    // Linux reports hundredths of a second.
    Duration::from_millis(
        10 * user_and_system.map(|ticks| ticks.parse::<u64>().expect("a number")).sum::<u64>(),
    )
}

fn idle() {
    let cluster = Cluster::combined(3).started();
    let topic = cluster.create_topic("idle", IDLE_REPLICAS, 3, &[]);
    await_full_isrs(&cluster, &topic);
    sleep(IDLE_WINDOW / 2);
    let times = || [1, 2, 3].map(|id| cpu_time(cluster.node(id).pid()));
    let before = times();
    sleep(IDLE_WINDOW);
    let percents: Vec<_> = times()
        .iter()
        .zip(before)
        .map(|(after, before)| 100.0 * (*after - before).div_duration_f64(IDLE_WINDOW))
        .collect();
    println!("idle with {IDLE_REPLICAS} replicas per broker: {percents:.2?} percent of a core");
}
