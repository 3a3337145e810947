//! Keeps a member from the topics that its pattern matches and that it may not describe.
//!
//! Only a heartbeat tells who the member is, so none of this is stored. Each heartbeat is screened before it is
//! answered, and thus no member hears of a target that was computed without its rights.

use super::ConsumerGroup;
use crate::group::Name;
use crate::group::config::ITEM_OVERHEAD_BYTES;
use crate::group::env::Env;

/// Tells whether a heartbeat's sender may describe a topic. `None` if it may describe all.
pub type Screen<'a> = Option<&'a dyn Fn(&str) -> bool>;

impl ConsumerGroup {
    /// Tells whether the member's hidden topics have changed, which calls for a new target at once.
    pub(super) fn screen(&mut self, env: &mut Env, id: &Name, screen: Screen) -> bool {
        let hidden: Vec<Name> = match screen {
            Some(may_describe) => {
                let matches = self.subscriptions.matches_of(&self.members[id].profile);
                matches.filter(|topic| !may_describe(topic)).cloned().collect()
            }
            None => Vec::new(),
        };
        if hidden == self.hidden_from(id) {
            return false;
        }
        if hidden.is_empty() {
            self.hidden.remove(id);
        } else {
            self.hidden.insert(id.clone(), hidden);
        }
        self.update_epoch(env, true);
        true
    }

    /// Sorted.
    pub(super) fn hidden_from(&self, id: &str) -> &[Name] {
        self.hidden.get(id).map_or(&[], Vec::as_slice)
    }

    pub(super) fn hidden_bytes(&self) -> usize {
        self.hidden.values().map(|topics| topics.len() * ITEM_OVERHEAD_BYTES).sum()
    }
}
