//! `millrace produce`.

mod lines;

use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_client::{Message, Producer, ProducerConfig, Settings, TopicHandle, now_ms};
use serde_json::json;

use self::lines::{LineFormat, Lines};
use crate::connect::{self, Connect};
use crate::output::{Output, note, warn_all};
use crate::properties::Properties;
use crate::signals;

const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 4;
/// The longest that a signal goes unnoticed.
const IDLE_WAIT: Duration = Duration::from_millis(100);
const MAX_REPORTED_FAILURES: u64 = 10;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(mut_arg("command_config", |arg| arg.visible_alias("producer.config")))]
#[command(mut_arg("command_property", |arg| arg.visible_alias("producer-property")))]
pub struct Args {
    /// The topic to write to
    #[arg(long)]
    topic: String,
    /// How to read a line: parse.key, key.separator, parse.headers, headers.delimiter, headers.separator,
    /// headers.key.separator, null.marker, ignore.error
    #[arg(long, visible_alias = "property", value_name = "KEY=VALUE")]
    reader_property: Vec<String>,
    /// A properties file of reader properties
    #[arg(long, value_name = "FILE")]
    reader_config: Option<PathBuf>,
    /// Only Kafka's LineMessageReader is built in
    #[arg(long, value_name = "CLASS", hide_possible_values = true, value_parser = [
        "org.apache.kafka.tools.LineMessageReader", "kafka.tools.ConsoleProducer$LineMessageReader",
    ])]
    line_reader: Option<String>,
    /// Wait for each record's acknowledgement, and stop at the first failure
    #[arg(long)]
    sync: bool,
    /// Print a line of JSON for each acknowledged record
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shortcuts: Shortcuts,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Short for producer settings")]
struct Shortcuts {
    /// compression.type: none, gzip, snappy, lz4 or zstd. Without a value, gzip
    #[arg(long, value_name = "CODEC", num_args = 0..=1, default_missing_value = "gzip")]
    compression_codec: Option<String>,
    /// acks
    #[arg(long, value_name = "ACKS", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// batch.size
    #[arg(
        long,
        visible_alias = "max-partition-memory-bytes",
        value_name = "BYTES",
        overrides_with = "batch_size"
    )]
    batch_size: Option<String>,
    /// linger.ms
    #[arg(long, value_name = "MS")]
    timeout: Option<String>,
    /// retries
    #[arg(long, value_name = "N")]
    message_send_max_retries: Option<String>,
    /// retry.backoff.ms
    #[arg(long, value_name = "MS")]
    retry_backoff_ms: Option<String>,
    /// request.timeout.ms
    #[arg(long, value_name = "MS")]
    request_timeout_ms: Option<String>,
    /// metadata.max.age.ms
    #[arg(long, value_name = "MS")]
    metadata_expiry_ms: Option<String>,
    /// max.block.ms
    #[arg(long, value_name = "MS")]
    max_block_ms: Option<String>,
    /// buffer.memory
    #[arg(long, value_name = "BYTES")]
    max_memory_bytes: Option<String>,
    /// send.buffer.bytes
    #[arg(long, value_name = "BYTES")]
    socket_buffer_size: Option<String>,
}

impl Shortcuts {
    fn apply(&self, settings: &mut Settings) {
        for (key, value) in [
            ("compression.type", &self.compression_codec),
            ("acks", &self.request_required_acks),
            ("batch.size", &self.batch_size),
            ("linger.ms", &self.timeout),
            ("retries", &self.message_send_max_retries),
            ("retry.backoff.ms", &self.retry_backoff_ms),
            ("request.timeout.ms", &self.request_timeout_ms),
            ("metadata.max.age.ms", &self.metadata_expiry_ms),
            ("max.block.ms", &self.max_block_ms),
            ("buffer.memory", &self.max_memory_bytes),
            ("send.buffer.bytes", &self.socket_buffer_size),
        ] {
            value.iter().for_each(|value| settings.set(key, value));
        }
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let format = LineFormat::new(Properties::load(args.reader_config.as_deref(), &args.reader_property)?)?;
    let mut settings = args.connect.settings("console-producer")?;
    args.shortcuts.apply(&mut settings);
    let (config, warnings) = ProducerConfig::from_settings(settings)?;
    warn_all(warnings);
    // The producer would wait `max.block.ms` for a broker that is not there.
    connect::cluster(&config.network)?.brokers()?;

    let lines = Lines::new(config.max_request_bytes);
    let producer = Producer::new(config)?;
    let mut session =
        Session { args, format, producer, topic: None, out, read: 0, failed: 0, is_denied: false };
    signals::watch("every line was acknowledged", || {})?;
    let outcome = session.send_input(lines);
    // The lines before a bad one are still sent.
    session.producer.flush()?;
    session.report()?;
    outcome?;
    ensure!(session.failed == 0, "{} of {} lines were not acknowledged", session.failed, session.read);
    Ok(())
}

struct Session<'a> {
    args: &'a Args,
    format: LineFormat,
    /// Records are tagged with their line numbers.
    producer: Producer<u64>,
    /// Looked up, and perhaps created, with the first line.
    topic: Option<TopicHandle>,
    out: &'a mut Output,
    read: u64,
    failed: u64,
    /// Later lines would fail too.
    is_denied: bool,
}

