//! The `millrace` binary: the broker, and the counterparts of Kafka's command-line tools.

mod acls;
mod brokers;
mod cluster;
mod configs;
mod connect;
mod consume;
mod deserializer;
mod doctor;
mod dump_log;
mod group_records;
mod groups;
mod offsets;
mod output;
mod produce;
mod properties;
mod refused;
mod signals;
mod topic_pattern;
mod topics;
mod users;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use crate::output::{Output, note};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What clap exits with when it rejects a command line.
const USAGE_STATUS: u8 = 2;

/// A broker that speaks Apache Kafka's protocol, and its command line
#[derive(Parser)]
#[command(name = "millrace", version, propagate_version = true, infer_long_args = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Server {
        /// A Kafka server.properties file. Without one, serves 127.0.0.1:9092 from ./millrace-data
        file: Option<PathBuf>,
        /// A setting that takes precedence over the file
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    /// Run a controller that is no broker (zookeeper-server-start)
    Controller {
        /// A zookeeper.properties or controller.properties file. Without one, serves 127.0.0.1:2181 from
        /// ./millrace-controller-data
        file: Option<PathBuf>,
        /// A setting that takes precedence over the file
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    /// Run a controller and several brokers on this machine, and stop and start each
    Cluster(cluster::Args),
    #[command(hide = true)]
    ClusterNode(cluster::NodeArgs),
    /// Create, list, describe, grow or delete topics (kafka-topics)
    Topics(topics::Args),
    /// Send each line of standard input to a topic (kafka-console-producer)
    Produce(produce::Args),
    /// Print the records of topics (kafka-console-consumer)
    Consume(consume::Args),
    /// List, describe or delete consumer groups, and reset their offsets (kafka-consumer-groups)
    Groups(groups::Args),
    /// Show or change the settings of topics and brokers, and quotas (kafka-configs)
    Configs(configs::Args),
    /// List, add or remove ACLs (kafka-acls)
    Acls(acls::Args),
    /// List, add or delete SCRAM users
    Users(users::Args),
    /// Show the first or last offset of partitions, or the offset at a time (kafka-get-offsets)
    Offsets(offsets::Args),
    /// List brokers and the quorum, and move replicas between brokers
    Brokers(brokers::Args),
    /// Print the batches and records of segment files (kafka-dump-log)
    DumpLog(dump_log::Args),
    /// Check this machine and a node's settings, and print the cure for each finding
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder, for packaging
    #[command(hide = true)]
    Manuals { folder: PathBuf },
}

fn main() -> ExitCode {
    if let Some(refusal) = refused::find(std::env::args_os().skip(1)) {
        note!("error: {refusal}");
        return ExitCode::from(USAGE_STATUS);
    }
    let outcome = match Cli::parse().command {
        Command::Server { file, overrides } => return millrace_server::run(file.as_deref(), &overrides),
        Command::Controller { file, overrides } => {
            return millrace_server::run_controller(file.as_deref(), &overrides);
        }
        Command::Cluster(args) => with_output(|out| cluster::run(&args, out)),
        Command::ClusterNode(args) => return cluster::serve(&args),
        Command::Topics(args) => with_output(|out| topics::run(&args, out)),
        Command::Produce(args) => with_output(|out| produce::run(&args, out)),
        Command::Consume(args) => with_output(|out| consume::run(&args, out)),
        Command::Groups(args) => with_output(|out| groups::run(&args, out)),
        Command::Configs(args) => with_output(|out| configs::run(&args, out)),
        Command::Acls(args) => with_output(|out| acls::run(&args, out)),
        Command::Users(args) => with_output(|out| users::run(&args, out)),
        Command::Offsets(args) => with_output(|out| offsets::run(&args, out)),
        Command::Brokers(args) => with_output(|out| brokers::run(&args, out)),
        Command::DumpLog(args) => with_output(|out| dump_log::run(&args, out)),
        Command::Doctor(args) => return doctor::run(&args),
        Command::Manuals { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .with_context(|| format!("cannot write the man pages into {folder:?}")),
        Command::Completions { shell } => with_output(|out| {
            // Given a closed pipe, the generator would panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "millrace", &mut script);
            Ok(out.write_all(&script)?)
        }),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::from(signals::exit_status()),
    }
}

fn with_output(command: impl FnOnce(&mut Output) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut out = Output::open()?;
    let outcome = command(&mut out);
    outcome.and(out.flush().map_err(Into::into))
}

/// Sockets report through `ClientError`, so a bare broken pipe is standard output's.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_is_consistent_and_documented() {
        Cli::command().debug_assert();
        let manual = include_str!("../../../docs/cli.md");
        for command in Cli::command().get_subcommands() {
            for flag in command
                .get_arguments()
                .filter_map(|argument| argument.get_long_and_visible_aliases())
                .flatten()
            {
                let mentioned = ['`', ' '].iter().any(|end| manual.contains(&format!("--{flag}{end}")));
                assert!(mentioned, "docs/cli.md lacks --{flag} of {}", command.get_name());
            }
        }
    }
}
