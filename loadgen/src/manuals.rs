//! Completions and man pages, made from the command line's definition.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::options::Options;

pub fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // Given a closed pipe, the generator would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Options::command(), "loadgen", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the script"),
    }
}

pub fn write_man_pages(folder: &Path) -> Result<()> {
    clap_mangen::generate_to(Options::command(), folder)
        .with_context(|| format!("cannot write the man pages into {folder:?}"))
}
