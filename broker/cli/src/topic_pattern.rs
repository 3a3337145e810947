//! The `--topic` of Kafka's administrative tools: a regular expression, in which a comma means "or".

use anyhow::{Context, Result};
use regex::Regex;

#[derive(Clone)]
pub struct TopicPattern(Regex);

impl TopicPattern {
    /// `None` matches every topic.
    pub fn new(pattern: Option<&str>) -> Result<Self> {
        let typed = pattern.unwrap_or(".*");
        let pattern = typed.replace(',', "|").replace(' ', "");
        let pattern = pattern.trim_matches(['"', '\'']);
        let whole_name = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        whole_name
            .map(Self)
            .with_context(|| format!("{typed:?} is neither a topic's name nor a regular expression"))
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.0.is_match(topic)
    }
}
