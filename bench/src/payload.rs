//! Files of 1,000-byte records, for `--payload-file`. They are the same in every run.

use std::fs;
use std::path::PathBuf;

use crate::rig::Rig;

pub const RECORD_BYTES: usize = 1000;
/// Enough that a batch seldom holds one twice.
const RECORDS: usize = 2000;
const PAGES: [&str; 8] = ["home", "search", "product", "basket", "checkout", "account", "orders", "help"];
const ACTIONS: [&str; 4] = ["view", "click", "scroll", "leave"];

/// Text is events in JSON, which compresses as logs do. The other records are random capitals.
pub fn file(rig: &Rig, is_text: bool) -> anyhow::Result<PathBuf> {
    let path = rig.data.path().join(if is_text { "text.payloads" } else { "capitals.payloads" });
    if !path.exists() {
        let mut random = fastrand::Rng::with_seed(0);
        let records: Vec<_> = (0..RECORDS).map(|_| record(&mut random, is_text)).collect();
        fs::write(&path, records.join("\n"))?;
    }
    Ok(path)
}

fn record(random: &mut fastrand::Rng, is_text: bool) -> String {
    let mut record = String::new();
    while record.len() < RECORD_BYTES {
        if is_text {
            let (page, action) = (PAGES[random.usize(..PAGES.len())], ACTIONS[random.usize(..ACTIONS.len())]);
            let (user, ms) = (random.u32(..1_000_000), random.u32(..5000));
            record +=
                &format!(r#"{{"user":{user},"page":"/shop/{page}","action":"{action}","took_ms":{ms}}},"#);
        } else {
            record.push(random.uppercase());
        }
    }
    record.truncate(RECORD_BYTES);
    record
}
