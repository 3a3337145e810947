//! One producer's thread: sends on schedule, and records what comes back.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use millrace_client::{ClientError, Message, Producer, ProducerMetrics, TopicHandle, now_ms};

use super::end_to_end::{HEADER_KEY, IndexSet, Mark};
use super::tally::{Tally, Window};
use super::transactions::Transactions;
use super::workload::Workload;
use crate::interrupt;

/// How much is queued between two looks at the network.
const BURST_BYTES: usize = 256 << 10;
const BURST_RECORDS: usize = 2048;
/// The longest sleep, which is how soon Ctrl-C is noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// How long records in flight may take after Ctrl-C.
const INTERRUPTED_FLUSH: Duration = Duration::from_secs(2);

/// What all producers of a run share. Producer `p` sends the records `p`, `p + producers` and so on.
pub struct Plan {
    pub workload: Workload,
    pub records: u64,
    pub warmup_records: u64,
    pub producers: u64,
    /// The time between two records, if the run is throttled.
    pub spacing_us: Option<f64>,
    /// A throttled producer wakes no more often than this, and sends all that has come due.
    pub tick: Duration,
    /// Marks the records for an end-to-end check.
    pub run_id: Option<u64>,
    pub transactions: Option<Transactions>,
    pub started_at: Instant,
    pub window: Mutex<Window>,
    /// Set when one producer cannot go on.
    pub aborted: AtomicBool,
}

impl Plan {
    pub fn us_at(&self, moment: Instant) -> u64 {
        let since = moment - self.started_at;
        since.as_secs() * 1_000_000 + u64::from(since.subsec_micros())
    }

    pub fn now_us(&self) -> u64 {
        self.us_at(Instant::now())
    }

    fn scheduled_us(&self, index: u64) -> Option<u64> {
        self.spacing_us.map(|spacing_us| (index as f64 * spacing_us) as u64)
    }

    fn transaction_from(&self, first_index: u64, now_us: u64) -> Option<OpenTransaction> {
        let Transactions { duration, records, .. } = self.transactions.as_ref()?;
        let span = records.map_or(u64::MAX, |records| records.saturating_mul(self.producers));
        Some(OpenTransaction {
            first_index,
            end_index: first_index.saturating_add(span).min(self.records),
            end_us: duration.map_or(u64::MAX, |duration| now_us + duration.as_micros() as u64),
        })
    }

    fn is_stopped(&self) -> bool {
        interrupt::requested() || self.aborted.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy)]
pub struct Sent {
    index: u64,
    at_us: u64,
    value_bytes: u32,
}

#[derive(Default)]
pub struct Outcome {
    pub warmup: Tally,
    pub steady: Tally,
    pub failed_records: u64,
    pub first_failure: Option<ClientError>,
    /// Kept only for an end-to-end check.
    pub acknowledged: IndexSet,
    pub metrics: ProducerMetrics,
}

pub struct Worker<'a> {
    plan: &'a Plan,
    producer: Producer<Sent>,
    outcome: Outcome,
    open: Option<OpenTransaction>,
}

#[derive(Clone, Copy)]
struct OpenTransaction {
    first_index: u64,
    /// It ends before this record, or at this time.
    end_index: u64,
    end_us: u64,
}

impl<'a> Worker<'a> {
    pub fn run(plan: &'a Plan, producer: Producer<Sent>, topic: TopicHandle, number: u64) -> Outcome {
        let waited_before = producer.metrics().waited;
        let mut worker = Self { plan, producer, outcome: Outcome::default(), open: None };
        if let Err(error) = worker.send_all(topic, number) {
            worker.abort(error);
        }
        if let Err(error) = worker.flush() {
            worker.abort(error);
        }
        worker.end_last_transaction();
        worker.outcome.failed_records += worker.producer.pending_records() as u64;
        worker.outcome.metrics = worker.producer.metrics();
        worker.outcome.metrics.waited -= waited_before;
        worker.outcome
    }

    fn abort(&mut self, error: ClientError) {
        self.plan.aborted.store(true, Ordering::Relaxed);
        self.outcome.first_failure.get_or_insert(error);
    }

