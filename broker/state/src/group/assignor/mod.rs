//! The assignors of the `consumer` protocol.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use indexmap::IndexMap;
use millrace_wire::TopicId;

use super::records::Partitions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Assignor {
    /// Evens out the members' partition counts, and moves as few partitions as it can.
    Uniform,
    /// Gives each member one run of each topic, so that topics of equal size are split alike.
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// One target for each of the problem's members, in their order.
    pub(super) fn assign(self, problem: &Problem) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform::assign(problem),
            Self::Range => range::assign(problem),
        }
    }
}

/// Members with the same subscription form a class. Most groups have one, so work is done per class.
#[derive(Default)]
pub(super) struct Problem<'a> {
    topics: IndexMap<TopicId, Topic, foldhash::fast::RandomState>,
    class_count: usize,
    pub members: Vec<Subscriber<'a>>,
}

struct Topic {
    partition_count: usize,
    /// The classes that subscribe to it, in ascending order.
    classes: Vec<usize>,
}

pub(super) struct Subscriber<'a> {
    pub class: usize,
    pub previous: &'a Partitions,
}

impl Problem<'_> {
    /// Takes distinct topics with their partition counts.
    pub fn add_class(&mut self, topics: impl Iterator<Item = (TopicId, usize)>) -> usize {
        let class = self.class_count;
        self.class_count += 1;
        for (id, partition_count) in topics {
            self.topics
                .entry(id)
                .or_insert(Topic { partition_count, classes: Vec::new() })
                .classes
                .push(class);
        }
        class
    }

    fn members_by_class(&self) -> Vec<Vec<usize>> {
        let mut classes = vec![Vec::new(); self.class_count];
        for (index, member) in self.members.iter().enumerate() {
            classes[member.class].push(index);
        }
        classes
    }
}
