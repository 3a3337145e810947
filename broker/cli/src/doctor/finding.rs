//! The result of one check.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Ok,
    /// The node runs, but slower or less safely than it could.
    Warning,
    /// The node would not start, or not do its job.
    Failure,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failure => "failure",
        }
    }
}

#[derive(Debug)]
pub struct Finding {
    pub level: Level,
    pub check: &'static str,
    pub text: String,
    /// `None` only if all is well.
    pub cure: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, text: impl Into<String>) -> Self {
        Self { level: Level::Ok, check, text: text.into(), cure: None }
    }

    pub fn warning(check: &'static str, text: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { level: Level::Warning, check, text: text.into(), cure: Some(cure.into()) }
    }

    pub fn failure(check: &'static str, text: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { level: Level::Failure, check, text: text.into(), cure: Some(cure.into()) }
    }

    /// From a message of the node's own, which has its cure, if any, after a full stop or a semicolon.
    pub fn quoting(level: Level, check: &'static str, message: &str, other_cure: &str) -> Self {
        let is_outside_quotes = |at: &usize| message[..*at].matches('"').count().is_multiple_of(2);
        let breaks = message.match_indices(". ").chain(message.match_indices("; "));
        let (text, cure) = match breaks.map(|(at, _)| at).filter(is_outside_quotes).max() {
            Some(at) => (&message[..at], &message[at + 2..]),
            None => (message, other_cure),
        };
        Self { level, check, text: text.into(), cure: Some(cure.into()) }
    }
}

/// A path as one word of a command that the user may paste into a shell.
pub fn shell_word(path: &Path) -> String {
    let text = std::path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy().into_owned();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text;
    }
    let escape = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        c if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        c => c.into(),
    };
    format!("$'{}'", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_split_before_its_cure_and_not_inside_a_value() {
        let split = |message| {
            let finding = Finding::quoting(Level::Failure, "settings", message, "other");
            (finding.text, finding.cure.unwrap())
        };
        assert_eq!(split("it is low. Raise it"), ("it is low".into(), "Raise it".into()));
        assert_eq!(split("k=\"a; b\": bad; fix it"), ("k=\"a; b\": bad".into(), "fix it".into()));
        assert_eq!(split("k=\"a; b\": bad"), ("k=\"a; b\": bad".into(), "other".into()));
    }

    #[test]
    fn a_path_stays_one_word_on_one_line() {
        assert_eq!(shell_word(Path::new("/var/lib/millrace")), "/var/lib/millrace");
        assert_eq!(shell_word(Path::new("/it's $(a)\n")), r"$'/it\'s $(a)\u000a'");
    }
}
