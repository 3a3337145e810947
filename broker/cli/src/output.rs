//! Standard output and standard error: buffering, tables and JSON.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::{Value, json};

const BUFFER_BYTES: usize = 64 << 10;

/// `eprintln!` that survives a closed pipe.
macro_rules! note {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}
pub(crate) use note;

pub fn warn_all(warnings: impl IntoIterator<Item = String>) {
    warnings.into_iter().for_each(|warning| note!("warning: {warning}"));
}

/// Ends a command that went on past its failures.
pub fn fail_if_any(failures: &[String]) -> anyhow::Result<()> {
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("\nerror: "));
    Ok(())
}

/// A column's heading, the key of its cells in the rows, and its least width.
pub type Column = (&'static str, &'static str, usize);

/// Standard output without its line buffering, which costs a system call for each record.
pub struct Output(BufWriter<File>);

impl Output {
    pub fn open() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self(BufWriter::with_capacity(BUFFER_BYTES, file)))
    }

    /// Fails like a write would if the pipe's reader has gone, so that `consume | head` ends on a quiet topic.
    pub fn check_reader(&self) -> io::Result<()> {
        let mut watched = [PollFd::new(self.0.get_ref(), PollFlags::empty())];
        let polled = rustix::event::poll(&mut watched, Some(&Timespec::default()));
        if polled.is_ok() && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }

    /// A command's whole answer.
    pub fn json(&mut self, document: impl Into<Value>) -> io::Result<()> {
        writeln!(self, "{:#}", document.into())
    }

    /// The answer of a command that changes something: JSON, or else Kafka's message if it has one.
    pub fn confirm(&mut self, as_json: bool, document: Value, message: Option<String>) -> io::Result<()> {
        if as_json {
            self.json(document)
        } else {
            message.map_or(Ok(()), |message| writeln!(self, "{message}"))
        }
    }

    /// Prints JSON objects as Kafka's tools print their tables.
    pub fn table(&mut self, columns: &[Column], rows: &[Value]) -> io::Result<()> {
        let mut lines = vec![columns.iter().map(|(heading, ..)| (*heading).to_owned()).collect::<Vec<_>>()];
        lines.extend(rows.iter().map(|row| columns.iter().map(|(_, key, _)| cell(&row[key])).collect()));
        let width =
            |at: usize| lines.iter().map(|line| line[at].chars().count()).fold(columns[at].2, usize::max);
        let widths: Vec<_> = (0..columns.len()).map(width).collect();
        for line in &lines {
            let cells: Vec<_> =
                line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            writeln!(self, "{}", cells.join(" ").trim_end())?;
        }
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Never empty, so that columns keep their positions. An object is an assignment: `a:0,1;b:2`.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => join(items.iter().map(cell), ","),
        Value::Object(fields) => {
            join(fields.iter().map(|(key, value)| format!("{key}:{}", cell(value))), ";")
        }
        other => other.to_string(),
    };
    if text.is_empty() { "-".to_owned() } else { text }
}

pub fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// A name that can neither begin a line nor steer a terminal.
pub fn printable(name: &str) -> String {
    name.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() }).collect()
}

/// A string if the bytes are UTF-8, and `{"base64": ...}` if they are not.
pub fn json_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Value::from)
}
