//! The producer test: sets up a run, follows it, and gathers its results.

mod end_to_end;
mod report;
mod tally;
mod transactions;
mod worker;
mod workload;

use std::sync::atomic::Ordering;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use anyhow::bail;
use millrace_client::{
    Fetcher, FetcherConfig, Message, Producer, ProducerConfig, Settings, Start, Topic, TopicHandle,
    TransactionConfig, now_ms,
};
use millrace_wire::batch::Compression;

use self::end_to_end::{Check, Goal, IndexSet};
use self::report::Report;
use self::transactions::Transactions;
use self::worker::{Outcome, Plan, Sent, Worker};
use self::workload::Workload;
use crate::options::ProduceOptions;
use crate::output::{ResultFile, kafka_line, note, progress_bar};
use crate::target::{DEFAULT_ADDRESS, Target};
use crate::usage::{self, Meter};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(options: &ProduceOptions) -> anyhow::Result<()> {
    let records = options.num_records.expect("the flag is required");
    if options.warmup_records >= records {
        bail!("--warmup-records must be less than --num-records");
    }
    let mut settings = options.common.settings("perf-producer-client")?;
    let transactions = Transactions::take_from(options, &mut settings)?;
    let check_config = options.end_to_end.then(|| check_config(&mut settings)).transpose()?;
    // Mistakes are reported before any broker is started or touched.
    let mut trial = settings.clone();
    trial.set_default("bootstrap.servers", DEFAULT_ADDRESS);
    let (config, warnings) = ProducerConfig::from_settings(trial)?;
    transactions.iter().try_for_each(|transactions| transactions.config.check(&config))?;
    warnings.iter().for_each(|warning| note!("warning: {warning}"));
    let workload = Workload::new(options, config.compression != Compression::None)?;
    let json_file = ResultFile::create(options.common.json.as_deref())?;
    let hdr_file = ResultFile::create(options.hdr.as_deref())?;

    let mut target = Target::reach(&options.common, &mut settings)?;
    let topic = target.ensure_topic(&options.common.topic, options.partitions, options.replication_factor)?;
    let (config, _) = ProducerConfig::from_settings(settings)?;
    let producers = (0..options.producers).map(|number| {
        connect(&config, transactions.as_ref().map(|it| it.config_of(number, options.producers)), &topic.name)
    });
    let producers = producers.collect::<Result<_, _>>()?;
    let fetcher =
        check_config.map(|check| attach_consumer(check, &config, &mut target, &topic)).transpose()?;
    if options.warmup_records > 0 {
        kafka_line!(
            "Warmup first {} records. Steady state results will print after the complete test summary.",
            options.warmup_records
        );
    }

    let meter = Meter::start(target.embedded.as_ref());
    let started = SystemTime::now();
    let plan = Plan {
        workload,
        records,
        warmup_records: options.warmup_records,
        producers: options.producers,
        spacing_us: (options.throughput > 0.0).then(|| 1e6 / options.throughput),
        tick: (config.linger / 10).clamp(Duration::from_micros(50), Duration::from_millis(1)),
        run_id: options.end_to_end.then(|| fastrand::u64(..)),
        transactions,
        started_at: Instant::now(),
        window: Default::default(),
        aborted: false.into(),
    };
    let (outcomes, elapsed, check) = execute(&plan, options, producers, fetcher, &mut target, &topic)?;
    let report = Report::new(options, &config, &topic, outcomes, check, meter, elapsed);
    report.print();
    json_file.map_or(Ok(()), |file| file.write_json(&report.to_json()))?;
    hdr_file.map_or(Ok(()), |file| file.write(&report.to_interval_log(started)?))?;
    report.verdict()
}

fn connect(
    config: &ProducerConfig,
    transactions: Option<TransactionConfig>,
    topic: &str,
) -> anyhow::Result<(Producer<Sent>, TopicHandle)> {
    let mut producer = match transactions {
        Some(transactions) => Producer::transactional(config.clone(), transactions)?,
        None => Producer::new(config.clone())?,
    };
    let topic = producer.topic(topic)?;
    Ok((producer, topic))
}

/// Of the run's properties, the consumer of `--end-to-end` takes `isolation.level`.
fn check_config(properties: &mut Settings) -> anyhow::Result<FetcherConfig> {
    let mut settings = Settings::new();
    settings.set("bootstrap.servers", DEFAULT_ADDRESS);
    settings.set("auto.offset.reset", "earliest");
    properties.take("isolation.level").into_iter().for_each(|level| settings.set("isolation.level", level));
    Ok(FetcherConfig::from_settings(settings)?.0)
}

