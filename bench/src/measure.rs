//! The measures, by the keys that workload files and the JSON use.

use crate::workload::Kind;

pub const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measure {
    pub key: &'static str,
    pub label: &'static str,
    pub more_is_better: bool,
}

impl Measure {
    pub fn find(key: &str) -> Option<Self> {
        ALL.iter().copied().find(|measure| measure.key == key)
    }
}

macro_rules! measures {
    ($($name:ident: $better:ident $key:literal $label:literal,)*) => {
        $(pub const $name: Measure = $better($key, $label);)*
        pub const ALL: &[Measure] = &[$($name),*];
    };
}

const fn more(key: &'static str, label: &'static str) -> Measure {
    Measure { key, label, more_is_better: true }
}

const fn less(key: &'static str, label: &'static str) -> Measure {
    Measure { key, label, more_is_better: false }
}

measures! {
    RATE: more "records_per_s" "records/s",
    BYTE_RATE: more "mib_per_s" "MiB/s",
    PER_BROKER_CPU: more "records_per_broker_cpu_s" "records per broker CPU-second",
    PER_MACHINE_CPU: more "records_per_machine_cpu_s" "records per machine CPU-second",
    BYTES_PER_BROKER_CPU: more "mib_per_broker_cpu_s" "MiB per broker CPU-second",
    BYTES_PER_MACHINE_CPU: more "mib_per_machine_cpu_s" "MiB per machine CPU-second",
    PEAK_MEMORY: less "peak_resident_mib" "peak resident MiB",
    COMPILING: less "compiler_cpu_percent" "% of broker CPU in the JVM's compilers",
    OFFERED_RATE: more "offered_records_per_s" "records/s offered",
    ACK_P50: less "ack_p50_ms" "ms to acknowledge, p50",
    ACK_P99: less "ack_p99_ms" "ms to acknowledge, p99",
    ACK_P999: less "ack_p999_ms" "ms to acknowledge, p99.9",
    END_TO_END_P50: less "end_to_end_p50_ms" "ms end to end, p50",
    END_TO_END_P99: less "end_to_end_p99_ms" "ms end to end, p99",
    END_TO_END_P999: less "end_to_end_p999_ms" "ms end to end, p99.9",
    COMMIT_P50: less "commit_p50_ms" "ms to commit, p50",
    COMMIT_P99: less "commit_p99_ms" "ms to commit, p99",
    UNDISTURBED_P99: less "undisturbed_ack_p99_ms" "ms to acknowledge without the drain, p99",
    DRAIN_RATE: more "drain_mib_per_s" "MiB/s drained",
    READ_BACK: more "read_back_records_per_s" "records/s read back",
    FIRST_PRODUCE: less "first_produce_ms" "ms to first produce",
    RECOVERY: less "recovery_ms" "ms until every partition takes a record",
    IDLE_MEMORY: less "idle_resident_mib" "idle resident MiB",
    LONGEST_WAIT: less "longest_wait_ms" "ms that the slowest record waited",
    FALSE_FAILOVERS: less "false_failovers" "partitions upset before the kill",
    IDLE_CPU: less "idle_cpu_ms_per_s" "CPU ms per second",
}

/// All that a kind of workload can give. A latency needs the flags that make loadgen record it.
pub fn of_kind(kind: &Kind) -> Vec<Measure> {
    let of_load = [
        RATE,
        BYTE_RATE,
        PER_BROKER_CPU,
        PER_MACHINE_CPU,
        BYTES_PER_BROKER_CPU,
        BYTES_PER_MACHINE_CPU,
        PEAK_MEMORY,
    ];
    let acks = [ACK_P50, ACK_P99, ACK_P999];
    match kind {
        Kind::Produce { .. } => {
            let end_to_end = [END_TO_END_P50, END_TO_END_P99, END_TO_END_P999];
            [&of_load[..], &acks, &end_to_end, &[COMMIT_P50, COMMIT_P99, OFFERED_RATE, READ_BACK]].concat()
        }
        Kind::Consume { .. } => of_load.into(),
        Kind::Drain { .. } => [&acks[..], &[UNDISTURBED_P99, DRAIN_RATE]].concat(),
        Kind::Start => vec![FIRST_PRODUCE, IDLE_MEMORY],
        Kind::Recovery => vec![RECOVERY],
        Kind::Failover { .. } => vec![LONGEST_WAIT, FALSE_FAILOVERS, RATE],
        Kind::IdleCluster { .. } => vec![IDLE_CPU, IDLE_MEMORY],
    }
}
