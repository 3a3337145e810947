//! The results of a producer test, for the terminal and for files.

use std::time::{Duration, SystemTime};

use anyhow::bail;
use millrace_client::{ClientError, ProducerConfig, ProducerMetrics, Topic};
use serde_json::{Value, json};

use super::end_to_end::Check;
use super::tally::Tally;
use super::worker::Outcome;
use crate::latency::{self, Latencies};
use crate::options::ProduceOptions;
use crate::output::{kafka_line, note, note_throttling, print_metrics};
use crate::usage::{Meter, Usage};

/// A throttled run that comes this close has held its rate.
const HELD_RATE_SHARE: f64 = 0.98;

pub struct Report<'a> {
    options: &'a ProduceOptions,
    config: &'a ProducerConfig,
    topic: &'a Topic,
    total: Tally,
    steady: Option<Tally>,
    failed_records: u64,
    first_failure: Option<ClientError>,
    metrics: ProducerMetrics,
    check: Option<Check>,
    usage: Usage,
}

impl<'a> Report<'a> {
    pub fn new(
        options: &'a ProduceOptions,
        config: &'a ProducerConfig,
        topic: &'a Topic,
        outcomes: Vec<Outcome>,
        check: Option<Check>,
        meter: Meter,
        elapsed: Duration,
    ) -> Self {
        let (mut total, mut steady) = (Tally::default(), Tally::default());
        let mut metrics = ProducerMetrics { waited: elapsed, ..Default::default() };
        for outcome in &outcomes {
            total.add(&outcome.warmup);
            steady.add(&outcome.steady);
            metrics.requests += outcome.metrics.requests;
            metrics.batches += outcome.metrics.batches;
            metrics.batch_bytes += outcome.metrics.batch_bytes;
            metrics.retried_batches += outcome.metrics.retried_batches;
            metrics.throttled += outcome.metrics.throttled;
            metrics.waited = metrics.waited.min(outcome.metrics.waited);
        }
        total.add(&steady);
        let held_rate =
            options.throughput > 0.0 && total.records_per_s() >= HELD_RATE_SHARE * options.throughput;
        Self {
            options,
            config,
            topic,
            total,
            steady: (options.warmup_records > 0).then_some(steady),
            failed_records: outcomes.iter().map(|outcome| outcome.failed_records).sum(),
            first_failure: outcomes.into_iter().find_map(|outcome| outcome.first_failure),
            metrics,
            check,
            usage: meter.stop(elapsed, metrics.waited, held_rate),
        }
    }

    fn unsent_records(&self) -> u64 {
        self.options.num_records.unwrap_or(0) - self.total.records() - self.failed_records
    }

    fn latencies(&self) -> Vec<(&'static str, &Latencies)> {
        let mut kinds = vec![("send", &self.total.from_send), ("scheduled", &self.total.from_schedule)];
        kinds.extend(self.check.as_ref().map(|check| ("end_to_end", &check.latencies)));
        kinds.push(("commit", &self.total.commits));
        kinds.retain(|(_, latencies)| latencies.count() > 0);
        kinds
    }

    fn steady_latencies(&self) -> Vec<(&'static str, &Latencies)> {
        let Some(steady) = &self.steady else { return Vec::new() };
        let mut kinds =
            vec![("steady_state.send", &steady.from_send), ("steady_state.scheduled", &steady.from_schedule)];
        kinds.extend(self.check.as_ref().map(|check| ("steady_state.end_to_end", &check.steady_latencies)));
        kinds.push(("steady_state.commit", &steady.commits));
        kinds.retain(|(_, latencies)| latencies.count() > 0);
        kinds
    }

    pub fn print(&self) {
        kafka_line!("{}", self.total.kafka_line(""));
        if let Some(steady) = &self.steady {
            kafka_line!("{}", steady.kafka_line(" steady state"));
        }
        if self.options.common.print_metrics {
            self.print_metrics();
        }
        let kinds = self.latencies();
        let Some((_, from_send)) = kinds.first() else { return };
        note!("\nLatency histogram, from send to acknowledgement:\n{}", from_send.draw());
        note!("{}", latency::table(&kinds));
        if let Some(check) = self.check.as_ref().filter(|check| check.has_passed()) {
            note!("End to end: all {} records arrived, once and in order.", check.latencies.count());
        }
        if self.total.commits.count() > 0 {
            note!("{} transactions were committed.", self.total.commits.count());
        }
        if self.metrics.retried_batches > 0 {
            note!("{} batches were sent again.", self.metrics.retried_batches);
        }
        note_throttling(self.metrics.throttled);
        self.usage.print("Give it more CPUs and more --producers.");
    }

