use super::*;

const SEEDS: u64 = 400;

/// Up to 7 brokers, of which the later ones may be empty, and partitions placed with no regard for racks.
fn cluster(seed: u64, racks: u8) -> (Vec<Node>, Vec<Placement<'static>>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let nodes: Vec<_> = (0..random.i32(1..=7))
        .map(|id| Node { id, rack: (racks > 0).then(|| random.u8(..racks).to_string()), is_up: true })
        .collect();
    let mut used: Vec<_> = (0..random.i32(1..=nodes.len() as i32)).collect();
    let mut placements = Vec::new();
    for topic in ["a", "b", "c"] {
        let copies = random.usize(1..=used.len().min(4));
        for partition in 0..random.i32(0..15) {
            random.shuffle(&mut used);
            placements.push(Placement { topic, partition, replicas: used[..copies].to_vec() });
        }
    }
    (nodes, placements)
}

fn load(layout: &[Vec<i32>], id: i32) -> usize {
    layout.iter().filter(|replicas| replicas.contains(&id)).count()
}

fn racks_spanned(nodes: &[Node], ids: impl IntoIterator<Item = i32>) -> usize {
    ids.into_iter().map(|id| &nodes[id as usize].rack).collect::<BTreeSet<_>>().len()
}

fn copies(before: &[Placement], after: &[Vec<i32>]) -> usize {
    before
        .iter()
        .zip(after)
        .map(|(old, new)| new.iter().filter(|id| !old.replicas.contains(id)).count())
        .sum()
}

fn replaced(replicas: &[i32], from: i32, to: i32) -> impl Iterator<Item = i32> {
    replicas.iter().map(move |&id| if id == from { to } else { id })
}

#[test]
fn without_racks_a_rebalance_is_even_and_copies_the_fewest_replicas() {
    for seed in 0..SEEDS {
        let (nodes, before) = cluster(seed, 0);
        let after = plan(&nodes, &before, Goal::Rebalance).unwrap();
        let loads = |layout: &[Vec<i32>]| {
            let mut loads: Vec<_> = nodes.iter().map(|node| load(layout, node.id)).collect();
            loads.sort_unstable();
            loads
        };
        let old = loads(&before.iter().map(|placement| placement.replicas.clone()).collect::<Vec<_>>());
        let total: usize = old.iter().sum();
        let even: Vec<_> = (0..nodes.len()).map(|rank| (total + rank) / nodes.len()).collect();
        assert_eq!(loads(&after), even, "seed {seed}");
        let excess: usize = old.iter().zip(&even).map(|(old, even)| old.saturating_sub(*even)).sum();
        assert_eq!(copies(&before, &after), excess, "seed {seed}");
    }
}

#[test]
fn a_rebalance_spans_the_racks_and_leaves_no_move_that_would_help() {
    for seed in 0..SEEDS {
        let (nodes, before) = cluster(seed, 1 + seed as u8 % 4);
        let after = plan(&nodes, &before, Goal::Rebalance).unwrap();
        let all_racks = racks_spanned(&nodes, 0..nodes.len() as i32);
        let leads = |id| after.iter().filter(|replicas| replicas[0] == id).count();
        for (old, new) in before.iter().zip(&after) {
            assert_eq!(BTreeSet::from_iter(new).len(), old.replicas.len(), "seed {seed}");
            let spanned = racks_spanned(&nodes, new.clone());
            assert_eq!(spanned, all_racks.min(new.len()), "seed {seed}");
            assert!(new.iter().all(|&id| leads(new[0]) <= leads(id) + 1), "seed {seed}");
            for (&from, to) in new.iter().flat_map(|from| nodes.iter().map(move |to| (from, to.id))) {
                let is_allowed =
                    !new.contains(&to) && racks_spanned(&nodes, replaced(new, from, to)) == spanned;
                assert!(!is_allowed || load(&after, from) <= load(&after, to) + 1, "seed {seed}");
            }
        }
        let settled = before.iter().zip(&after).map(|(old, new)| Placement { replicas: new.clone(), ..*old });
        assert_eq!(
            plan(&nodes, &settled.collect::<Vec<_>>(), Goal::Rebalance).unwrap(),
            after,
            "seed {seed}"
        );
    }
}

#[test]
fn a_drain_copies_only_that_brokers_replicas_to_live_brokers_in_the_best_racks() {
    for seed in 0..SEEDS {
        let (mut nodes, before) = cluster(seed, seed as u8 % 4);
        nodes.iter_mut().for_each(|node| node.is_up = node.id as u64 != seed % 11);
        let heirs = |old: &Placement| -> Vec<i32> {
            nodes
                .iter()
                .filter(|node| node.is_up && !old.replicas.contains(&node.id))
                .map(|node| node.id)
                .collect()
        };
        let is_possible = before.iter().all(|old| !old.replicas.contains(&0) || !heirs(old).is_empty());
        let outcome = plan(&nodes, &before, Goal::Drain(0));
        assert_eq!(outcome.is_ok(), is_possible, "seed {seed}");
        let after = outcome.unwrap_or_default();
        for (old, new) in before.iter().zip(&after) {
            if !old.replicas.contains(&0) {
                assert_eq!(*new, old.replicas, "seed {seed}");
                continue;
            }
            let heir = heirs(old).into_iter().find(|id| new.contains(id)).expect("a live broker takes it");
            assert_eq!(
                BTreeSet::from_iter(new.clone()),
                replaced(&old.replicas, 0, heir).collect(),
                "seed {seed}"
            );
            let spanned = |to| racks_spanned(&nodes, replaced(&old.replicas, 0, to));
            for other in heirs(old) {
                assert!(spanned(other) <= spanned(heir), "seed {seed}");
                let is_fair = load(&after, heir) <= load(&after, other) + 1;
                assert!(spanned(other) < spanned(heir) || is_fair, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_new_broker_gets_its_share_of_each_topic_and_of_the_leaders() {
    let nodes: Vec<_> = (0..4).map(|id| Node { id, rack: None, is_up: true }).collect();
    let place = |topic, partition| Placement {
        topic,
        partition,
        replicas: (0..3).map(|at| (partition + at) % 3).collect(),
    };
    let before: Vec<_> =
        ["a", "b"].into_iter().flat_map(|topic| (0..12).map(move |index| place(topic, index))).collect();
    let after = plan(&nodes, &before, Goal::Rebalance).unwrap();
    assert_eq!([load(&after[..12], 3), load(&after[12..], 3)], [9, 9]);
    assert!((0..4).all(|id| after.iter().filter(|replicas| replicas[0] == id).count() == 6));
}

#[test]
fn a_rebalance_waits_for_a_broker_that_is_down_unless_it_is_empty() {
    let nodes = [0, 1].map(|id| Node { id, rack: None, is_up: id == 0 });
    let on = |id| [0, 1].map(|partition| Placement { topic: "t", partition, replicas: vec![id] });
    assert_eq!(plan(&nodes, &on(0), Goal::Rebalance).unwrap(), [[0], [0]]);
    assert!(plan(&nodes, &on(1), Goal::Rebalance).unwrap_err().to_string().contains("--drain 1"));
}
