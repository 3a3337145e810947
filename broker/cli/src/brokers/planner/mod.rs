//! Decides where replicas go. In order of precedence: each partition spans as many racks as it can, brokers
//! hold equally many replicas, and few are copied. No I/O.

mod leaders;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

pub struct Node {
    pub id: i32,
    /// The brokers without one count as one rack.
    pub rack: Option<String>,
    pub is_up: bool,
}

#[derive(Clone, Debug)]
pub struct Placement<'a> {
    pub topic: &'a str,
    pub partition: i32,
    /// The preferred leader first.
    pub replicas: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Rebalance,
    /// Copies that broker's replicas and no others.
    Drain(i32),
}

/// The new replicas of each placement. `nodes` has every broker that they name.
pub fn plan(nodes: &[Node], placements: &[Placement], goal: Goal) -> Result<Vec<Vec<i32>>> {
    let mut layout = Layout::new(nodes, placements, goal);
    match goal {
        Goal::Drain(id) => layout.vacate(id)?,
        Goal::Rebalance => {
            if let Some(Node { id, .. }) = nodes.iter().find(|node| !node.is_up && layout.load(node.id) > 0) {
                bail!("broker {id} is down and has replicas. Start it, or move them with --drain {id}");
            }
            (0..placements.len()).for_each(|at| layout.spread_over_racks(at));
        }
    }
    layout.even_out();
    let Layout { mut replicas, targets, .. } = layout;
    let may_reorder = |at: usize| match goal {
        Goal::Rebalance => true,
        Goal::Drain(id) => placements[at].replicas.contains(&id),
    };
    leaders::even_out(&mut replicas, &targets, may_reorder);
    Ok(replicas)
}

/// Partitions are known by their position among the placements.
struct Layout<'a> {
    original: &'a [Placement<'a>],
    goal: Goal,
    racks: BTreeMap<i32, Option<&'a str>>,
    /// The brokers that may be given replicas.
    targets: Vec<i32>,
    replicas: Vec<Vec<i32>>,
    /// For each broker, its partitions by topic.
    held: BTreeMap<i32, BTreeMap<&'a str, BTreeSet<usize>>>,
    /// For each broker, those of its partitions that it must copy.
    copied: BTreeMap<i32, BTreeSet<usize>>,
    loads: BTreeMap<i32, usize>,
}

impl<'a> Layout<'a> {
    fn new(nodes: &'a [Node], original: &'a [Placement<'a>], goal: Goal) -> Self {
        let targets = nodes.iter().filter(|node| node.is_up && goal != Goal::Drain(node.id));
        let mut layout = Self {
            original,
            goal,
            racks: nodes.iter().map(|node| (node.id, node.rack.as_deref())).collect(),
            targets: targets.map(|node| node.id).collect(),
            replicas: original.iter().map(|placement| placement.replicas.clone()).collect(),
            held: nodes.iter().map(|node| (node.id, BTreeMap::new())).collect(),
            copied: nodes.iter().map(|node| (node.id, BTreeSet::new())).collect(),
            loads: BTreeMap::new(),
        };
        for (at, placement) in original.iter().enumerate() {
            placement.replicas.iter().for_each(|&id| layout.hold(at, id));
        }
        layout
    }

    fn load(&self, id: i32) -> usize {
        self.loads.get(&id).copied().unwrap_or(0)
    }

    fn topic_load(&self, id: i32, topic: &str) -> usize {
        self.held[&id].get(topic).map_or(0, BTreeSet::len)
    }

    fn hold(&mut self, at: usize, id: i32) {
        self.held.entry(id).or_default().entry(self.original[at].topic).or_default().insert(at);
        *self.loads.entry(id).or_default() += 1;
        if !self.original[at].replicas.contains(&id) {
            self.copied.entry(id).or_default().insert(at);
        }
    }

    fn shift(&mut self, at: usize, from: i32, to: i32) {
        self.replicas[at].iter_mut().filter(|id| **id == from).for_each(|id| *id = to);
        self.held.entry(from).or_default().entry(self.original[at].topic).or_default().remove(&at);
        self.copied.entry(from).or_default().remove(&at);
        *self.loads.entry(from).or_default() -= 1;
        self.hold(at, to);
    }

    /// How many more racks the partition would span. `None` if `to` has it already.
    fn rack_gain(&self, at: usize, from: i32, to: i32) -> Option<i32> {
        let replicas = &self.replicas[at];
        let is_alone =
            |id| !replicas.iter().any(|&other| other != from && self.racks[&other] == self.racks[&id]);
        (!replicas.contains(&to)).then(|| i32::from(is_alone(to)) - i32::from(is_alone(from)))
    }

    /// The best broker to take the replica, and the racks gained.
    fn heir(&self, at: usize, from: i32) -> Option<(i32, i32)> {
        let options = self.targets.iter().filter_map(|&to| Some((to, self.rack_gain(at, from, to)?)));
        options.min_by_key(|&(to, gain)| (-gain, self.load(to), self.topic_load(to, self.original[at].topic)))
    }

    fn vacate(&mut self, id: i32) -> Result<()> {
        for (at, Placement { topic, partition, replicas }) in self.original.iter().enumerate() {
            if replicas.contains(&id) {
                let (to, _) = self.heir(at, id).with_context(|| {
                    format!(
                        "no other live broker can take {topic}-{partition}, which is on {replicas:?}. Add a broker first"
                    )
                })?;
                self.shift(at, id, to);
            }
        }
        Ok(())
    }

    fn spread_over_racks(&mut self, at: usize) {
        loop {
            let options = self.replicas[at].iter().filter_map(|&from| Some((from, self.heir(at, from)?)));
            let best = options.filter(|(_, (_, gain))| *gain > 0).max_by_key(|&(from, _)| self.load(from));
            let Some((from, (to, _))) = best else { return };
            self.shift(at, from, to);
        }
    }

    /// Shifts replicas across the widest gap that allows it. Each shift lowers the sum of the squared loads.
    fn even_out(&mut self) {
        let (mut stuck, mut has_shifted) = (BTreeSet::new(), false);
        loop {
            let pairs = self.targets.iter().flat_map(|&from| self.targets.iter().map(move |&to| (from, to)));
            let gaps = pairs
                .filter(|&(from, to)| self.load(from) > self.load(to) + 1 && !stuck.contains(&(from, to)));
            match gaps.max_by_key(|&(from, to)| self.load(from) - self.load(to)) {
                Some((from, to)) => match self.pick(from, to) {
                    Some(at) => {
                        self.shift(at, from, to);
                        has_shifted = true;
                    }
                    None => _ = stuck.insert((from, to)),
                },
                None if std::mem::take(&mut has_shifted) => stuck.clear(),
                None => return,
            }
        }
    }

    /// A replica that is being copied anyway, or else one of the topic that is the most lopsided between the two.
    fn pick(&self, from: i32, to: i32) -> Option<usize> {
        let keeps_racks = |at: &usize| self.rack_gain(*at, from, to).is_some_and(|gain| gain >= 0);
        let redirected = self.copied[&from].iter().copied().find(keeps_racks);
        if redirected.is_some() || self.goal != Goal::Rebalance {
            return redirected;
        }
        let mut topics: Vec<_> = self.held[&from].iter().collect();
        topics.sort_by_cached_key(|(topic, held)| {
            Reverse(held.len() as isize - self.topic_load(to, topic) as isize)
        });
        topics.into_iter().find_map(|(_, held)| held.iter().copied().find(keeps_racks))
    }
}
