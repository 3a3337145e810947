//! `millrace dump-log`.

mod aborted;
mod index;
mod records;
mod segment;
mod transactions;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::deserializer::Deserializer;
use crate::output::{Output, fail_if_any};

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct Args {
    /// Segments (.log), and Kafka's indexes of them (.index, .timeindex, .txnindex)
    #[arg(long, value_name = "FILE,...", required = true, num_args = 1.., value_delimiter = ',')]
    files: Vec<PathBuf>,
    /// Print a line for each record too
    #[arg(long)]
    deep_iteration: bool,
    /// Print each record with its key and value
    #[arg(long)]
    print_data_log: bool,
    /// Leave out the offset, time and sizes of each record
    #[arg(long)]
    skip_record_metadata: bool,
    /// Decode the records of __consumer_offsets
    #[arg(long, conflicts_with_all = ["key_decoder_class", "value_decoder_class"])]
    offsets_decoder: bool,
    /// Decode the records of __transaction_state
    #[arg(long, conflicts_with_all = ["offsets_decoder", "key_decoder_class", "value_decoder_class"])]
    transaction_log_decoder: bool,
    /// One of Kafka's decoders, such as LongDecoder
    #[arg(long, value_name = "CLASS", num_args = 0..=1, default_missing_value = "String", value_parser = Deserializer::parse)]
    key_decoder_class: Option<Deserializer>,
    /// The same for values
    #[arg(long, value_name = "CLASS", num_args = 0..=1, default_missing_value = "String", value_parser = Deserializer::parse)]
    value_decoder_class: Option<Deserializer>,
    /// Read only this much of each segment
    #[arg(long, value_name = "BYTES")]
    max_bytes: Option<u64>,
    /// Check an index against its segment without printing it
    #[arg(long)]
    verify_index_only: bool,
    /// Only check that an index has whole entries in rising order
    #[arg(long)]
    index_sanity_check: bool,
    /// The largest batch that an index may point to
    #[arg(long, value_name = "BYTES")]
    max_message_size: Option<u32>,
    /// Print a line of JSON for each batch or index entry
    #[arg(long)]
    json: bool,
}

impl Args {
    fn prints_data(&self) -> bool {
        self.print_data_log
            || self.offsets_decoder
            || self.transaction_log_decoder
            || self.key_decoder_class.or(self.value_decoder_class).is_some()
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let mut failures = Vec::new();
    // `ls *.log | tr '\n' ,` leaves a comma at the end.
    for path in args.files.iter().filter(|path| !path.as_os_str().is_empty()) {
        match dump(path, args, out) {
            Err(error) if crate::is_closed_pipe(&error) => return Err(error),
            Err(error) => failures.push(format!("{path:?}: {error:#}")),
            Ok(()) => {}
        }
    }
    fail_if_any(&failures)
}

fn dump(path: &Path, args: &Args, out: &mut Output) -> Result<()> {
    ensure!(
        !path.metadata().context("cannot open it")?.is_dir(),
        "it is a folder. Name the .log files in it"
    );
    if !args.json {
        writeln!(out, "Dumping {}", path.display())?;
    }
    let base_offset = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
    let named_offset = || base_offset.context("the name of an index is its segment's first offset");
    match path.extension().and_then(|suffix| suffix.to_str()) {
        Some("log") => segment::dump(path, base_offset, args, out),
        Some("index") => index::dump(path, index::Kind::Offsets, named_offset()?, args, out),
        Some("timeindex") => index::dump(path, index::Kind::Times, named_offset()?, args, out),
        Some("txnindex") => aborted::dump(path, args, out),
        _ => bail!("only .log, .index, .timeindex and .txnindex files can be dumped"),
    }
}
