//! The range assignor.

use millrace_wire::TopicPartition;

use super::Problem;
use crate::group::records::Partitions;

pub(super) fn assign(problem: &Problem) -> Vec<Partitions> {
    let classes = problem.members_by_class();
    let mut targets = vec![Partitions::new(); problem.members.len()];
    for (&id, topic) in &problem.topics {
        // Members past the partition count get nothing, so they need not be visited.
        let candidates =
            topic.classes.iter().flat_map(|&class| classes[class].iter().take(topic.partition_count));
        let mut takers: Vec<usize> = candidates.copied().collect();
        takers.sort_unstable();
        let mut partitions =
            (0..topic.partition_count as i32).map(|partition| TopicPartition { topic: id, partition });
        for (rank, &member) in takers.iter().enumerate() {
            let share = topic.partition_count / takers.len()
                + usize::from(rank < topic.partition_count % takers.len());
            targets[member].extend(partitions.by_ref().take(share));
        }
    }
    targets
}