fn attach_consumer(
    config: FetcherConfig,
    producer: &ProducerConfig,
    target: &mut Target,
    topic: &Topic,
) -> anyhow::Result<Fetcher> {
    let mut fetcher = Fetcher::new(FetcherConfig { network: producer.network.clone(), ..config })?;
    for (partition, end) in (0..).zip(target.end_offsets(topic)?) {
        fetcher.assign(&topic.name, partition, Start::Offset(end));
    }
    Ok(fetcher)
}

/// Runs the threads. Returns their outcomes, the time that the producers took, and the consumer's findings.
fn execute(
    plan: &Plan,
    options: &ProduceOptions,
    producers: Vec<(Producer<Sent>, TopicHandle)>,
    fetcher: Option<Fetcher>,
    target: &mut Target,
    topic: &Topic,
) -> anyhow::Result<(Vec<Outcome>, Duration, Option<Check>)> {
    let goal = OnceLock::new();
    let abort = |_: &anyhow::Error| plan.aborted.store(true, Ordering::Relaxed);
    let pin = |turn: u64| usage::pin(&options.common.cpus, turn as usize).inspect_err(abort);
    thread::scope(|scope| {
        let consumer = fetcher.map(|fetcher| {
            let check = || Ok(Check::run(plan, fetcher, &topic.name, &goal)?);
            scope.spawn(move || pin(plan.producers).and_then(|()| check()).inspect_err(abort))
        });
        let (done, outcomes) = mpsc::channel();
        for (number, (producer, topic)) in (0..).zip(producers) {
            let done = done.clone();
            scope.spawn(move || {
                done.send(pin(number).map(|()| Worker::run(plan, producer, topic, number))).is_ok()
            });
        }
        drop(done);
        let outcomes =
            follow(plan, Duration::from_millis(options.common.reporting_interval.into()), &outcomes);
        let elapsed = plan.started_at.elapsed();
        let check = consumer.map(|consumer| {
            let mut acknowledged = IndexSet::default();
            outcomes.iter().flatten().for_each(|outcome| acknowledged.add(&outcome.acknowledged));
            // Without them the consumer still waits for every acknowledged record.
            goal.get_or_init(|| Goal {
                acknowledged,
                end_offsets: target.end_offsets(topic).unwrap_or_default(),
            });
            consumer.join().expect("the consumer does not panic")
        });
        Ok((outcomes.into_iter().collect::<Result<_, _>>()?, elapsed, check.transpose()?))
    })
}

/// Shows progress until every producer has sent its outcome.
fn follow<T>(plan: &Plan, interval: Duration, outcomes: &mpsc::Receiver<T>) -> Vec<T> {
    let bar = progress_bar(plan.records);
    let mut finished = Vec::new();
    let (mut window_start, mut reported_records) = (plan.started_at, 0);
    loop {
        match outcomes.recv_timeout(interval.saturating_sub(window_start.elapsed()).min(REDRAW_INTERVAL)) {
            Ok(outcome) => finished.push(outcome),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
        let mut shared = plan.window.lock().expect("no holder panics");
        let position = reported_records + shared.records + shared.failed_records;
        let elapsed = window_start.elapsed();
        let window = (elapsed >= interval).then(|| mem::take(&mut *shared));
        drop(shared);
        bar.set_position(position);
        let Some(window) = window else { continue };
        bar.suspend(|| {
            if (reported_records..position).contains(&plan.warmup_records) && plan.warmup_records > 0 {
                kafka_line!("In steady state.");
            }
            if window.records > 0 {
                kafka_line!("{}", window.kafka_line(elapsed.as_secs_f64()));
            }
            if let Some(failure) = &window.first_failure {
                note!("{} records failed: {failure}", window.failed_records);
            }
        });
        (window_start, reported_records) = (window_start + elapsed, position);
    }
    bar.finish_and_clear();
    finished
}

/// Writes `records` of the default size, so that an embedded broker has something to be read.
pub fn fill(bootstrap: &str, topic: &str, records: u64) -> anyhow::Result<()> {
    let mut settings = Settings::new();
    settings.set("bootstrap.servers", bootstrap);
    let mut producer = Producer::new(ProducerConfig::from_settings(settings)?.0)?;
    let topic = producer.topic(topic)?;
    let workload = Workload::of_size(1000);
    let mut source = workload.source(0);
    let mut failure = None;
    for index in (0..records).take_while(|_| !crate::interrupt::requested()) {
        let (key, value) = source.record(index);
        producer.send(
            &Message { topic, partition: None, timestamp: now_ms(), key, value: Some(value), headers: &[] },
            (),
        )?;
        if index + 1 == records {
            producer.flush()?;
        }
        producer.deliveries(|delivery| failure = failure.take().or(delivery.outcome.err().cloned()));
        failure.take().map_or(Ok(()), Err)?;
    }
    Ok(())
}
