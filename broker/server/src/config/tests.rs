use super::*;

/// The settings of the `server.properties` that Kafka 4 ships.
const STOCK: &str = include_str!("../../../../tests/fixtures/kafka-4-server.properties");

/// Errors come back as text, with the file's folder cut off.
fn load_text(text: &str, overrides: &[&str]) -> Result<Loaded, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server.properties");
    std::fs::write(&path, text).unwrap();
    let overrides: Vec<_> = overrides.iter().map(|argument| argument.to_string()).collect();
    load(Some(&path), &overrides)
        .map_err(|e| e.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn config(text: &str) -> BrokerConfig {
    load_text(text, &[]).unwrap().config
}

fn listener(name: &str, host: &str, port: u16, advertised: Option<(&str, u16)>) -> Listener {
    let advertised = advertised.map(|(host, port)| (host.into(), port));
    Listener { name: name.into(), host: host.into(), port, advertised, protocol: Default::default() }
}

#[test]
fn nothing_configured_means_loopback_and_a_local_folder() {
    let Loaded { config, notices, warnings, .. } = load(None, &[]).unwrap();
    assert_eq!(config.listeners, [listener("PLAINTEXT", "127.0.0.1", 9092, None)]);
    assert_eq!(config.log_dirs, [Path::new("./millrace-data")]);
    assert_eq!(config.metadata_log_dir, config.log_dirs[0]);
    assert_eq!((config.node_id, config.socket_send_buffer_bytes), (None, None));
    assert_eq!((notices, warnings), (vec![], vec![]));
}

#[test]
fn kafkas_stock_file_loads_with_one_notice() {
    let Loaded { config, notices, warnings, .. } = load_text(STOCK, &[]).unwrap();
    assert_eq!(config.listeners, [listener("PLAINTEXT", "", 9092, Some(("localhost", 9092)))]);
    assert_eq!(config.node_id, Some(1));
    assert_eq!(warnings, [""; 0]);
    let [notice] = &notices[..] else { panic!("{notices:?}") };
    assert!(notice.contains("num.io.threads, num.network.threads"), "{notice}");
}

#[test]
fn untidy_files_load_like_tidy_ones() {
    let untidy = format!("\u{feff}{}", STOCK.replace('=', " = ").replace('\n', " \t\r\n\r\n  "));
    assert_eq!(config(&untidy), config(STOCK));
}

#[test]
fn overrides_beat_the_file_and_can_unset() {
    let overrides = ["num.partitions=4", "num.partitions = 5", "broker.rack="];
    let config = load_text("num.partitions=3\nbroker.rack=a", &overrides).unwrap().config;
    assert_eq!((config.num_partitions, config.rack), (5, None));
    assert_eq!(
        load_text("", &["num.shards"]).unwrap_err(),
        "--override \"num.shards\" is not of the form KEY=VALUE"
    );
    assert!(load_text("", &["num.shards=0"]).unwrap_err().starts_with("--override: num.shards=\"0\": "));
}

#[test]
fn older_names_work_and_newer_ones_win() {
    assert_eq!(config("broker.id=0").node_id, Some(0));
    assert_eq!(config("broker.id=-1\nnode.id=3").node_id, Some(3));
    assert_eq!(config("log.dir=a").log_dirs, [Path::new("a")]);
    let loaded = load_text("log.dirs=b, c d,\nlog.dir=a", &[]).unwrap();
    assert_eq!(loaded.config.log_dirs, [Path::new("b"), Path::new("c d")]);
    assert_eq!(loaded.notices, ["ignoring log.dir (log.dirs takes precedence)"]);
}

#[test]
fn listeners_take_names_and_ipv6() {
    let text = "listeners=in://[::1]:1, OUT://0.0.0.0:1\nadvertised.listeners=out://example.org:2\n\
                listener.security.protocol.map=IN:PLAINTEXT, out:plaintext";
    assert_eq!(
        config(text).listeners,
        [listener("IN", "::1", 1, None), listener("OUT", "0.0.0.0", 1, Some(("example.org", 2)))]
    );
}

#[test]
fn the_advertised_address_is_one_that_clients_can_use() {
    assert_eq!(listener("A", "::1", 0, None).advertised_address(7), ("::1".into(), 7));
    assert_eq!(listener("A", "", 0, Some(("a", 0))).advertised_address(7), ("a".into(), 7));
    assert_eq!(listener("A", "", 7, Some(("a", 8))).advertised_address(7), ("a".into(), 8));
    for wildcard in ["", "0.0.0.0", "::"] {
        let (host, _) = listener("A", wildcard, 7, None).advertised_address(7);
        assert!(!host.is_empty() && host != wildcard, "{host}");
    }
}

#[test]
fn only_other_controllers_are_looked_for() {
    let seeds = |text: &str| Vec::from_iter(config(text).quorum.seeds.iter().map(Address::to_string));
    let node = "node.id=2\nlisteners=PLAINTEXT://:9092,C://127.0.0.2:9093\ncontroller.listener.names=C\ncontroller.quorum.";
    for (quorum, expected) in [
        ("voters=2@kafka:9093", &[][..]),
        ("bootstrap.servers=127.0.0.2:9093", &[]),
        ("bootstrap.servers=127.0.0.1:9093", &["127.0.0.1:9093"]),
        ("bootstrap.servers=localhost:9193", &["localhost:9193"]),
        ("voters=1@[::1]:1, 2@b:2", &["[::1]:1", "b:2"]),
    ] {
        assert_eq!(seeds(&format!("{node}{quorum}")), expected, "{quorum}");
    }
    assert_eq!(seeds(STOCK), [""; 0]);
    assert_eq!(seeds("zookeeper.connect=a, b:1/kafka"), ["a:2181", "b:1"]);
    assert_eq!(config("zookeeper.connect=a").quorum.roles, Roles { broker: true, controller: false });
}

#[test]
fn a_controller_reads_a_zookeeper_file() {
    let load = |pairs: &str| {
        let overrides: Vec<_> = pairs.split_whitespace().map(String::from).collect();
        load_controller(None, &overrides).map_err(|error| error.to_string())
    };
    let config = load("").unwrap().config;
    assert_eq!(config.quorum.listener, Some(listener("CONTROLLER", "127.0.0.1", 2181, None)));
    let stock =
        load("dataDir=/tmp/zookeeper clientPort=2182 maxClientCnxns=0 admin.enableServer=false").unwrap();
    assert_eq!(stock.config.quorum.listener, Some(listener("CONTROLLER", "", 2182, None)));
    assert_eq!(stock.config.metadata_log_dir, Path::new("/tmp/zookeeper"));
    assert_eq!(stock.notices, ["ignoring admin.enableServer, maxClientCnxns (they tune ZooKeeper)"]);
    assert_eq!(stock.warnings, [""; 0]);
    for (pair, cure) in [
        ("clientPort=high", "clientPort: write a port number"),
        ("dataDir=~/zk", "dataDir: log.dirs=\"~/zk\": only a shell"),
        ("server.1=a:2888:3888", "controller.quorum.voters instead"),
        ("secureClientPort=2281", "no encryption"),
        ("process.roles=broker", "use `millrace server`"),
        ("zookeeper.connect=a", "use `millrace server`"),
    ] {
        let message = load(pair).unwrap_err();
        assert!(message.contains(cure), "{message}");
    }
}

#[test]
fn shard_cpus_take_ranges() {
    assert_eq!(config("shard.cpus=6, 0-2").shard_cpus, Some(vec![6, 0, 1, 2]));
}

#[test]
fn never_is_a_time_that_fits_a_clock() {
    for never in ["-1", "9223372036854775807"] {
        let idle_ms = config(&format!("connections.max.idle.ms={never}")).connections_max_idle_ms;
        assert!((1 << 40..1 << 43).contains(&idle_ms), "{idle_ms}");
    }
}

#[test]
fn errors_name_the_line_the_key_and_the_cure() {
    for (line, cure) in [
        ("num.partitions=many", "write a whole number"),
        ("num.partitions=0", "at least 1"),
        ("log.segment.bytes=1GB", "without units"),
        ("log.retention.hours=0", "-1 for no limit"),
        ("delete.topic.enable=yes", "true or false"),
        ("log.dirs=/data # fast disk", "a line of its own"),
        ("log.dirs=\"/data\"", "remove them"),
        ("log.dirs=~/data", "full path"),
        ("log.dirs=a,a/", "each folder once"),
        ("log.dir=", "at least one"),
        ("broker.id=2", "contradicts node.id=1"),
        ("shard.cpus=3-1", "like 0,2,4-7"),
        ("shard.cpus=0-2,1", "each core once"),
        ("listeners=localhost:9092", "like PLAINTEXT://localhost:9092"),
        ("listeners=PLAINTEXT://:99999", "NAME://HOST:PORT"),
        ("listeners=", "add one"),
        ("listeners=SSL://:9092,C://:9093\ncontroller.listener.names=C", "C has no protocol"),
        ("security.inter.broker.protocol=SSL", "name one of PLAINTEXT"),
        ("listeners=INSIDE://:9092", "add INSIDE:PLAINTEXT"),
        ("listeners=PLAINTEXT://:1,PLAINTEXT://:2", "its own name"),
        ("listeners=PLAINTEXT://:1,OTHER://:1", "share port 1"),
        ("listener.security.protocol.map=PLAINTEXT", "NAME:PROTOCOL"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "this machine's name"),
        ("advertised.listeners=OTHER://a:1", "not in listeners"),
        ("zookeeper.connect=localhost:port", "like localhost:2181"),
        ("zookeeper.connect=zk://localhost:2181", "like localhost:2181"),
        ("process.roles=broker", "set controller.quorum.voters"),
        ("process.roles=", "broker, controller or both"),
        ("controller.quorum.voters=1@a:1,2@b:1", "add CONTROLLER://HOST:PORT"),
        ("controller.quorum.voters=1@a:1,1@b:1", "id 1 appears twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "a:1 appears twice"),
        ("controller.quorum.voters=a:1", "like 1@localhost:9093"),
        ("controller.quorum.bootstrap.servers=localhost", "like localhost:9093"),
        ("inter.broker.listener.name=OTHER", "name one of PLAINTEXT"),
        ("replica.fetch.wait.max.ms=40000", "exceeds replica.lag.time.max.ms"),
        ("authorizer.class.name=StandardAuthorizer", "use org.apache.kafka.metadata.authorizer"),
        ("listener.name.a.ssl.client.oath=required", "remove this setting"),
        ("listener.name.a.ssl.client.auth=always", "required, requested, none"),
        ("remote.log.storage.system.enable=true", "set it to false"),
        ("queued.max.request.bytes=1000", "below socket.request.max.bytes"),
        ("group.consumer.session.timeout.ms=6000", "below group.consumer.min.session.timeout.ms=45000"),
        ("group.consumer.assignors=com.example.Mine", "uniform, range"),
    ] {
        let message = load_text(&format!("node.id=1\n\n{line}"), &[]).unwrap_err();
        let place = format!("server.properties:3: {}", line.split('=').next().unwrap());
        assert!(message.starts_with(&place) && message.contains(cure), "{line}: {message}");
    }
}

#[test]
fn all_bad_values_are_reported_at_once_and_secrets_never() {
    let message = load_text("delegation.token.secret.key=hunter2\nnum.partitions=x", &[]).unwrap_err();
    assert_eq!(message.lines().count(), 2, "{message}");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn likely_mistakes_get_a_warning() {
    for (text, hint) in [
        ("num.partition=3", "did you mean num.partitions?"),
        ("KAFKA_LOG_DIRS=a", "did you mean log.dirs?"),
        ("colour=red", "colour: unknown setting, ignored"),
        ("retention.ms=1", "its default is set by log.retention.ms"),
        ("port=9093", "use listeners"),
        ("zookeeper.connect=a:1/kafka", "form one cluster"),
        ("num.partitions=2\nnum.partitions=3", "line 2 sets it again, and wins"),
        ("advertised.listeners=PLAINTEXT://example.org:9092", "set listeners=PLAINTEXT://:9092"),
    ] {
        let warnings = load_text(text, &[]).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.ends_with(hint)), "{text}: {warnings:?}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let message = load(Some(&folder.path().join("absent")), &[]).unwrap_err().to_string();
    assert!(message.contains("absent") && message.contains("No such file"), "{message}");
    assert!(load_text(&"#".repeat(2 << 20), &[]).unwrap_err().contains("too large"));
}
