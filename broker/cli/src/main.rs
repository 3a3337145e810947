//! The `millrace` binary.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A broker that speaks Apache Kafka's protocol
#[derive(Parser)]
#[command(name = "millrace", version)]
enum Command {
    /// Run a broker
    Server {
        /// A Kafka server.properties file. Without one, serves 127.0.0.1:9092 from ./millrace-data
        file: Option<PathBuf>,
        /// A setting that takes precedence over the file
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
}

fn main() -> ExitCode {
    let Command::Server { file, overrides } = Command::parse();
    millrace_server::run(file.as_deref(), &overrides)
}
