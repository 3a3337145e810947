//! Prometheus's text format.

use std::fmt::{Display, Write};

use super::Histogram;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Text(pub String);

/// A metric that has been announced. Its series follow.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Text {
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "histogram", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { text: &mut self.0, name }
    }
}

impl Family<'_> {
    pub fn value(&mut self, value: impl Display) {
        self.series(&[], value);
    }

    pub fn series(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, value);
    }

    /// A series for each value of one label.
    pub fn by(&mut self, label: &str, values: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) {
        values.into_iter().for_each(|(name, value)| self.series(&[(label, name.as_ref())], value));
    }

    pub fn distribution(&mut self, label: (&str, &str), histogram: &Histogram) {
        for (bound, count) in histogram.buckets() {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
            self.line("_bucket", &[label, ("le", &bound)], count);
        }
        self.line("_sum", &[label], histogram.sum_seconds());
        self.line("_count", &[label], histogram.count());
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: impl Display) {
        self.text.extend([self.name, suffix]);
        for (index, (label, value)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            for character in value.chars() {
                match character {
                    '\n' => self.text.push_str("\\n"),
                    '\\' | '"' => self.text.extend(['\\', character]),
                    // The format has no escape for these, and they would reach the terminal of whoever runs curl.
                    _ if character.is_control() => {
                        let _ = write!(self.text, "\\\\u{:04x}", character as u32);
                    }
                    _ => self.text.push(character),
                }
            }
            self.text.push('"');
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
