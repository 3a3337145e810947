//! What a group's members subscribe to, by name and by pattern, and which assignor they ask for.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use regex::bytes::Regex;

use crate::group::config::ITEM_OVERHEAD_BYTES;
use crate::group::records::Profile;
use crate::group::{Assignor, GroupConfig, Name, TopicChanges};
use crate::metadata::{Image, TopicImage};
use crate::pattern::compile;

/// Only the matches are kept: a compiled pattern is large, and is needed again only when a topic appears.
#[derive(Default)]
struct Pattern {
    members: usize,
    matches: Option<BTreeSet<Name>>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    names: HashMap<Name, usize>,
    patterns: HashMap<Name, Pattern>,
    votes: HashMap<Assignor, usize>,
    match_count: usize,
}

impl Subscriptions {
    pub fn add(&mut self, profile: &Profile) {
        for topic in &profile.topics {
            *self.names.entry(topic.clone()).or_default() += 1;
        }
        if let Some(pattern) = &profile.pattern {
            self.patterns.entry(pattern.clone()).or_default().members += 1;
        }
        if let Some(assignor) = profile.assignor {
            *self.votes.entry(assignor).or_default() += 1;
        }
    }

    pub fn remove(&mut self, profile: &Profile) {
        for topic in &profile.topics {
            match self.names.get_mut(topic) {
                Some(members) if *members > 1 => *members -= 1,
                _ => drop(self.names.remove(topic)),
            }
        }
        if let Some(source) = &profile.pattern {
            match self.patterns.get_mut(source) {
                Some(pattern) if pattern.members > 1 => pattern.members -= 1,
                _ => drop(self.patterns.remove(source)),
            }
        }
        if let Some(votes) = profile.assignor.and_then(|assignor| self.votes.get_mut(&assignor)) {
            *votes -= 1;
        }
    }

    /// As of the last [`resolve_and_hash`](Self::resolve_and_hash).
    pub fn matches_bytes(&self) -> usize {
        self.match_count * ITEM_OVERHEAD_BYTES
    }

    pub fn has_pattern(&self, source: &str) -> bool {
        self.patterns.contains_key(source)
    }

    fn match_sets(&self) -> impl Iterator<Item = &BTreeSet<Name>> {
        self.patterns.values().filter_map(|pattern| pattern.matches.as_ref())
    }

    pub fn contains(&self, topic: &str) -> bool {
        self.names.contains_key(topic) || self.match_sets().any(|matches| matches.contains(topic))
    }

    /// The one with the most votes; of equals, the one configured first.
    pub fn assignor(&self, config: &GroupConfig) -> Assignor {
        let votes = |assignor: &Assignor| self.votes.get(assignor).copied().unwrap_or(0);
        config.consumer_assignors.iter().copied().rev().max_by_key(votes).unwrap_or(Assignor::Uniform)
    }

    pub fn matches_of(&self, profile: &Profile) -> impl Iterator<Item = &Name> {
        let matches = profile.pattern.as_ref().and_then(|source| self.patterns.get(source)?.matches.as_ref());
        matches.into_iter().flatten()
    }

    /// The existing topics that a member subscribes to, in the order of their names.
    /// `hidden` is sorted, and is left out of its pattern's matches.
    pub fn topics_of<'a>(
        &self,
        profile: &Profile,
        hidden: &[Name],
        image: &'a Image,
    ) -> Vec<&'a Arc<TopicImage>> {
        let matches = self.matches_of(profile).filter(|topic| hidden.binary_search(topic).is_err());
        let names: BTreeSet<&Name> = profile.topics.iter().chain(matches).collect();
        names.into_iter().filter_map(|name| image.topic_named(name)).collect()
    }

    /// Brings the patterns' matches up to date, and tells whether a subscribed topic has changed.
    pub fn note_changes(&mut self, image: &Image, changes: &TopicChanges) -> bool {
        let mut is_affected = changes.reshaped.iter().any(|topic| self.names.contains_key(topic));
        for (source, pattern) in &mut self.patterns {
            let (Some(matches), Ok(regex)) = (&mut pattern.matches, compile(source)) else { continue };
            for topic in changes.reshaped.iter().filter(|topic| regex.is_match(topic.as_bytes())) {
                is_affected = true;
                if image.topic_ids.contains_key(topic) {
                    matches.insert(topic.clone());
                } else {
                    matches.remove(topic);
                }
            }
        }
        is_affected
    }

    /// Matches new patterns against the topics, and hashes the ids and sizes of all subscribed topics.
    pub fn resolve_and_hash(&mut self, image: &Image) -> i64 {
        for (source, pattern) in self.patterns.iter_mut().filter(|(_, pattern)| pattern.matches.is_none()) {
            let matching = |regex: Regex| {
                image.topic_ids.keys().filter(|name| regex.is_match(name.as_bytes())).cloned().collect()
            };
            pattern.matches = Some(compile(source).map(matching).unwrap_or_default());
        }
        self.match_count = self.match_sets().map(BTreeSet::len).sum();
        let names: HashSet<&Name> = self.names.keys().chain(self.match_sets().flatten()).collect();
        let topics = names.into_iter().filter_map(|name| image.topic_named(name));
        topics.fold(0, |sum: i64, topic| sum.wrapping_add(hash_topic(topic)))
    }
}

/// FNV-1a. The result is stored, so it must be the same in every process.
fn hash_topic(topic: &TopicImage) -> i64 {
    let bytes = (topic.partitions.len() as u32).to_be_bytes().into_iter().chain(topic.id.0.0);
    bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        as i64
}
