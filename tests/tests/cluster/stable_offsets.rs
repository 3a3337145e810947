//! Every replica knows a partition's transactions. The test is their coordinator.

use millrace_tests::cluster::Cluster;
use millrace_tests::markers::*;
use millrace_tests::wait_until;

#[test]
fn followers_serve_what_is_stable_and_the_next_leader_ends_what_is_open() {
    let mut cluster = Cluster::combined(3).set(VERIFICATION, false).started();
    let topic = cluster.create_topic("t", 1, 3, &[]);
    let leader = cluster.leader(&topic, 0);
    let mut client = cluster.client(leader);
    for (id, value) in [(1, "aborted"), (2, "committed"), (3, "open")] {
        client.append_transactional(&topic, (id, 0), 0, &[value]);
    }
    client.mark(&topic, (1, 0), ABORT);
    client.mark(&topic, (2, 0), COMMIT);
    for id in cluster.ids() {
        let mut client = cluster.client(id);
        wait_until("the high watermark", || client.fetch_committed(&topic, 0, 0).high_watermark == 5);
        let fetched = client.fetch_committed(&topic, 0, 0);
        assert_eq!(
            (fetched.last_stable_offset, committed_values(&fetched)),
            (2, vec!["committed".to_owned()])
        );
        let producers = client.describe_producers(&topic, 0).unwrap();
        assert!(producers.iter().map(|it| it.current_txn_start_offset).eq([-1, -1, 2]));
    }

    cluster.kill(leader);
    let mut client = cluster.client(cluster.leader(&topic, 0));
    client.mark(&topic, (3, 0), COMMIT);
    assert_eq!(committed_values(&client.fetch_committed(&topic, 0, 0)), ["committed", "open"]);
}
