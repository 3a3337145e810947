//! How the leader of a group shares out partitions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Partitions;
use super::protocol::Interest;

/// The number of partitions of each topic that exists.
pub(super) type PartitionCounts = BTreeMap<String, i32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Assignor {
    Range,
    RoundRobin,
    CooperativeSticky,
}

impl Assignor {
    pub const ALL: [Self; 3] = [Self::Range, Self::RoundRobin, Self::CooperativeSticky];

    /// The protocol's name, which is also what librdkafka's settings call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// From the protocol's name or Java's class name.
    pub fn parse(name: &str) -> Option<Self> {
        match name.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(name) {
            "range" | "RangeAssignor" => Some(Self::Range),
            "roundrobin" | "RoundRobinAssignor" => Some(Self::RoundRobin),
            "cooperative-sticky" | "CooperativeStickyAssignor" => Some(Self::CooperativeSticky),
            _ => None,
        }
    }

    /// One share for each of `members`, in their order.
    pub fn assign(self, members: &[Interest], counts: &PartitionCounts) -> Vec<Partitions> {
        let topics = counts.iter().filter_map(|(name, &count)| {
            let readers: Vec<_> =
                (0..members.len()).filter(|&at| members[at].topics.contains(name)).collect();
            (!readers.is_empty()).then_some(Topic { name, count, readers })
        });
        let topics: Vec<_> = topics.collect();
        let mut shares = vec![Partitions::new(); members.len()];
        let give = |member: usize, topic: &Topic, index| {
            shares[member].insert((topic.name.to_owned(), index));
        };
        match self {
            Self::Range => range(&topics, give),
            Self::RoundRobin => round_robin(&topics, give),
            Self::CooperativeSticky => cooperative_sticky(&topics, members, give),
        }
        shares
    }
}

struct Topic<'a> {
    name: &'a str,
    count: i32,
    /// The members that subscribe to it, in ascending order. Never empty.
    readers: Vec<usize>,
}

fn range(topics: &[Topic], mut give: impl FnMut(usize, &Topic, i32)) {
    for topic in topics {
        let (each, extra) =
            (topic.count / topic.readers.len() as i32, topic.count % topic.readers.len() as i32);
        let mut indexes = 0..topic.count;
        for (&member, rank) in topic.readers.iter().zip(0..) {
            let share = each + i32::from(rank < extra);
            indexes.by_ref().take(share as usize).for_each(|index| give(member, topic, index));
        }
    }
}

fn round_robin(topics: &[Topic], mut give: impl FnMut(usize, &Topic, i32)) {
    let mut turn = 0;
    for topic in topics {
        for index in 0..topic.count {
            let member = *topic.readers.iter().find(|&&member| member >= turn).unwrap_or(&topic.readers[0]);
            give(member, topic, index);
            turn = member + 1;
        }
    }
}

