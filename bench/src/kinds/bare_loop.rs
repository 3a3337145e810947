//! The bare loop's run of a workload, measured as a broker's is.

use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use super::Outcome;
use crate::bare::{Load, Server};
use crate::driver::Driven;
use crate::meter::Meter;
use crate::rig::Rig;
use crate::workload::{Kind, Workload};

/// `loadgen` is what it saved of a broker's run, whose batches and requests the loop copies.
pub fn run(rig: &Rig, workload: &Workload, loadgen: &Value, bystanders: &[u32]) -> anyhow::Result<Outcome> {
    let number = |field: &str| loadgen[field].as_f64().with_context(|| format!("loadgen saved no {field}"));
    let record_bytes = number("bytes")? / number("records")?;
    let load = if let Kind::Consume { consumers } = workload.kind {
        let records = workload.load.records * u64::from(consumers);
        Load::consumer(records, record_bytes, workload.load.partitions as usize, consumers as usize)
    } else {
        let sync =
            workload.settings_of("topic").iter().any(|(key, value)| key == "flush.messages" && value == "1");
        Load { sync, ..Load::like_producer(loadgen)? }
    };
    let mut server = Server::start(&load, rig.data.path(), &rig.broker_cpus)?;
    let meter = Meter::start(rig, &[server.pid()], bystanders, true)?;
    let moved = server.drive(&rig.loadgen_cpus, &|| rig.pause(Duration::ZERO))?;
    let usage = meter.stop()?;
    let bytes = (moved.records as f64 * record_bytes) as u64;
    let driven = Driven { records: moved.records, bytes, elapsed_s: moved.elapsed_s, ..Driven::default() };
    Ok(Outcome::of(driven, usage, workload.load.rate))
}
