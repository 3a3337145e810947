//! The consumer test.

mod date_format;
mod progress;
mod reader;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::bail;
use millrace_client::Settings;

use self::date_format::DateFormat;
use self::progress::{Counts, Moment};
use self::reader::Reader;
use crate::options::ConsumeOptions;
use crate::output::{ResultFile, kafka_line, note, note_throttling, per_second, print_metrics, progress_bar};
use crate::target::Target;
use crate::usage::{self, Meter};
use crate::{interrupt, produce};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);

pub fn run(options: &ConsumeOptions) -> anyhow::Result<()> {
    let common = &options.common;
    let format = DateFormat::parse(&options.date_format)?;
    let mut settings = settings(options)?;
    Reader::check(options, &settings)?;
    let json_file = ResultFile::create(common.json.as_deref())?;
    let mut target = Target::reach(common, &mut settings)?;
    if let Some(address) = target.embedded.as_ref().map(|broker| broker.address.clone()) {
        target.ensure_topic(&common.topic, None, None)?;
        note!("Writing {} records for the test to read.", options.num_records);
        produce::fill(&address, &common.topic, options.num_records)?;
    }
    usage::pin(&common.cpus, 0)?;
    let client_id = settings.get("client.id").unwrap_or_default().to_owned();
    let mut reader = Reader::open(options, settings, &mut target.cluster)?;
    if !options.hide_header {
        kafka_line!("{}", progress::header(options.show_detailed_stats));
    }

    let meter = Meter::start(target.embedded.as_ref());
    let start = Moment::now(Counts::default());
    let end = read(options, &mut reader, &start, &format)?;
    let elapsed = end.at - start.at;
    let usage = meter.stop(elapsed, reader.fetcher().waited() + end.counts.rebalance, false);
    let Counts { records, bytes, .. } = end.counts;
    let has_timed_out = records < options.num_records && !interrupt::requested();
    let trouble =
        reader.fetcher().trouble().map_or(String::new(), |trouble| format!(" (last failure: {trouble})"));
    let throttled = reader.fetcher().throttled();
    let closed = reader.close();

    if has_timed_out {
        kafka_line!(
            "WARNING: Exiting before consuming the expected number of records: timeout ({} ms) exceeded. \
             You can use the --timeout option to increase the timeout.",
            options.timeout
        );
    }
    if !options.show_detailed_stats {
        kafka_line!("{}", end.summary_line(&start, &format));
    }
    if common.print_metrics {
        let metrics = [
            ("bytes-consumed-rate", per_second(bytes as f64, elapsed.as_secs_f64())),
            ("bytes-consumed-total", bytes as f64),
            ("records-consumed-rate", per_second(records as f64, elapsed.as_secs_f64())),
            ("records-consumed-total", records as f64),
        ];
        print_metrics("consumer-fetch-manager-metrics", &client_id, &metrics);
    }
    note_throttling(throttled);
    usage.print("Run several consumers, each on its own CPU.");
    if let Some(file) = json_file {
        let mut json = end.to_json(&start);
        json["timed_out"] = has_timed_out.into();
        json["throttled_ms"] = (throttled.as_millis() as u64).into();
        json["security_protocol"] = target.protocol.into();
        json["client"] = usage.client_json();
        json["embedded_broker"] = usage.broker_json();
        file.write_json(&json)?;
    }
    if records < options.num_records {
        bail!("read only {records} of {} records{trouble}", options.num_records);
    }
    closed
}

fn settings(options: &ConsumeOptions) -> anyhow::Result<Settings> {
    if options.threads.or(options.num_fetch_threads).is_some() {
        note!("warning: ignoring --threads and --num-fetch-threads, as Kafka's tool did");
    }
    let mut settings = options.common.settings("perf-consumer-client")?;
    if let Some(size) = options.fetch_size {
        settings.set("max.partition.fetch.bytes", size.to_string());
    }
    if let Some(size) = options.socket_buffer_size {
        settings.set("receive.buffer.bytes", size.to_string());
    }
    if options.from_latest {
        settings.set("auto.offset.reset", "latest");
    }
    if let Some(group) = &options.group {
        settings.set("group.id", group);
    }
    settings.set_default("group.id", format!("perf-consumer-{}", fastrand::u32(..)));
    settings.set_default("auto.offset.reset", "earliest");
    // As in Kafka's tool, so that the two compare.
    settings.set_default("check.crcs", "false");
    settings.set_default("allow.auto.create.topics", "false");
    Ok(settings)
}

/// Reads until there are enough records, or none has come for too long.
fn read(
    options: &ConsumeOptions,
    reader: &mut Reader,
    start: &Moment,
    format: &DateFormat,
) -> anyhow::Result<Moment> {
    let bar = progress_bar(options.num_records);
    let interval = Duration::from_millis(options.common.reporting_interval.into());
    let mut counts = Counts::default();
    let mut reported = start.clone();
    let mut last_record_at = start.at;
    while counts.records < options.num_records
        && last_record_at.elapsed() <= Duration::from_millis(options.timeout)
        && !interrupt::requested()
    {
        let count = reader.poll(POLL_TIMEOUT, |fetched| {
            let record = &fetched.record;
            counts.records += 1;
            counts.bytes += (record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len)) as u64;
            if counts.records < options.num_records {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        counts.rebalance = reader.rebalance_time;
        if count == 0 {
            continue;
        }
        last_record_at = Instant::now();
        bar.set_position(counts.records);
        if options.show_detailed_stats && last_record_at - reported.at >= interval {
            let now = Moment::now(counts);
            bar.suspend(|| kafka_line!("{}", now.detail_line(&reported, format)));
            reported = now;
        }
    }
    bar.finish_and_clear();
    Ok(Moment::now(counts))
}