    fn send_all(&mut self, topic: TopicHandle, number: u64) -> Result<(), ClientError> {
        let plan = self.plan;
        let mut source = plan.workload.source(number);
        let started_ms = now_ms() - (plan.now_us() / 1000) as i64;
        let mut index = number;
        let mut last_burst_us = 0;
        while index < plan.records && !plan.is_stopped() {
            let (mut burst_bytes, mut burst_records) = (0, 0);
            let mut at_us = plan.now_us();
            let burst_us = at_us;
            let next = self.open.or_else(|| plan.transaction_from(index, at_us));
            let end_index = next.map_or(plan.records, |transaction| transaction.end_index);
            while index < end_index
                && plan.scheduled_us(index).is_none_or(|due_us| due_us <= burst_us)
                && burst_bytes < BURST_BYTES
                && burst_records < BURST_RECORDS
            {
                let (key, value) = source.record(index);
                let mark = plan.run_id.map(|run_id| Mark { run_id, index, sent_us: at_us }.to_bytes());
                let header = mark.as_ref().map(|mark| (HEADER_KEY, Some(&mark[..])));
                let timestamp = started_ms + (at_us / 1000) as i64;
                let message = Message {
                    topic,
                    partition: None,
                    timestamp,
                    key,
                    value: Some(value),
                    headers: header.as_slice(),
                };
                let sent = Sent { index, at_us, value_bytes: value.len() as u32 };
                self.producer.send(&message, sent).inspect_err(|_| self.outcome.failed_records += 1)?;
                burst_bytes += value.len();
                burst_records += 1;
                index = index.saturating_add(plan.producers);
                (last_burst_us, at_us) = (burst_us, plan.now_us());
            }
            if burst_records > 0 {
                self.open = next;
            }
            if self.open.is_some_and(|open| index >= open.end_index || at_us >= open.end_us) {
                self.commit()?;
                continue;
            }
            let sleep_us = match plan.scheduled_us(index) {
                Some(due_us) if due_us > burst_us && index < plan.records => {
                    due_us.max(last_burst_us + plan.tick.as_micros() as u64).saturating_sub(at_us)
                }
                _ => 0,
            };
            let sleep_us = self.open.map_or(sleep_us, |open| sleep_us.min(open.end_us - at_us));
            self.producer.poll(Duration::from_micros(sleep_us).min(LONGEST_SLEEP))?;
            self.collect();
            // A transaction can only be aborted now, however long it was meant to last.
            if let Some(failure) = &self.outcome.first_failure
                && (self.open.is_some() || failure.is_denial())
            {
                return Err(failure.clone());
            }
        }
        Ok(())
    }

    /// Timed as Java's `commitTransaction`, which begins with a flush.
    fn commit(&mut self) -> Result<(), ClientError> {
        let Some(open) = self.open else { return Ok(()) };
        let asked_us = self.plan.now_us();
        self.flush()?;
        if self.producer.pending_records() > 0 {
            return Err(ClientError::Other("the run was interrupted".to_owned()));
        }
        self.producer.commit()?;
        self.open = None;
        let is_warmup = open.first_index < self.plan.warmup_records;
        let tally = if is_warmup { &mut self.outcome.warmup } else { &mut self.outcome.steady };
        tally.record_commit(asked_us, self.plan.now_us());
        Ok(())
    }

    /// A transaction that stays open holds up `read_committed` consumers until it times out.
    fn end_last_transaction(&mut self) {
        if self.outcome.first_failure.is_none()
            && let Err(error) = self.commit()
        {
            self.abort(error);
        }
        // After a timeout the brokers are out of reach, and another wait would not help.
        let may_answer = self.outcome.first_failure.as_ref().is_some_and(|error| !error.is_retriable());
        if self.plan.transactions.is_some() && may_answer && !interrupt::requested() {
            // The first failure is the one to report.
            let _ = self.producer.abort();
            self.collect();
        }
    }

    fn flush(&mut self) -> Result<(), ClientError> {
        let mut interrupted_at = None;
        self.collect();
        while self.producer.pending_records() > 0 {
            if interrupt::requested()
                && interrupted_at.get_or_insert_with(Instant::now).elapsed() > INTERRUPTED_FLUSH
            {
                break;
            }
            self.producer.poll_without_linger(LONGEST_SLEEP)?;
            self.collect();
        }
        Ok(())
    }

    fn collect(&mut self) {
        let (plan, outcome) = (self.plan, &mut self.outcome);
        let mut window = Window::default();
        self.producer.deliveries(|delivery| {
            if let Err(error) = delivery.outcome {
                outcome.failed_records += delivery.tags.len() as u64;
                outcome.first_failure.get_or_insert_with(|| error.clone());
                window.failed_records += delivery.tags.len() as u64;
                window.first_failure.get_or_insert_with(|| error.to_string());
                return;
            }
            let answered_us = plan.us_at(delivery.at);
            for sent in delivery.tags {
                let tally =
                    if sent.index < plan.warmup_records { &mut outcome.warmup } else { &mut outcome.steady };
                tally.record(sent.value_bytes, plan.scheduled_us(sent.index), sent.at_us, answered_us);
                window.record(sent.value_bytes, answered_us.saturating_sub(sent.at_us));
                if plan.run_id.is_some() {
                    outcome.acknowledged.insert(sent.index);
                }
            }
        });
        if window.records + window.failed_records > 0 {
            plan.window.lock().expect("no holder panics").add(window);
        }
    }
}
