//! Where lines, the progress bar and result files go.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

/// Kafka's tools mean this by "MB".
pub const MB: f64 = (1 << 20) as f64;

/// A line of Kafka's, on standard output. A closed pipe does not stop the run.
macro_rules! kafka_line {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

/// A line of our own, on standard error.
macro_rules! note {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($argument)*);
    }};
}

pub(crate) use {kafka_line, note};

/// Draws only if standard error is a terminal.
pub fn progress_bar(records: u64) -> ProgressBar {
    let template = "{wide_bar} {human_pos} of {human_len} records, {eta} left";
    ProgressBar::new(records)
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

/// A rate that is zero, not infinite, for no time at all.
pub fn per_second(amount: f64, seconds: f64) -> f64 {
    if seconds > 0.0 { amount / seconds } else { 0.0 }
}

/// The table of `--print-metrics`.
pub fn print_metrics(group: &str, client_id: &str, metrics: &[(&str, f64)]) {
    let names: Vec<_> =
        metrics.iter().map(|(name, _)| format!("{group}:{name}:{{client-id={client_id}}}")).collect();
    let width = names.iter().map(String::len).max().unwrap_or(0);
    kafka_line!("\n{:width$}   Value", "Metric Name");
    for (name, (_, value)) in names.iter().zip(metrics) {
        kafka_line!("{name:width$} : {value:.3}");
    }
}

/// Created before the run, so that a bad path does not cost one.
pub struct ResultFile(File, PathBuf);

impl ResultFile {
    pub fn create(path: Option<&Path>) -> anyhow::Result<Option<Self>> {
        let create = |path: &Path| {
            Ok(Self(File::create(path).with_context(|| format!("cannot write {path:?}"))?, path.to_owned()))
        };
        path.map(create).transpose()
    }

    pub fn write(mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.0.write_all(bytes).with_context(|| format!("cannot write {:?}", self.1))
    }

    pub fn write_json(self, value: &serde_json::Value) -> anyhow::Result<()> {
        self.write(format!("{value:#}\n").as_bytes())
    }
}

/// A quota explains a rate that would otherwise pass for the broker's limit.
pub fn note_throttling(total: std::time::Duration) {
    if !total.is_zero() {
        note!("A quota held the run back: brokers asked for pauses of {} ms in all.", total.as_millis());
    }
}
