//! The bare loop's run of a workload, measured as a broker's is.

use std::fs;
use std::time::Duration;

use anyhow::Context;

use super::Outcome;
use crate::bare::{Direction, Load, Server};
use crate::driver::Driven;
use crate::measure::{ACK_P50, ACK_P99, ACK_P999, END_TO_END_P50, END_TO_END_P99, END_TO_END_P999};
use crate::meter::Meter;
use crate::results::Run;
use crate::rig::Rig;
use crate::workload::{Kind, Workload};

/// The loop copies the batches and requests of one of the brokers' `runs`: that with the largest requests,
/// which are the cheapest to serve.
pub fn run(rig: &Rig, workload: &Workload, runs: &[&Run], bystanders: &[u32]) -> anyhow::Result<Outcome> {
    let model = runs.iter().min_by_key(|run| run.loadgen["client"]["requests"].as_u64());
    let loadgen = &model.context("no broker has run")?.loadgen;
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
    let written_bytes = if load.direction == Direction::Produce { workload.load.bytes() } else { 0 };
    let meter = Meter::start(rig, &[server.pid()], bystanders, written_bytes, true)?;
    let moved = server.drive(&rig.loadgen_cpus, &|| rig.pause(Duration::ZERO))?;
    let usage = meter.stop()?;
    let bytes = (moved.records as f64 * record_bytes) as u64;
    let driven = Driven { records: moved.records, bytes, elapsed_s: moved.elapsed_s, ..Driven::default() };
    let mut outcome = Outcome::of(driven, usage, workload.load.rate);
    if workload.load.rate.is_none() {
        return Ok(outcome);
    }

    let has_consumer = loadgen["end_to_end"].is_object();
    let percentiles =
        [(50.0, ACK_P50, END_TO_END_P50), (99.0, ACK_P99, END_TO_END_P99), (99.9, ACK_P999, END_TO_END_P999)];
    for (percentile, ack, end_to_end) in percentiles {
        let ms = moved.latency_us.value_at_percentile(percentile) as f64 / 1e3;
        outcome.set(ack, ms);
        if has_consumer {
            outcome.set(end_to_end, ms);
            outcome.note = Some("has no consumer, so its latency ends at the acknowledgement.".to_owned());
        }
    }
    let log = rig.data.path().join("bare.hdr");
    moved.save_hdr(&log)?;
    outcome.histograms = Some(fs::read_to_string(log)?);
    Ok(outcome)
}
