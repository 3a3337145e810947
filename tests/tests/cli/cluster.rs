use millrace_tests::cluster::Port;
use millrace_tests::{Client, Signal, wait_for, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use crate::terminal::{Running, millrace, parse_lines};

struct Local {
    home: TempDir,
    controller: Port,
}

impl Local {
    fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), controller: Port::reserve() }
    }

    fn start(&self, flags: &str) -> Running {
        let port = self.controller.address.port();
        let mut command = millrace(&format!("cluster --json --port 0 --controller-port {port} {flags}"));
        command.arg("--dir").arg(self.home.path().join("my cluster, too"));
        Running::start(command)
    }
}

/// The node's last line, once that shows this state.
fn await_state(cluster: &Running, id: i32, state: &str) -> Value {
    wait_for(&format!("node {id} to be {state}"), || {
        let last = parse_lines(&cluster.lines().join("\n")).into_iter().rfind(|line| line["id"] == id);
        last.filter(|line| line["state"] == state)
    })
}

fn client(node: &Value) -> Client {
    Client::connect(node["address"].as_str().unwrap())
}

#[test]
fn each_node_can_be_stopped_and_started_and_the_data_stays() {
    let local = Local::new();
    let mut cluster = local.start("--brokers 2 --override num.shards=1");
    let (first, second) = (await_state(&cluster, 0, "running"), await_state(&cluster, 1, "running"));
    assert_ne!(first["pid"], second["pid"]);
    client(&first).create_topic("kept", 1, &[]);
    local.start("").wait().fails(1, "another cluster is running");

    for command in ["stop", "kill"] {
        cluster.type_in(format!("\r\n  {command} 1 \r\n"));
        await_state(&cluster, 1, "stopped");
        wait_until("one broker", || client(&first).live_brokers() == [0]);
        cluster.type_in("start broker-1\n");
        await_state(&cluster, 1, "running");
        wait_until("two brokers", || client(&first).live_brokers() == [0, 1]);
    }
    cluster.type_in("stop 7\nstart 0\nhalt\nquit\n");
    let ended = cluster.wait();
    for complaint in ["there is no node \"7\"", "broker 0 is running already", "\"halt\" is no command"] {
        ended.fails(0, complaint);
    }
    assert_eq!(parse_lines(&ended.text()).last().unwrap()["role"], "controller");

    let again = local.start("--brokers 1");
    assert_eq!(client(&await_state(&again, 0, "running")).metadata(&["kept"]).topics[0].error_code, 0);
    again.end_with(Signal::INT).ok();
}

#[test]
fn the_nodes_end_with_the_command_even_if_it_is_killed() {
    let local = Local::new();
    let cluster = local.start("--brokers 1");
    let nodes = [await_state(&cluster, 1000, "running"), await_state(&cluster, 0, "running")];
    cluster.end_with(Signal::KILL);
    for node in nodes {
        let stat = || std::fs::read_to_string(format!("/proc/{}/stat", node["pid"]));
        wait_until("the node to end", || stat().map_or(true, |stat| stat.contains(") Z ")));
    }
}

#[test]
fn a_node_that_cannot_start_shows_why() {
    Local::new().start("--brokers 1 --override num.partitions=many").wait().fails(1, "num.partitions");
}