impl Session<'_> {
    fn send_input(&mut self, mut lines: Lines) -> Result<()> {
        let waker = self.producer.waker()?;
        let input = read_stdin(move || drop(waker.wake()));
        let prompts = io::stdin().is_terminal() && io::stdout().is_terminal() && !self.args.json;
        let mut needs_prompt = prompts;
        while !signals::stop_requested() {
            if std::mem::take(&mut needs_prompt) {
                self.out.write_all(b">").and_then(|()| self.out.flush())?;
            }
            match input.try_recv() {
                Ok(chunk) => {
                    let chunk = chunk.context("cannot read standard input")?;
                    lines.feed(&chunk, |number, line| self.send(number, line))?;
                    self.producer.poll(Duration::ZERO)?;
                    needs_prompt = prompts;
                    if chunk.is_empty() {
                        break;
                    }
                }
                Err(TryRecvError::Empty) => self.producer.poll(IDLE_WAIT)?,
                Err(TryRecvError::Disconnected) => break,
            }
            self.report()?;
            ensure!(!self.is_denied, "stopped after line {}", self.read);
        }
        Ok(())
    }

    fn send(&mut self, number: u64, line: Option<&[u8]>) -> Result<()> {
        self.read = number;
        let Some(line) = line else {
            return self
                .fail(number, "it is longer than max.request.size. Raise that with --command-property");
        };
        if number == 1
            && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff"))
            && line.contains(&0)
        {
            note!(
                "warning: the input looks like UTF-16, and is cut at each LF byte. `iconv -f utf-16 -t utf-8` converts it"
            );
        }
        let fields = self.format.parse(number, line)?;
        let topic = match self.topic {
            Some(topic) => topic,
            None => *self.topic.insert(self.producer.topic(&self.args.topic)?),
        };
        let (key, value, headers) = (fields.key, fields.value, &fields.headers[..]);
        match self
            .producer
            .send(&Message { topic, partition: None, timestamp: now_ms(), key, value, headers }, number)
        {
            Err(error) if error.is_retriable() || error.is_denial() => {
                return Err(error).context(format!("line {number}"));
            }
            Err(error) => self.fail(number, &error.to_string())?,
            Ok(_partition) => {}
        }
        if self.args.sync {
            self.producer.flush()?;
            self.report()?;
            ensure!(self.failed == 0, "stopped at line {number}");
        }
        Ok(())
    }

    fn fail(&mut self, number: u64, cause: &str) -> Result<()> {
        ensure!(!self.args.sync, "line {number}: {cause}");
        self.failed += 1;
        if self.failed <= MAX_REPORTED_FAILURES {
            note!("error: line {number}: {cause}");
        }
        Ok(())
    }

    /// Tells of the records that the broker has answered for.
    fn report(&mut self) -> Result<()> {
        let Self { args, producer, out, failed, is_denied, .. } = self;
        let mut written = Ok(());
        producer.deliveries(|delivery| match delivery.outcome {
            Ok(base_offset) if args.json && written.is_ok() => {
                written = delivery.tags.iter().zip(0..).try_for_each(|(line, delta)| {
                    let offset = (base_offset >= 0).then_some(base_offset + delta);
                    let receipt = json!({ "line": line, "topic": args.topic, "partition": delivery.partition, "offset": offset });
                    writeln!(out, "{receipt}")
                });
            }
            Ok(_) => {}
            Err(error) => {
                for line in delivery.tags.iter().take(MAX_REPORTED_FAILURES.saturating_sub(*failed) as usize) {
                    note!("error: line {line}: {error}");
                }
                *is_denied |= error.is_denial();
                *failed += delivery.tags.len() as u64;
            }
        });
        match written.and_then(|()| out.flush()) {
            // The input is still sent when nobody reads the receipts.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

/// Reads on a thread of its own, so that the producer works while a person types. An empty chunk is the end.
fn read_stdin(wake: impl Fn() + Send + 'static) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(QUEUED_CHUNKS);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            let is_last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            let is_unwanted = sender.send(chunk).is_err();
            wake();
            if is_last || is_unwanted {
                return;
            }
        }
    });
    receiver
}
