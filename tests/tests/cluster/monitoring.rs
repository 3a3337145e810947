//! Metrics and health checks that only a cluster can show.

use millrace_tests::cluster::Cluster;
use millrace_tests::groups::Seat;
use millrace_tests::records::{batch, batch_of, timed};
use millrace_tests::{http, now_ms, wait_until};

use crate::replicas::*;

const HTTP: &str = "http.listener";
const ANY_PORT: &str = "127.0.0.1:0";

#[test]
fn isr_health_follows_a_follower_that_stops_and_returns() {
    let mut cluster = steady(2).set(HTTP, ANY_PORT).started();
    let controller = *cluster.ids().last().unwrap();
    let topic = place(&cluster, &[1, 2], &[("min.insync.replicas", "2")]);
    let records = batch(&["a", "b"]);
    cluster.client(1).append(&topic, 0, records.clone());
    let health = |under, shrinks, expands| {
        [
            ("millrace_under_replicated_partitions", under),
            ("millrace_under_min_isr_partitions", under),
            ("millrace_isr_shrinks_total", shrinks),
            ("millrace_isr_expands_total", expands),
            ("millrace_replication_out_bytes_total", records.len()),
            ("millrace_out_bytes_total", 0),
        ]
    };
    let leader = cluster.node(1).await_metrics(&health(0, 0, 0));
    assert!(leader.value(r#"millrace_requests_total{api="FetchFollower"}"#) > 0.0);
    assert_eq!(leader.value(r#"millrace_requests_total{api="Fetch"}"#), 0.0);
    cluster.node(2).await_metrics(&[
        ("millrace_replication_in_bytes_total", records.len()),
        ("millrace_in_bytes_total", 0),
    ]);

    cluster.stop(2);
    cluster.node(1).await_metrics(&health(1, 1, 0));
    cluster.start(&[2]);
    cluster.node(1).await_metrics(&health(0, 1, 1));
    [2, 1].into_iter().for_each(|id| cluster.stop(id));
    cluster.node(controller).await_metrics(&[
        ("millrace_cluster_offline_partitions", 1),
        (r#"millrace_cluster_brokers{state="fenced"}"#, 2),
    ]);
}

#[test]
fn a_coordinator_measures_lag_on_a_partition_that_it_does_not_hold() {
    let mut cluster =
        steady(2).set(HTTP, ANY_PORT).set("offsets.topic.num.partitions", 1).set("num.shards", 2);
    cluster.start(&[*cluster.ids().last().unwrap(), 1]);
    let mut coordinator = cluster.client(1);
    coordinator.await_coordinators();
    cluster.start(&[2]);
    cluster.await_brokers();
    let topic = place(&cluster, &[2], &[]);
    for hours in [9, 7, 5] {
        cluster.client(2).append(&topic, 0, batch_of([timed(now_ms() - hours * 3_600_000)]));
    }
    for (group, offset) in [("slow", 0), ("fast", 2), ("done", 3)] {
        wait_until("a commit", || coordinator.commit(&Seat::outside(group).commit("t", 0, offset)) == 0);
    }
    let series = |unit, group| format!(r#"millrace_group_lag_{unit}{{group="{group}",topic="t"}}"#);
    let check = |cluster: &Cluster| {
        let [slow, fast, done] = ["slow", "fast", "done"].map(|group| series("records", group));
        let expected = [(&*slow, 3), (&fast, 1), (&done, 0), ("millrace_group_unmeasured_offsets", 0)];
        let metrics = cluster.node(1).await_metrics(&expected);
        let hours = |group| (metrics.value(&series("seconds", group)) / 3600.0).floor();
        assert_eq!(["slow", "fast", "done"].map(hours), [9.0, 5.0, 0.0]);
    };
    check(&cluster);
    assert!(!cluster.node(2).metrics().0.contains("slow"));

    cluster.pause(2);
    let blind = cluster.node(1).await_metrics(&[("millrace_group_unmeasured_offsets", 3)]);
    assert_eq!(blind.find(&series("records", "slow")), None);
    cluster.resume(2);
    check(&cluster);
}

#[test]
fn nodes_are_alive_before_they_are_ready_and_brokers_stay_ready_without_a_quorum() {
    let mut cluster = Cluster::separate(2, 1).set(HTTP, ANY_PORT).set("broker.session.timeout.ms", 600_000);
    let [broker, first, second] = cluster.ids()[..] else { panic!("three nodes") };
    let get = |cluster: &Cluster, id, path| {
        let reply = http::get(&cluster.node(id).http_address(), path);
        (reply.status, reply.body)
    };
    cluster.node_mut(broker).launch();
    assert_eq!(get(&cluster, broker, "/healthz").0, 200);
    assert_eq!(get(&cluster, broker, "/readyz"), (503, "starting: joining the cluster\n".into()));
    cluster.node(broker).await_metrics(&[(r#"millrace_node_state{state="starting"}"#, 1)]);

    cluster.start(&[first, second]);
    cluster.node_mut(broker).await_start();
    let quorum = |active, reachable| {
        [
            (r#"millrace_node_state{state="serving"}"#, 1),
            ("millrace_quorum_has_active_controller", active),
            ("millrace_quorum_voters", 2),
            ("millrace_quorum_reachable_voters", reachable),
        ]
    };
    for id in cluster.ids() {
        cluster.node(id).await_metrics(&quorum(1, 2));
        wait_until("the node to be ready", || get(&cluster, id, "/readyz").0 == 200);
    }

    cluster.kill(second);
    cluster.node(broker).await_metrics(&quorum(0, 1));
    wait_until("the controller to notice", || {
        get(&cluster, first, "/readyz").1 == "no controller is active\n"
    });
    assert_eq!([get(&cluster, first, "/healthz").0, get(&cluster, broker, "/readyz").0], [200, 200]);
}
