//! The commands, loadgen and the client under them, on listeners with TLS and SASL.

use std::process::Command;
use std::thread;
use std::time::Duration;

use millrace_client::{ClientError, Cluster, Message, NetworkConfig, Producer, ProducerConfig, Settings};
use millrace_tests::certificates::Authority;
use millrace_tests::cluster::Port;
use millrace_tests::sasl::{password_of, plain_jaas};
use millrace_tests::{Broker, Setup, loadgen_path, wait_until};

use crate::terminal::{Ended, Running, Terminal, millrace};

const LISTENERS: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const SCRAM_USER: &str = "root";
/// A failure that is retried outlasts the test's patience.
const ENDLESS: &str = "request.timeout.ms=3600000\n";

/// `terminal` uses a plaintext listener. The SSL one needs a certificate.
struct Secured {
    terminal: Terminal,
    authority: Authority,
    ports: [Port; 3],
}

impl Secured {
    fn start(change: impl FnOnce(Setup) -> Setup) -> Self {
        let (authority, ports) = (Authority::new(), LISTENERS.map(|_| Port::reserve()));
        let listeners =
            LISTENERS.iter().zip(&ports).map(|(name, port)| format!(",{name}://{}", port.address));
        let setup = Broker::setup()
            .set("listeners", format!("PLAINTEXT://127.0.0.1:0{}", listeners.collect::<String>()))
            .set_all(authority.server("broker").settings())
            .set("listener.name.ssl.ssl.client.auth", "required")
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-512")
            .set("listener.name.sasl_plaintext.plain.sasl.jaas.config", plain_jaas(&["alice"]))
            .set("listener.name.sasl_ssl.plain.sasl.jaas.config", plain_jaas(&["alice"]))
            .set("sasl.scram.first.user", SCRAM_USER)
            .set("sasl.scram.first.password", password_of(SCRAM_USER))
            .set("transaction.state.log.num.partitions", 1);
        Self { terminal: Terminal::with(change(setup)), authority, ports }
    }

    fn address(&self, listener: &str) -> String {
        let at = LISTENERS.iter().position(|name| *name == listener);
        at.map_or(self.terminal.broker.address().to_owned(), |at| self.ports[at].address.to_string())
    }

    /// A client's file that works on the listener of that name.
    fn properties(&self, protocol: &str) -> String {
        let own = match protocol {
            "SSL" => {
                lines(self.authority.client("alice").settings())
                    + "ssl.keystore.type=PEM\nssl.truststore.type=PEM\n"
            }
            "SASL_PLAINTEXT" => login("PLAIN", "plain.Plain", "alice"),
            "SASL_SSL" => {
                lines(self.authority.settings()) + &login("SCRAM-SHA-512", "scram.Scram", SCRAM_USER)
            }
            _ => String::new(),
        };
        format!("bootstrap.servers={}\nsecurity.protocol={protocol}\n{ENDLESS}{own}", self.address(protocol))
    }

    /// `line` ends with the flag that names the file. It may start with `loadgen`.
    fn spawn(&self, line: &str, properties: &str) -> Running {
        self.terminal.save("client", properties);
        let mut command = millrace(line);
        if let Some(flags) = line.strip_prefix("loadgen") {
            command = Command::new(loadgen_path());
            command.args(flags.split_whitespace());
        }
        command.arg("client").current_dir(self.terminal.broker.home());
        Running::start(command)
    }

    fn run(&self, line: &str, properties: &str) -> Ended {
        let mut running = self.spawn(line, properties);
        running.type_in("line\n");
        let ended = running.wait();
        assert!(!(ended.text() + &ended.stderr).contains("s3cret"), "{}", ended.stderr);
        ended
    }

    fn settings(&self, properties: &str) -> Settings {
        self.terminal.save("client", properties);
        let mut settings = Settings::new();
        settings.load_file(&self.terminal.broker.home().join("client")).unwrap();
        settings
    }

    fn producer(&self, properties: &str) -> Producer<()> {
        Producer::new(ProducerConfig::from_settings(self.settings(properties)).unwrap().0).unwrap()
    }
}

fn lines(settings: Vec<(String, String)>) -> String {
    settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect()
}

fn login(mechanism: &str, module: &str, user: &str) -> String {
    format!(
        "sasl.mechanism={mechanism}\nsasl.jaas.config=org.apache.kafka.common.security.{module}LoginModule \
         required \\\n  username=\"{user}\" \\\n  password=\"{}\";\n",
        password_of(user)
    )
}

fn send_one(producer: &mut Producer<()>) -> Result<(), ClientError> {
    let topic = producer.topic("t")?;
    producer
        .send(&Message { topic, partition: None, timestamp: 0, key: None, value: None, headers: &[] }, ())?;
    producer.flush()?;
    let mut outcome = Ok(());
    producer.deliveries(|delivery| outcome = delivery.outcome.map(drop).map_err(Clone::clone));
    outcome
}

#[test]
fn every_command_works_on_every_kind_of_listener() {
    let secured = Secured::start(|setup| setup);
    for protocol in LISTENERS {
        let windows = format!("\u{feff}{}", secured.properties(protocol).replace('\n', "\r\n"));
        let ok = |line: &str| {
            let ended = secured.run(&line.replace("NAME", protocol), &windows);
            assert!(!ended.stderr.contains("ignoring"), "{}", ended.stderr);
            ended.ok()
        };
        ok("topics --create --topic NAME --command-config");
        ok("produce --topic NAME --producer.config");
        assert_eq!(
            ok("consume --topic NAME --group NAME --from-beginning --max-messages 1 --consumer.config"),
            "line\n"
        );
        assert!(ok("groups --describe --group NAME --command-config").contains(protocol));
        assert_eq!(ok("offsets --topic NAME --command-config"), format!("{protocol}:0:1\n"));
        assert!(ok("configs --describe --all --topic NAME --command-config").contains("retention.ms"));
        let address = secured.address(protocol);
        assert!(ok("brokers --list --command-config").contains(address.rsplit(':').next().unwrap()));
    }
}

