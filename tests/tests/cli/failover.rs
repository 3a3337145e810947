//! Commands that outlive a broker of their cluster. Their own timeouts outlast the tests.

use millrace_tests::cluster::Cluster;
use millrace_tests::groups::fetch_offset;
use millrace_tests::wait_until;

use crate::terminal::{Running, millrace};

const OFFSETS_TOPIC: &str = "__consumer_offsets";

fn start(line: &str, bootstrap: &str) -> Running {
    let mut command = millrace(line);
    command.args(["--command-property", "request.timeout.ms=3600000", "--bootstrap-server", bootstrap]);
    Running::start(command)
}

/// The member is told of one broker only, which is also its coordinator.
fn outlive_the_coordinator(outage: fn(&mut Cluster, i32)) {
    let mut cluster = Cluster::separate(1, 2).set("offsets.topic.num.partitions", 1).started();
    let topic = cluster.create_topic("t", 1, 2, &[]);
    cluster.any_client().await_coordinators();
    let offsets = || cluster.any_client().metadata(&[OFFSETS_TOPIC]).topics.remove(0).partitions.pop();
    wait_until("two replicas in sync", || {
        offsets().is_some_and(|it| it.isr_nodes.len() == 2)
            && cluster.partition(&topic, 0).isr_nodes.len() == 2
    });
    let coordinator = offsets().unwrap().leader_id.0;
    let survivor = 3 - coordinator;
    let (doomed_address, address) = (cluster.address(coordinator), cluster.address(survivor));

    let consume =
        "consume --topic t --group g --from-beginning --command-property auto.commit.interval.ms=50";
    let member = start(consume, &doomed_address);
    let send_and_await_commit = |cluster: &Cluster, line: &str, offset: i64| {
        let mut producer = start("produce --topic t", &address);
        producer.type_in(line);
        producer.wait().ok();
        member.wait_for_line(line);
        wait_until("the commit", || {
            cluster.running_brokers().into_iter().any(|id| {
                let fetched = cluster.client(id).call(&fetch_offset("g", "t", 0), 7);
                fetched.topics.first().is_some_and(|it| it.partitions[0].committed_offset == offset)
            })
        });
    };
    send_and_await_commit(&cluster, "before", 1);
    outage(&mut cluster, coordinator);
    cluster.await_brokers();
    send_and_await_commit(&cluster, "after", 2);

    // Only a member whose heartbeats reach the new coordinator takes part in the next rebalance.
    let _newcomer = start(consume, &format!("{doomed_address},{address}"));
    wait_until("a stable pair", || {
        let group = cluster.client(survivor).describe_group("g");
        group.group_state.as_str() == "Stable" && group.members.len() == 2
    });
    assert_eq!(member.lines(), ["before", "after"]);
}

#[test]
fn a_member_outlives_a_killed_coordinator() {
    outlive_the_coordinator(Cluster::kill);
}

#[test]
fn a_member_leaves_a_frozen_coordinator() {
    outlive_the_coordinator(Cluster::pause);
}
