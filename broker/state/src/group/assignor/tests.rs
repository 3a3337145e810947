use std::collections::BTreeMap;

use millrace_wire::{Id128, TopicPartition};

use super::*;

fn topic_id(topic: usize) -> TopicId {
    TopicId(Id128([topic as u8; 16]))
}

/// `subscriptions` has each member's topics, as indexes into `sizes`.
fn assign(
    assignor: Assignor,
    sizes: &[usize],
    subscriptions: &[Vec<usize>],
    previous: &[Partitions],
) -> Vec<Partitions> {
    let (mut problem, mut classes, nothing) = (Problem::default(), BTreeMap::new(), Partitions::new());
    for (index, topics) in subscriptions.iter().enumerate() {
        let sized = topics.iter().map(|&topic| (topic_id(topic), sizes[topic]));
        let class = *classes.entry(topics).or_insert_with(|| problem.add_class(sized));
        problem.members.push(Subscriber { class, previous: previous.get(index).unwrap_or(&nothing) });
    }
    assignor.assign(&problem)
}

fn numbers(target: &Partitions, topic: usize) -> Vec<i32> {
    target.iter().filter(|each| each.topic == topic_id(topic)).map(|each| each.partition).collect()
}

fn moves(before: &[Partitions], after: &[Partitions]) -> usize {
    before.iter().zip(after).map(|(before, after)| before.difference(after).count()).sum()
}

#[test]
fn range_gives_runs_and_splits_equal_topics_alike() {
    let targets = assign(Assignor::Range, &[7, 7, 2], &vec![vec![0, 1, 2]; 3], &[]);
    let of = |topic| targets.iter().map(|target| numbers(target, topic)).collect::<Vec<_>>();
    assert_eq!(of(0), [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
    assert_eq!(of(1), of(0));
    assert_eq!(of(2), [vec![0], vec![1], vec![]]);
}

#[test]
fn uniform_moves_only_what_a_newcomer_gets_or_a_leaver_had() {
    let (sizes, everyone) = ([50, 31, 19], |count| vec![vec![0, 1, 2]; count]);
    let mut targets = Vec::new();
    for count in (1..=120).chain((1..120).rev()) {
        let next = assign(Assignor::Uniform, &sizes, &everyone(count), &targets);
        let has_grown = count > targets.len() && count > 1;
        assert_eq!(moves(&targets, &next), if has_grown { 100 / count } else { 0 }, "{count} members");
        assert!(next.iter().all(|target| target.len().abs_diff(100 / count) <= 1), "{count} members");
        targets = next;
    }
}

#[test]
fn every_partition_goes_to_one_subscriber_whatever_came_before() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut previous = Vec::new();
        for _ in 0..4 {
            let sizes: Vec<usize> = (0..6).map(|_| rng.usize(1..20)).collect();
            let subscriptions: Vec<Vec<usize>> =
                (0..rng.usize(1..12)).map(|_| (0..6).filter(|_| rng.u8(..3) == 0).collect()).collect();
            let assignor = if rng.u8(..3) == 0 { Assignor::Range } else { Assignor::Uniform };
            let targets = assign(assignor, &sizes, &subscriptions, &previous);
            for (topic, &size) in sizes.iter().enumerate() {
                check_topic(assignor, topic, size, &subscriptions, &targets);
            }
            assert_eq!(
                assign(assignor, &sizes, &subscriptions, &targets),
                targets,
                "nothing moves for no cause"
            );
            previous = targets;
        }
    }
}

fn check_topic(
    assignor: Assignor,
    topic: usize,
    size: usize,
    subscriptions: &[Vec<usize>],
    targets: &[Partitions],
) {
    let subscribers = targets.iter().zip(subscriptions).filter(|(_, topics)| topics.contains(&topic));
    let subscribers: Vec<_> = subscribers.map(|(target, _)| target).collect();
    let given: usize = targets.iter().map(|target| numbers(target, topic).len()).sum();
    assert_eq!(given, if subscribers.is_empty() { 0 } else { size });
    let load = |target: &Partitions| match assignor {
        Assignor::Uniform => target.len(),
        Assignor::Range => numbers(target, topic).len(),
    };
    let Some(least) = subscribers.iter().map(|target| load(target)).min() else { return };
    for partition in 0..size as i32 {
        let partition = TopicPartition { topic: topic_id(topic), partition };
        let owner =
            subscribers.iter().find(|target| target.contains(&partition)).expect("a subscriber owns it");
        assert!(load(owner) <= least + 1, "{partition:?} could move to a member with less");
    }
}