/// Moves as little as balance needs. A partition that changes hands goes to nobody in this round: its owner
/// may still be reading it, and rejoins once it has let go (KIP-429).
fn cooperative_sticky(topics: &[Topic], members: &[Interest], mut give: impl FnMut(usize, &Topic, i32)) {
    struct Slot<'a> {
        topic: &'a Topic<'a>,
        index: i32,
        owner: Option<usize>,
        target: Option<usize>,
    }

    let mut newest_first: Vec<_> = (0..members.len()).collect();
    newest_first.sort_by_key(|&member| Reverse(members[member].generation));
    let mut owners = BTreeMap::new();
    for member in newest_first {
        for (topic, index) in &members[member].owned {
            owners.entry((topic.as_str(), *index)).or_insert(member);
        }
    }

    let mut loads = vec![0; members.len()];
    let mut slots = Vec::new();
    for topic in topics {
        for index in 0..topic.count {
            let owner = owners.get(&(topic.name, index)).copied();
            let target = owner.filter(|owner| topic.readers.contains(owner));
            target.into_iter().for_each(|member| loads[member] += 1);
            slots.push(Slot { topic, index, owner, target });
        }
    }

    // Free partitions settle first, so that an owned one moves only when nothing else helps.
    slots.sort_by_key(|slot| slot.topic.readers.len());
    let mut improve = |slots: &mut [Slot], may_take_from_owner: bool| {
        let mut moved = false;
        for slot in slots.iter_mut() {
            if !may_take_from_owner && slot.target.is_some() && slot.target == slot.owner {
                continue;
            }
            let lightest = slot.topic.readers.iter().copied().min_by_key(|&member| loads[member]);
            let lightest = lightest.expect("a topic has readers");
            if slot.target.is_none_or(|target| loads[target] > loads[lightest] + 1) {
                slot.target.replace(lightest).into_iter().for_each(|previous| loads[previous] -= 1);
                loads[lightest] += 1;
                moved = true;
            }
        }
        moved
    };
    while improve(&mut slots, false) || improve(&mut slots, true) {}

    for Slot { topic, index, owner, target } in slots {
        if let Some(member) = target.filter(|_| owner.is_none() || owner == target) {
            give(member, topic, index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(topics: &[&str]) -> Interest {
        Interest { topics: topics.iter().map(|&topic| topic.to_owned()).collect(), ..Interest::default() }
    }

    fn shares(assignor: Assignor, members: &[Interest], counts: &[(&str, i32)]) -> Vec<String> {
        let counts = counts.iter().map(|&(topic, count)| (topic.to_owned(), count)).collect();
        let spell =
            |share: &Partitions| share.iter().map(|(topic, index)| format!("{topic}{index}")).collect();
        assignor.assign(members, &counts).iter().map(spell).collect()
    }

    #[test]
    fn range_gives_the_first_members_the_remainder_of_each_topic() {
        let members = [member(&["a", "b"]), member(&["a", "b"]), member(&["b", "missing"])];
        let shares = shares(Assignor::Range, &members, &[("a", 5), ("b", 2), ("unread", 1)]);
        assert_eq!(shares, ["a0a1a2b0", "a3a4b1", ""]);
    }

    #[test]
    fn round_robin_deals_across_topics_and_skips_members_that_do_not_subscribe() {
        let members = [member(&["a", "b"]), member(&["a", "b"]), member(&["b"])];
        let shares = shares(Assignor::RoundRobin, &members, &[("a", 3), ("b", 3)]);
        assert_eq!(shares, ["a0a2b2", "a1b0", "b1"]);
    }

    #[test]
    fn the_claim_of_the_later_generation_wins() {
        let claim = |generation| Interest { owned: [("a".into(), 0)].into(), generation, ..member(&["a"]) };
        assert_eq!(shares(Assignor::CooperativeSticky, &[claim(1), claim(2)], &[("a", 2)]), ["a1", "a0"]);
    }

    #[test]
    fn cooperative_groups_settle_without_ever_sharing_a_partition() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names = ["a", "b", "c"];
            let counts: PartitionCounts =
                names.iter().map(|&name| (name.into(), random.i32(1..12))).collect();
            let alike = random.bool();
            let mut members = Vec::new();
            for _ in 0..6 {
                let topics: Vec<_> = names.into_iter().filter(|_| alike || random.bool()).collect();
                members.push(member(&topics));
                if members.len() > 2 && random.u8(..4) == 0 {
                    members.remove(random.usize(..members.len()));
                }
                let rounds = (1..10).find(|_| !rebalance(&mut members, &counts, seed));
                assert!(rounds.is_some_and(|rounds| !alike || rounds <= 2), "seed {seed}: {rounds:?}");

                let loads: Vec<_> = members.iter().map(|member| member.owned.len()).collect();
                let wanted =
                    counts.iter().filter(|(name, _)| members.iter().any(|m| m.topics.contains(*name)));
                let wanted: i32 = wanted.map(|(_, count)| count).sum();
                assert_eq!(loads.iter().sum::<usize>(), wanted as usize, "seed {seed}");
                let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
                assert!(!alike || spread <= 1, "seed {seed}: {loads:?}");
            }
        }
    }

    /// Whether some member lost a partition, and so asks for another round.
    fn rebalance(members: &mut [Interest], counts: &PartitionCounts, seed: u64) -> bool {
        let shares = Assignor::CooperativeSticky.assign(members, counts);
        for (at, share) in shares.iter().enumerate() {
            assert!(share.iter().all(|(topic, _)| members[at].topics.contains(topic)), "seed {seed}");
            let mut others = (0..members.len()).filter(|&other| other != at);
            let apart =
                |other: usize| share.is_disjoint(&members[other].owned) && share.is_disjoint(&shares[other]);
            assert!(others.all(apart), "seed {seed}");
        }
        let mut revoked = false;
        for (member, share) in members.iter_mut().zip(shares) {
            revoked |= !member.owned.is_subset(&share);
            member.owned = share;
        }
        revoked
    }
}
