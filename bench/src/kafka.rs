//! Kafka's two settings, default and tuned, and the formatting of its folders.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::cluster::Spec;
use crate::rig::{self, Rig};
use crate::workload::Variant;

const COMMON_SETTINGS: &str = include_str!("../kafka.properties");
const CLUSTER_ID: &str = "bWlsbHJhY2UtYmVuY2gtMQ";
/// Touched at the start, so that no run pays for its page faults.
const TUNED_HEAP: &str = "-Xms2G -Xmx2G -XX:+AlwaysPreTouch";
/// This collector costs less CPU than the default's G1, which in turn aims at short pauses.
const TUNED_JVM_FLAGS: &str = "-server -XX:+UseParallelGC -XX:+UseTransparentHugePages -XX:MaxInlineLevel=15";
/// A day: a cluster that was stopped while it waited must not take its own nodes for dead.
const PAUSABLE_TIMEOUT_MS: u32 = 86_400_000;

pub fn settings(spec: &Spec, cpus: usize) -> String {
    let mut lines = vec![
        COMMON_SETTINGS.to_owned(),
        format!("offsets.topic.replication.factor={}", spec.brokers),
        format!("transaction.state.log.replication.factor={}", spec.brokers),
        format!("transaction.state.log.min.isr={}", spec.brokers.min(2)),
    ];
    if spec.is_pausable {
        lines.push(format!("broker.session.timeout.ms={PAUSABLE_TIMEOUT_MS}"));
        lines.push(format!("controller.quorum.fetch.timeout.ms={PAUSABLE_TIMEOUT_MS}"));
    }
    if spec.variant == Variant::Tuned {
        let cpus = cpus.div_ceil(spec.brokers as usize);
        lines.extend([
            format!("num.network.threads={}", cpus.max(2)),
            format!("num.io.threads={}", cpus.max(2)),
            format!("num.replica.fetchers={}", cpus.div_ceil(2)),
            "replica.socket.receive.buffer.bytes=-1".to_owned(),
            "replica.fetch.max.bytes=4194304".to_owned(),
            "socket.listen.backlog.size=1024".to_owned(),
        ]);
    }
    lines.join("\n")
}

pub fn server_script(variant: Variant) -> Command {
    let mut script = rig::kafka_script();
    if variant == Variant::Tuned {
        script.env("KAFKA_HEAP_OPTS", TUNED_HEAP).env("KAFKA_JVM_PERFORMANCE_OPTS", TUNED_JVM_FLAGS);
    }
    script
}

/// With a fixed list of voters, a formatted folder depends only on the node's id. So each is made once.
pub fn format(rig: &Rig, id: usize, home: &Path) -> anyhow::Result<()> {
    let (data, formatted) = (home.join("data"), rig.data.path().join(format!("formatted-{id}")));
    if !formatted.exists() {
        let mut format = rig::kafka_script();
        format.args(["storage", "format", "--config", "server.properties", "--cluster-id", CLUSTER_ID]);
        rig::output_of(format.current_dir(home))?;
        fs::rename(&data, &formatted)?;
    }
    copy_folder(&formatted, &data)
}

fn copy_folder(from: &Path, to: &Path) -> anyhow::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()))?;
        } else {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Of the jars that `scripts/kafka` runs.
pub fn version() -> Option<String> {
    let names = fs::read_dir(rig::repository().join("target/kafka/libs")).ok()?.flatten();
    let mut names = names.filter_map(|entry| entry.file_name().into_string().ok());
    names.find_map(|name| Some(name.strip_prefix("kafka-clients-")?.strip_suffix(".jar")?.to_owned()))
}

pub fn java_version() -> Option<String> {
    let java = std::env::var_os("JAVA_HOME").map_or("java".into(), |home| Path::new(&home).join("bin/java"));
    Some(rig::output_of(Command::new(java).arg("--version")).ok()?.lines().next()?.to_owned())
}
