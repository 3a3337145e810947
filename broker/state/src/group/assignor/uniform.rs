//! The uniform assignor.
//!
//! Members keep what they had. Each free partition goes to its least loaded subscriber. Then the most loaded
//! members give partitions away, one at a time, until no subscriber of a partition has two fewer than its owner.

use std::collections::{BTreeSet, BinaryHeap};

use millrace_wire::TopicPartition;

use super::Problem;
use crate::group::records::Partitions;

/// Equal subscriptions need one round. Tangled ones may need a few; the bound keeps the shard responsive.
const MAX_ROUNDS: usize = 32;

/// A partition number, then an index into the problem's topics. In this order a member's last partitions belong
/// to different topics, so what it gives away is spread over them.
type Item = (i32, usize);

struct Table<'a> {
    problem: &'a Problem<'a>,
    hands: Vec<BTreeSet<Item>>,
    /// For each class, its members as (load, index).
    ranks: Vec<BTreeSet<(usize, usize)>>,
}

pub(super) fn assign(problem: &Problem) -> Vec<Partitions> {
    let mut is_free: Vec<_> =
        problem.topics.values().map(|topic| vec![true; topic.partition_count]).collect();
    let mut table = Table { problem, hands: Vec::new(), ranks: vec![BTreeSet::new(); problem.class_count] };
    for (index, member) in problem.members.iter().enumerate() {
        let kept = member.previous.iter().filter_map(|previous| {
            let (topic_index, _, topic) = problem.topics.get_full(&previous.topic)?;
            topic.classes.binary_search(&member.class).ok()?;
            let is_free = is_free[topic_index].get_mut(usize::try_from(previous.partition).ok()?)?;
            std::mem::take(is_free).then_some((previous.partition, topic_index))
        });
        let hand: BTreeSet<Item> = kept.collect();
        table.ranks[member.class].insert((hand.len(), index));
        table.hands.push(hand);
    }
    // Topics with little choice go first, so that the others can make up for them.
    let mut order: Vec<usize> = (0..problem.topics.len()).collect();
    order.sort_by_cached_key(|&topic| {
        problem.topics[topic].classes.iter().map(|&class| table.ranks[class].len()).sum::<usize>()
    });
    for topic in order {
        for partition in (0..is_free[topic].len()).filter(|&partition| is_free[topic][partition]) {
            if let Some((_, member)) = table.least_loaded(topic) {
                table.change_hand(member, |hand| hand.insert((partition as i32, topic)));
            }
        }
    }
    for _ in 0..MAX_ROUNDS {
        if !table.even_out() {
            break;
        }
    }
    let ids: Vec<_> = problem.topics.keys().collect();
    let to_partition = |(partition, topic): Item| TopicPartition { topic: *ids[topic], partition };
    table.hands.into_iter().map(|hand| hand.into_iter().map(to_partition).collect()).collect()
}

impl Table<'_> {
    /// The load and the index of the topic's least loaded subscriber.
    fn least_loaded(&self, topic: usize) -> Option<(usize, usize)> {
        self.problem.topics[topic]
            .classes
            .iter()
            .filter_map(|&class| self.ranks[class].first())
            .min()
            .copied()
    }

    fn change_hand(&mut self, member: usize, change: impl FnOnce(&mut BTreeSet<Item>) -> bool) {
        let (hand, ranks) = (&mut self.hands[member], &mut self.ranks[self.problem.members[member].class]);
        ranks.remove(&(hand.len(), member));
        change(hand);
        ranks.insert((hand.len(), member));
    }

    /// A partition of `donor`, and a subscriber of it that has at least two fewer.
    fn find_move(&self, donor: usize) -> Option<(Item, usize)> {
        let load = self.hands[donor].len();
        let mut tried = BTreeSet::new();
        self.hands[donor].iter().rev().filter(|(_, topic)| tried.insert(*topic)).find_map(|&item| {
            let (least, taker) = self.least_loaded(item.1)?;
            (least + 2 <= load).then_some((item, taker))
        })
    }

    /// One round, from the most loaded member down. Tells whether anything moved.
    fn even_out(&mut self) -> bool {
        let mut donors: BinaryHeap<_> = self.hands.iter().map(BTreeSet::len).zip(0usize..).collect();
        let mut has_moved = false;
        while let Some((_, donor)) = donors.pop() {
            if let Some((item, taker)) = self.find_move(donor) {
                self.change_hand(donor, |hand| hand.remove(&item));
                self.change_hand(taker, |hand| hand.insert(item));
                donors.push((self.hands[donor].len(), donor));
                has_moved = true;
            }
        }
        has_moved
    }
}
