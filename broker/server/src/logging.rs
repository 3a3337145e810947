//! The process's own log, on standard error: one line for each event, as text or JSON.

use std::fmt::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::config::LoggingSettings;

/// The target of lines that scripts wait for, which no level hides.
pub const ALWAYS: &str = "always";

/// Only the first call counts.
pub fn start(LoggingSettings { as_json, level }: LoggingSettings) {
    // The Raft library narrates its inner state, which tells an operator nothing. Its fatal errors are reported.
    let levels = Targets::new()
        .with_default(level.min(Level::INFO))
        .with_target("millrace", level)
        .with_target(ALWAYS, Level::INFO)
        .with_target("openraft", LevelFilter::OFF);
    // A log that can't be written is no reason to stop serving.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let logger = tracing_subscriber::registry().with(levels);
    let _ = if as_json {
        logger
            .with(lines.json().flatten_event(true).with_current_span(false).with_span_list(false))
            .try_init()
    } else {
        let fields = debug_fn(|line, field, value| match field.name() {
            "message" => write!(Escaped(line), "{value:?}"),
            name => write!(Escaped(line), " {name}={value:?}"),
        });
        logger.with(lines.fmt_fields(fields)).try_init()
    };
}

/// Keeps a client's text from starting a line of its own, or steering a terminal.
struct Escaped<W>(W);

impl<W: Write> Write for Escaped<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| {
            let breaks_or_reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || breaks_or_reorders {
                write!(self.0, "{}", character.escape_default())
            } else {
                self.0.write_char(character)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_forge_a_line_is_escaped() {
        let mut line = Escaped(String::new());
        line.write_str("a\r\nb\x1b[2J\u{9b}\u{202e} \"é\\\"").unwrap();
        assert_eq!(line.0, r#"a\r\nb\u{1b}[2J\u{9b}\u{202e} "é\""#);
    }
}
