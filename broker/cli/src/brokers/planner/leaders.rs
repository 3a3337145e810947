//! Evens out the preferred leaders. That only reorders replicas, and copies nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// For a leader and a follower, the partitions in which they could swap.
type Swaps = BTreeMap<(i32, i32), BTreeSet<usize>>;

pub fn even_out(replicas: &mut [Vec<i32>], brokers: &[i32], may_reorder: impl Fn(usize) -> bool) {
    let mut counts: BTreeMap<_, _> = brokers.iter().map(|&id| (id, 0)).collect();
    let mut swaps = Swaps::new();
    for (at, replicas) in replicas.iter().enumerate() {
        counts.entry(replicas[0]).and_modify(|count| *count += 1);
        if may_reorder(at) {
            pairs(replicas).for_each(|pair| _ = swaps.entry(pair).or_default().insert(at));
        }
    }
    while let Some(chain) = next_chain(&counts, &swaps) {
        for (from, to) in chain {
            let at = *swaps[&(from, to)].first().expect("a chain follows swaps that exist");
            let replicas = &mut replicas[at];
            pairs(replicas).for_each(|pair| _ = swaps.entry(pair).or_default().remove(&at));
            replicas.sort_by_key(|&id| id != to);
            pairs(replicas).for_each(|pair| _ = swaps.entry(pair).or_default().insert(at));
            counts.entry(from).and_modify(|count| *count -= 1);
            counts.entry(to).and_modify(|count| *count += 1);
        }
    }
}

fn pairs(replicas: &[i32]) -> impl Iterator<Item = (i32, i32)> {
    replicas[1..].iter().map(|&follower| (replicas[0], follower))
}

/// Swaps that pass one leadership from a busy broker to one with at least two fewer, perhaps through others.
fn next_chain(counts: &BTreeMap<i32, usize>, swaps: &Swaps) -> Option<Vec<(i32, i32)>> {
    let mut busiest_first: Vec<_> = counts.keys().copied().collect();
    busiest_first.sort_by_key(|id| Reverse(counts[id]));
    busiest_first.into_iter().find_map(|start| {
        let (mut chains, mut queue) = (BTreeMap::from([(start, Vec::new())]), VecDeque::from([start]));
        while let Some(from) = queue.pop_front() {
            for &to in counts.keys() {
                if !chains.contains_key(&to) && swaps.get(&(from, to)).is_some_and(|some| !some.is_empty()) {
                    chains.insert(to, [&chains[&from][..], &[(from, to)]].concat());
                    queue.push_back(to);
                }
            }
        }
        let helpful = chains.into_iter().filter(|(end, _)| counts[end] + 1 < counts[&start]);
        helpful.min_by_key(|(end, chain)| (counts[end], chain.len())).map(|(_, chain)| chain)
    })
}