#[test]
fn loadgen_moves_more_than_any_buffer_holds() {
    let secured = Secured::start(|setup| setup);
    let properties = secured.properties("SASL_SSL");
    let large = "loadgen --num-records 24 --record-size 700000 --partitions 3";
    for flags in ["--end-to-end", "--end-to-end --command-property acks=0", "--transaction-records 8"] {
        secured.run(&format!("{large} {flags} --producer.config"), &properties).ok();
    }
    secured.run("loadgen consume --num-records 72 --consumer.config", &properties).ok();
}

#[test]
fn a_refusal_ends_the_command_at_once_and_names_the_cure() {
    let secured = Secured::start(|setup| setup);
    let on = |listener, protocol| {
        format!("{}bootstrap.servers={}\n", secured.properties(protocol), secured.address(listener))
    };
    let scram = secured.properties("SASL_SSL");
    let stranger = Authority::new();
    let cases = [
        (scram.replace("-s3cret", "-s3cret2"), "refused the login"),
        (scram.replace("SHA-512", "SHA-256"), "does not offer SCRAM-SHA-256"),
        (scram.clone() + &lines(stranger.settings()), "not signed by an authority"),
        (on("SSL", "SASL_SSL"), "client certificate"),
        (on("SASL_SSL", "SSL"), "security.protocol=SASL_SSL"),
        (on("SASL_PLAINTEXT", "PLAINTEXT"), "security.protocol=SASL_PLAINTEXT"),
        (on("PLAINTEXT", "SASL_PLAINTEXT"), "takes no SASL login"),
        (on("SSL", "PLAINTEXT"), "security.protocol to SSL or SASL_SSL"),
        (on("PLAINTEXT", "SSL"), "security.protocol to PLAINTEXT"),
    ];
    for (properties, message) in cases {
        for line in ["topics --list", "produce --topic t", "consume --topic t", "loadgen --num-records 1"] {
            secured.run(&format!("{line} --command-config"), &properties).fails(1, message);
        }
        let error = send_one(&mut secured.producer(&properties)).unwrap_err();
        assert!(
            error.to_string().contains(message) && !matches!(error, ClientError::Timeout { .. }),
            "{error}"
        );
    }
}

#[test]
fn a_denial_ends_the_command_while_it_has_more_to_send() {
    let secured = Secured::start(|setup| {
        let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        setup.set("authorizer.class.name", authorizer).set("super.users", "User:ANONYMOUS")
    });
    let alice = secured.properties("SASL_PLAINTEXT") + "enable.idempotence=false\n";
    secured.terminal.create("t", 1);
    secured.terminal.ok("acls --add --allow-principal User:alice --operation Describe --topic t");
    for (line, code) in [
        ("consume --topic t --partition 0", "TOPIC_AUTHORIZATION_FAILED"),
        ("consume --topic t --group g", "GROUP_AUTHORIZATION_FAILED"),
        ("loadgen --topic t --num-records 1000000 --throughput 10", "TOPIC_AUTHORIZATION_FAILED"),
    ] {
        secured.run(&format!("{line} --command-config"), &alice).fails(1, code);
    }
    let mut typing = secured.spawn("produce --topic t --command-config", &alice);
    typing.type_in("line\n");
    wait_until("it ends with its input open", || typing.child.try_wait().unwrap().is_some());
    typing.wait().fails(1, "No ACL lets this user");
}

#[test]
fn a_connection_logs_in_again_after_its_session() {
    const SESSION: Duration = Duration::from_secs(3);
    let secured = Secured::start(|setup| setup.set("connections.max.reauth.ms", SESSION.as_millis()));
    secured.terminal.create("t", 1);
    let properties = secured.properties("SASL_SSL") + "retries=0\n";
    let network = NetworkConfig::take_from(&mut secured.settings(&properties)).unwrap();
    let (mut cluster, mut producer) = (Cluster::open(&network).unwrap(), secured.producer(&properties));
    for pause in [Duration::ZERO, SESSION] {
        thread::sleep(pause);
        cluster.brokers().unwrap();
        send_one(&mut producer).unwrap();
    }
}

#[test]
fn a_secret_that_a_mistake_has_cut_off_is_not_printed() {
    let secured = Secured::start(|setup| setup);
    let broken = secured.properties("SASL_SSL").replace(" \\\n", "\n");
    secured.run("topics --list --command-config", &broken).fails(1, "sasl.jaas.config");
    let stray = secured.properties("PLAINTEXT") + "ssl.keystore.key=-----BEGIN\nMIGs3cret+A==\ns3cret\n";
    let ended = secured.run("topics --list --command-config", &stray);
    assert!(ended.stderr.contains("not a property") && ended.stderr.contains("ssl.keystore.key"));
    let unquoted = "loadgen --num-records 1 --command-property sasl.password=my s3cret --command-config";
    secured.run(unquoted, &secured.properties("PLAINTEXT")).fails(1, "KEY=VALUE");
}
