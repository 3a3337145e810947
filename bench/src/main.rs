//! Runs the workloads of `bench/workloads` against Millrace and Apache Kafka. `docs/benchmarks.md` has the method.

mod bare;
mod broker;
mod cluster;
mod contest;
mod driver;
mod kafka;
mod kinds;
mod measure;
mod meter;
mod options;
mod payload;
mod pool;
mod procfs;
mod report;
mod results;
mod rig;
mod store;
mod suite;
mod tls;
mod topic;
mod warm_up;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the same workloads against Millrace and Apache Kafka
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the workloads, print a Markdown table and write the report
    Run(Box<options::Options>),
    /// Write a folder's report again, from its results.json
    Report { folder: PathBuf },
    /// Show the change between two runs, each a JSON file or a report's folder
    Compare { old: PathBuf, new: PathBuf },
    /// Measure the machine's limit with a loop that only moves bytes, and print JSON
    Bare(bare::Options),
    #[command(hide = true)]
    BareServer { load: String },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(options) => suite::run(&options),
        Command::Report { folder } => report::rewrite(&folder),
        Command::Compare { old, new } => report::print_changes(&old, &new),
        Command::Bare(options) => bare::run(&options),
        Command::BareServer { load } => bare::serve(&load),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
