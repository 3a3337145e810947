//! `millrace doctor`: what would stop or slow a node on this machine, and the cure. It changes nothing.

mod access;
mod finding;
mod folders;
mod machine;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use millrace_server::config::{self, BrokerConfig, ConfigError};
use serde_json::{Value, json};

use self::finding::{Finding, Level};
use crate::output::Output;

/// 1 is for failures, and 2 for a wrong command line.
const WARNINGS_STATUS: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The node's server.properties. Without one, checks the defaults of `millrace server`
    file: Option<PathBuf>,
    /// A setting that takes precedence over the file
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Read the settings as `millrace controller` does
    #[arg(long)]
    controller: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let findings = examine(args);
    match crate::with_output(|out| print(&findings, args.json, out)) {
        Err(error) if !crate::is_closed_pipe(&error) => {
            crate::note!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => match findings.iter().map(|finding| finding.level).max() {
            Some(Level::Failure) => ExitCode::FAILURE,
            Some(Level::Warning) => WARNINGS_STATUS.into(),
            _ => ExitCode::SUCCESS,
        },
    }
}

fn examine(args: &Args) -> Vec<Finding> {
    let load = if args.controller { config::load_controller } else { config::load };
    let loaded = match load(args.file.as_deref(), &args.overrides) {
        Ok(loaded) => loaded,
        Err(error) => {
            let mut findings = machine::examine(&BrokerConfig::default());
            findings.extend(refusals(&error));
            return findings;
        }
    };
    let mut findings = machine::examine(&loaded.config);
    findings.extend(folders::examine(&loaded.config));
    findings.extend(access::examine(&loaded.config));
    findings
        .extend(args.file.iter().filter_map(|file| access::secrets(&loaded.config, file, &args.overrides)));
    findings.extend(loaded.warnings.iter().map(|warning| {
        Finding::quoting(Level::Warning, "settings", warning, "Correct or remove that setting")
    }));
    if loaded.warnings.is_empty() {
        findings.push(Finding::ok("settings", "all are known and fit together"));
    }
    findings
}

fn refusals(error: &ConfigError) -> Vec<Finding> {
    let cure = match error {
        ConfigError::Unreadable { .. } => "Name a file that this user may read, or run as the node's user",
        _ => "Correct or remove that setting",
    };
    let message = error.to_string();
    let mut findings: Vec<_> =
        message.lines().map(|line| Finding::quoting(Level::Failure, "settings", line, cure)).collect();
    let unchecked = "the folders, listeners and TLS stores are not checked";
    findings.push(Finding::warning("settings", unchecked, "Run this again once the settings load"));
    findings
}

fn print(findings: &[Finding], as_json: bool, out: &mut Output) -> Result<()> {
    if as_json {
        let row = |it: &Finding| json!({ "check": it.check, "level": it.level.name(), "finding": it.text, "cure": it.cure });
        return Ok(out.json(findings.iter().map(row).collect::<Value>())?);
    }
    for Finding { level, check, text, cure } in findings {
        writeln!(out, "{:7} {check:13} {text}", level.name())?;
        cure.iter().try_for_each(|cure| writeln!(out, "{:21} cure: {cure}", ""))?;
    }
    let count = |level| findings.iter().filter(|finding| finding.level == level).count();
    Ok(writeln!(out, "\nfailures: {}, warnings: {}", count(Level::Failure), count(Level::Warning))?)
}
