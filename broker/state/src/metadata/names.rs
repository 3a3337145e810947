//! The rules for topic names.

pub const CONSUMER_OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTION_STATE_TOPIC: &str = "__transaction_state";
const SHARE_GROUP_STATE_TOPIC: &str = "__share_group_state";

/// Leaves room for a dash and a partition number in a file name of 255 bytes.
const MAX_NAME_BYTES: usize = 249;

/// Whether the topic is one that only coordinators write to.
pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, CONSUMER_OFFSETS_TOPIC | TRANSACTION_STATE_TOPIC | SHARE_GROUP_STATE_TOPIC)
}

pub fn validate_topic_name(name: &str) -> Result<(), String> {
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '.' | '_' | '-');
    let problem = if name.is_empty() {
        "it is empty".to_owned()
    } else if name == "." || name == ".." {
        format!("{name:?} is not allowed")
    } else if name.len() > MAX_NAME_BYTES {
        format!("it is {} bytes long, and the limit is {MAX_NAME_BYTES}", name.len())
    } else if let Some(letter) = name.chars().find(|letter| !is_legal(*letter)) {
        format!("{name:?} contains {letter:?}; use only ASCII letters, digits, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(format!("Topic name is invalid: {problem}."))
}

/// Metric names write a dot as an underscore, so two topics may not differ in only that.
pub(super) fn undotted(name: &str) -> String {
    name.replace('.', "_")
}
