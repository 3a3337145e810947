//! The commands of `millrace-bench` that need no broker.

mod bare;
mod report;

use std::path::Path;
use std::process::Command;

/// Its standard output if it succeeds, or else its standard error.
fn bench(folder: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millrace-bench"));
    let output = command.args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}
