//! The work that a bare loop is given.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Kafka's defaults for `max.partition.fetch.bytes` and `fetch.max.bytes`.
const RANGE_BYTES: f64 = (1 << 20) as f64;
const FETCH_BYTES: f64 = (50 << 20) as f64;
/// Above the largest request that a broker takes by default.
const MAX_REQUEST_BYTES: f64 = (128 << 20) as f64;
const MAX_CLIENTS: usize = 1024;
const MAX_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Direction {
    /// Copy socket to file, and acknowledge
    Produce,
    /// sendfile from files in the page cache
    Consume,
}

/// Sizes are means, as a real client's vary, and so need not be whole.
#[derive(Clone, Debug, PartialEq, Args, Serialize, Deserialize)]
pub struct Load {
    pub direction: Direction,
    /// Records to move
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pub records: u64,
    /// Bytes of a record, with its share of the framing
    #[arg(long, value_name = "BYTES", default_value_t = 1000.0)]
    pub record_bytes: f64,
    /// Records in one write, or in one sendfile
    #[arg(long, value_name = "N", default_value_t = 16.0)]
    pub batch_records: f64,
    /// Batches in one request
    #[arg(long, value_name = "N", default_value_t = 1.0)]
    pub request_batches: f64,
    /// Files, which take the batches in turn
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub files: usize,
    /// Threads of the driver
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub clients: usize,
    /// Connections of all clients together; each client has at least one
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub connections: usize,
    /// Unanswered requests on a connection
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub in_flight: usize,
    /// Acknowledge after fdatasync, with group commit into one file
    #[arg(long)]
    pub sync: bool,
    /// Pace the requests [default: no limit]
    #[arg(long, value_name = "RATE")]
    pub records_per_s: Option<f64>,
}

impl Load {
    /// The requests that loadgen's producer test sent, from the results that it saved.
    pub fn like_producer(loadgen: &Value) -> anyhow::Result<Self> {
        let number = |path: &str| {
            loadgen.pointer(path).and_then(Value::as_f64).with_context(|| format!("loadgen saved no {path}"))
        };
        let (records, batches) = (number("/records")?, number("/client/batches")?);
        let clients = number("/producers")? as usize;
        // A batch that was sent again counts again, in `batches` and in `batch_bytes`.
        let batch_records = (records / batches).max(1.0);
        Ok(Self {
            direction: Direction::Produce,
            records: records as u64,
            record_bytes: number("/client/batch_bytes")? / batches / batch_records,
            batch_records,
            request_batches: batches / number("/client/requests")?,
            files: number("/partitions")? as usize,
            clients,
            connections: clients,
            in_flight: number("/properties/max.in.flight.requests.per.connection")? as usize,
            sync: false,
            records_per_s: loadgen["target_records_per_s"].as_f64(),
        })
    }

    /// The fetches of consumers with Kafka's default sizes, which share a backlog's partitions.
    pub fn consumer(records: u64, record_bytes: f64, partitions: usize, consumers: usize) -> Self {
        let partition_records = records as f64 / partitions as f64;
        let batch_records = (RANGE_BYTES / record_bytes).min(partition_records).max(1.0);
        let assigned = partitions as f64 / consumers as f64;
        Self {
            direction: Direction::Consume,
            records,
            record_bytes,
            batch_records,
            request_batches: (FETCH_BYTES / (batch_records * record_bytes)).min(assigned).max(1.0),
            files: partitions,
            clients: consumers,
            connections: consumers,
            in_flight: 1,
            sync: false,
            records_per_s: None,
        }
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (flag, value) in [
            ("records", self.records as f64),
            ("record-bytes", self.record_bytes),
            ("batch-records", self.batch_records),
            ("request-batches", self.request_batches),
            ("files", self.files as f64),
            ("clients", self.clients as f64),
            ("connections", self.connections as f64),
            ("in-flight", self.in_flight as f64),
            ("records-per-s", self.records_per_s.unwrap_or(1.0)),
        ] {
            ensure!(value.is_finite() && value >= 1.0, "--{flag} must be at least 1, not {value}");
        }
        ensure!(self.clients <= MAX_CLIENTS, "--clients must be at most {MAX_CLIENTS}");
        ensure!(self.in_flight <= MAX_IN_FLIGHT, "--in-flight must be at most {MAX_IN_FLIGHT}");
        ensure!(
            self.record_bytes * self.batch_records * self.request_batches <= MAX_REQUEST_BYTES,
            "--record-bytes, --batch-records and --request-batches make a request of over 128 MiB"
        );
        ensure!(!self.sync || self.direction == Direction::Produce, "--sync is for produce alone");
        Ok(())
    }

    pub(super) fn batch_bytes(&self) -> usize {
        (self.record_bytes * self.batch_records).round() as usize
    }

    pub(super) fn batches(&self) -> u64 {
        ((self.records as f64 / self.batch_records).round() as u64).max(1)
    }

    pub(super) fn requests(&self) -> u64 {
        ((self.batches() as f64 / self.request_batches).round() as u64).max(1)
    }

    pub(super) fn most_request_batches(&self) -> usize {
        self.batches().div_ceil(self.requests()) as usize
    }

    pub(super) fn all_connections(&self) -> usize {
        self.connections.max(self.clients)
    }
}

/// One of `parts` shares that differ by at most one, and add up to `total`.
pub(super) fn share(total: u64, parts: u64, index: u64) -> u64 {
    let before = |index: u64| u128::from(total) * u128::from(index) / u128::from(parts);
    (before(index + 1) - before(index)) as u64
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_producers_load_has_its_batches_requests_and_bytes() {
        let load = Load::like_producer(&json!({
            "records": 1400, "partitions": 7, "producers": 2, "target_records_per_s": null,
            "properties": { "max.in.flight.requests.per.connection": 5 },
            "client": { "requests": 300, "batches": 1000, "batch_bytes": 1_480_000 },
        }))
        .unwrap();
        assert_eq!((load.batches(), load.requests(), load.batch_bytes()), (1000, 300, 1480));
        assert_eq!((load.most_request_batches(), load.files, load.all_connections()), (4, 7, 2));
        assert_eq!((0..300).map(|request| share(1000, 300, request)).sum::<u64>(), 1000);
    }

    #[test]
    fn a_consumers_fetch_is_bounded_by_kafkas_limits_and_by_the_backlog() {
        let sizes = |load: Load| (load.batch_bytes(), load.most_request_batches());
        assert_eq!(sizes(Load::consumer(1024 * 1000, 1024.0, 100, 1)), (1 << 20, 50));
        assert_eq!(sizes(Load::consumer(1000, 1000.0, 10, 2)), (100_000, 5));
    }
}