    fn print_metrics(&self) {
        let (records, ProducerMetrics { requests, batches, batch_bytes, retried_batches, .. }) =
            (self.total.records(), self.metrics);
        let ratio = |amount: u64, per: u64| amount as f64 / per.max(1) as f64;
        let metrics = [
            ("batch-retry-total", retried_batches as f64),
            ("batch-size-avg", ratio(batch_bytes, batches)),
            ("record-error-total", self.failed_records as f64),
            ("record-send-rate", self.total.records_per_s()),
            ("record-send-total", records as f64),
            ("records-per-request-avg", ratio(records, requests)),
            ("request-size-avg", ratio(batch_bytes, requests)),
            ("request-total", requests as f64),
        ];
        print_metrics("producer-metrics", &self.config.network.client_id, &metrics);
    }

    pub fn to_json(&self) -> Value {
        let (options, config) = (self.options, self.config);
        let mut json = json!({
            "mode": "produce",
            "topic": *self.topic.name,
            "partitions": self.topic.partitions.len(),
            "producers": options.producers,
            "target_records_per_s": (options.throughput > 0.0).then_some(options.throughput),
            "properties": {
                "acks": config.acks,
                "batch.size": config.batch_bytes,
                "buffer.memory": config.buffer_bytes,
                "compression.type": format!("{:?}", config.compression).to_lowercase(),
                "enable.idempotence": config.idempotent,
                "linger.ms": config.linger.as_millis() as u64,
                "max.in.flight.requests.per.connection": config.max_in_flight,
                "retries": config.retries,
            },
            "failed_records": self.failed_records,
            "unsent_records": self.unsent_records(),
        });
        for (name, value) in self.total.to_json().as_object().into_iter().flatten() {
            json[name] = value.clone();
        }
        json["latency_us"]["end_to_end"] = self.check.as_ref().map(|check| check.latencies.to_json()).into();
        json["steady_state"] = self.steady.as_ref().map(Tally::to_json).into();
        if self.steady.is_some() {
            json["steady_state"]["latency_us"]["end_to_end"] =
                self.check.as_ref().map(|check| check.steady_latencies.to_json()).into();
        }
        json["end_to_end"] = json!(self.check.as_ref().map(|check| json!({
            "received": check.latencies.count(),
            "missing": check.missing,
            "duplicated": check.duplicated,
            "reordered": check.reordered,
        })));
        json["client"] = self.usage.client_json();
        json["client"]["requests"] = self.metrics.requests.into();
        json["client"]["batches"] = self.metrics.batches.into();
        json["client"]["batch_bytes"] = self.metrics.batch_bytes.into();
        json["client"]["retried_batches"] = self.metrics.retried_batches.into();
        json["throttled_ms"] = (self.metrics.throttled.as_millis() as u64).into();
        json["security_protocol"] = config.network.security.protocol.name().into();
        json["embedded_broker"] = self.usage.broker_json();
        json
    }

    pub fn to_interval_log(&self, started: SystemTime) -> anyhow::Result<Vec<u8>> {
        let kinds = [self.latencies(), self.steady_latencies()].concat();
        latency::interval_log(&kinds, started, Duration::from_secs_f64(self.total.elapsed_s()))
    }

    /// An error unless every record was sent, acknowledged and, if checked, read back.
    pub fn verdict(&self) -> anyhow::Result<()> {
        let (failed, unsent) = (self.failed_records, self.unsent_records());
        if failed + unsent > 0 {
            let cause =
                self.first_failure.as_ref().map_or("the run was interrupted".to_owned(), ToString::to_string);
            bail!("{failed} records failed and {unsent} were not sent: {cause}");
        }
        if let Some(failure) = &self.first_failure {
            bail!("all records were acknowledged, but the run failed: {failure}");
        }
        if let Some(Check { missing, duplicated, reordered, .. }) =
            self.check.as_ref().filter(|it| !it.has_passed())
        {
            bail!(
                "end to end: {missing} records are missing, {duplicated} came twice and {reordered} out of order"
            );
        }
        Ok(())
    }
}
