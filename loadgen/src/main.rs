//! A load generator for any Kafka broker, with the flags and the output of Kafka's perf tools.
//!
//! Standard output carries only the lines that those tools print. All else goes to standard error.

mod consume;
mod embedded;
mod interrupt;
mod latency;
mod manuals;
mod options;
mod output;
mod produce;
mod target;
mod usage;

use std::process::ExitCode;

use clap::Parser;

use crate::options::{Command, Options};
use crate::output::note;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.command {
        Some(Command::EmbeddedBroker { folder, overrides }) => return embedded::serve(folder, &overrides),
        Some(Command::Completions { shell }) => manuals::print_completions(shell),
        Some(Command::Manuals { folder }) => manuals::write_man_pages(&folder),
        Some(Command::Consume(options)) => interrupt::watch().and_then(|()| consume::run(&options)),
        None => interrupt::watch().and_then(|()| produce::run(&options.produce)),
    };
    if let Err(error) = &outcome {
        note!("error: {error:#}");
    }
    match interrupt::exit_status() {
        Some(status) => ExitCode::from(status),
        None if outcome.is_ok() => ExitCode::SUCCESS,
        None => ExitCode::FAILURE,
    }
}
