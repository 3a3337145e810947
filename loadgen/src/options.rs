//! The command line: the flags of Kafka's two perf tools, in old and new spellings, and ours.

use std::path::PathBuf;

use anyhow::bail;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use millrace_client::Settings;

/// Produces records to a Kafka broker, and measures throughput and latency.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Options {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub produce: ProduceOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Consume records, and measure throughput
    Consume(Box<ConsumeOptions>),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Manuals { folder: PathBuf },
    #[command(hide = true)]
    EmbeddedBroker { folder: PathBuf, overrides: Vec<String> },
}

#[derive(Args)]
pub struct CommonOptions {
    /// Brokers [default: localhost:9092 if one answers there, else an embedded one]
    #[arg(long, visible_alias = "broker-list", value_name = "HOST:PORT,...")]
    pub bootstrap_server: Option<String>,
    /// Start an embedded broker without looking for another
    #[arg(long, conflicts_with = "bootstrap_server")]
    pub embedded: bool,
    /// A setting of the embedded broker
    #[arg(long = "override", value_name = "KEY=VALUE", requires = "embedded")]
    pub overrides: Vec<String>,
    #[arg(long, default_value = "perf")]
    pub topic: String,
    /// Client properties, which win over those in a file
    #[arg(long, visible_aliases = ["producer-props", "producer-property", "consumer-property"], value_name = "KEY=VALUE", num_args = 1..)]
    command_property: Vec<String>,
    /// A file of client properties, such as those for TLS and SASL
    #[arg(long, visible_aliases = ["producer.config", "consumer.config"], value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Time between progress lines
    #[arg(long, value_name = "MS", default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    pub reporting_interval: u32,
    /// Print the client's counters at the end
    #[arg(long)]
    pub print_metrics: bool,
    /// Save the results as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Pin the client's threads to these CPUs, in turn
    #[arg(long, value_name = "CPU,...", value_delimiter = ',')]
    pub cpus: Vec<usize>,
    #[arg(long, hide = true)]
    zookeeper: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum KeyDistribution {
    None,
    /// Each key in turn
    Range,
    Random,
}

#[derive(Args)]
pub struct ProduceOptions {
    /// Records to send, over all producers
    #[arg(long, visible_alias = "messages", value_name = "N", required = true, value_parser = value_parser!(u64).range(1..))]
    pub num_records: Option<u64>,
    /// Records per second, over all producers; -1 for no limit
    #[arg(long, value_name = "RATE", default_value_t = -1.0, allow_negative_numbers = true, value_parser = throughput)]
    pub throughput: f64,
    /// Bytes of random capitals in each record
    #[arg(long, value_name = "BYTES", default_value_t = 1000, group = "payload", value_parser = value_parser!(u32).range(1..=1 << 30))]
    pub record_size: u32,
    /// Send lines of this file, picked at random
    #[arg(long, value_name = "FILE", group = "payload")]
    pub payload_file: Option<PathBuf>,
    /// Send 0, 1, 2 and so on
    #[arg(long, group = "payload")]
    pub payload_monotonic: bool,
    /// What separates the payload file's records
    #[arg(long, value_name = "REGEX", default_value = "\\n")]
    pub payload_delimiter: String,
    /// Give records the keys 0 to N-1, in turn unless --key-distribution says otherwise
    #[arg(long, visible_alias = "record-key-range", value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub keys: Option<u64>,
    #[arg(long, ignore_case = true, requires_ifs = [("range", "keys"), ("random", "keys")])]
    pub key_distribution: Option<KeyDistribution>,
    /// Seed of random payloads and keys
    #[arg(long, value_name = "SEED", default_value_t = 0, allow_negative_numbers = true)]
    pub random_seed: i64,
    /// Also print a steady-state summary that leaves out this many records
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub warmup_records: u64,
    /// Producers, each with its own thread and connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=1024))]
    pub producers: u64,
    /// Partitions of the topic, if it has to be created [default: 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    /// Replicas of the topic, if it has to be created [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// Attach a consumer, measure latency up to it, and check that each record arrives once and in order
    #[arg(long)]
    pub end_to_end: bool,
    /// Save the latency histograms as an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    pub hdr: Option<PathBuf>,
    /// Send in transactions under this id; of several producers, each adds -0, -1 and so on
    #[arg(long, value_name = "ID")]
    pub transactional_id: Option<String>,
    /// Commit a transaction after this long [default: 3000, unless --transaction-records is given]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=i32::MAX as u64))]
    pub transaction_duration_ms: Option<u64>,
    /// Commit a transaction after this many records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub transaction_records: Option<u64>,
    #[command(flatten)]
    pub common: CommonOptions,
}

#[derive(Args)]
pub struct ConsumeOptions {
    /// Records to read
    #[arg(long, visible_alias = "messages", value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub num_records: u64,
    /// Read all topics that match, in place of --topic
    #[arg(long, value_name = "REGEX", conflicts_with = "topic")]
    pub include: Option<String>,
    /// The consumer group to join [default: a new one]
    #[arg(long, value_name = "ID")]
    pub group: Option<String>,
    /// Read all partitions without joining a group
    #[arg(long, conflicts_with = "group")]
    pub assign: bool,
    /// Start at the end of the log, not at its beginning
    #[arg(long)]
    pub from_latest: bool,
    /// Most bytes from one partition in one fetch [default: 1048576]
    #[arg(long, value_name = "BYTES")]
    pub fetch_size: Option<u32>,
    /// The socket's receive buffer [default: tuned by the kernel]
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    pub socket_buffer_size: Option<i32>,
    /// Give up after this long without a record
    #[arg(long, value_name = "MS", default_value_t = 10_000, num_args = 0..=1, default_missing_value = "10000")]
    pub timeout: u64,
    /// Print a line for each reporting interval, in place of the summary
    #[arg(long)]
    pub show_detailed_stats: bool,
    /// How times are written, as for Java's SimpleDateFormat
    #[arg(long, value_name = "PATTERN", default_value = "yyyy-MM-dd HH:mm:ss:SSS")]
    pub date_format: String,
    /// Leave out the line of column names
    #[arg(long)]
    pub hide_header: bool,
    // Kafka's tool ignored these two for years before it dropped them.
    #[arg(long, hide = true)]
    pub threads: Option<u32>,
    #[arg(long, hide = true)]
    pub num_fetch_threads: Option<u32>,
    #[command(flatten)]
    pub common: CommonOptions,
}

fn throughput(text: &str) -> Result<f64, &'static str> {
    let is_usable = |rate: &f64| rate.is_finite() && *rate != 0.0;
    text.parse().ok().filter(is_usable).ok_or("give records per second above 0, or -1 for no limit")
}

impl CommonOptions {
    /// The client's properties: flags win over `--command-property`, which wins over the file.
    pub fn settings(&self, client_id: &str) -> anyhow::Result<Settings> {
        if self.zookeeper.is_some() {
            bail!("clients talk to brokers only: replace --zookeeper with --bootstrap-server HOST:PORT");
        }
        let mut settings = Settings::new();
        if let Some(path) = &self.command_config {
            settings.load_file(path)?;
        }
        self.command_property.iter().try_for_each(|pair| settings.set_pair(pair))?;
        if let Some(address) = &self.bootstrap_server {
            settings.set("bootstrap.servers", address);
        }
        settings.set_default("client.id", client_id);
        Ok(settings)
    }
}
