//! No secret shows in the log, in an error or in DescribeConfigs.

use kafka_protocol::messages::SaslAuthenticateRequest;
use millrace_security::sasl::Mechanism;
use millrace_state::settings::BROKER;
use millrace_tests::certificates::Authority;
use millrace_tests::configs::{self, ALL_BROKERS, APPEND, Resource, SET};
use millrace_tests::sasl::{password_of, plain_jaas};
use millrace_tests::{Broker, Client, Setup};

use super::handshake;

/// Every password in these tests has it.
const SECRET: &str = "s3cret";
const THIS_BROKER: Resource = (configs::BROKER, "1");
const JAAS: &str = "listener.name.sasl_ssl.plain.sasl.jaas.config";

struct Secrets {
    authority: Authority,
    key_pem: String,
    certificate_pem: String,
}

impl Secrets {
    fn new() -> Self {
        let authority = Authority::new();
        let identity = authority.server("node");
        Self { authority, key_pem: identity.key_pem, certificate_pem: identity.certificate_pem }
    }

    fn setup(&self) -> Setup {
        Broker::setup()
            .set("listeners", "SASL_SSL://127.0.0.1:0")
            .set("logging.level", "debug")
            .set("connection.failed.authentication.delay.ms", 0)
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
            .set(JAAS, plain_jaas(&["alice"]))
            .set("sasl.scram.first.user", "alice")
            .set("sasl.scram.first.password", password_of("alice"))
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.key", &self.key_pem)
            .set("ssl.keystore.certificate.chain", &self.certificate_pem)
            .set("ssl.key.password", "key-s3cret")
    }

    fn connect(&self, broker: &Broker) -> Client {
        Client::connect_tls(broker.address(), &self.authority.settings())
    }

    #[track_caller]
    fn assert_absent(&self, shown: &str) {
        let key_lines = self.key_pem.lines().filter(|line| !line.starts_with('-'));
        for secret in key_lines.chain([SECRET]) {
            assert!(!shown.contains(secret), "{secret} is in: {shown}");
        }
    }
}

fn password_keys() -> impl Iterator<Item = &'static str> {
    BROKER.iter().filter(|setting| setting.is_sensitive()).map(|setting| setting.name)
}

#[test]
fn logins_and_descriptions_show_none() {
    let secrets = Secrets::new();
    let stray_lines = format!("{}\nstray-s3cret\n\"s3cret\";", secrets.key_pem);
    let mut broker = secrets.setup().set("ssl.keystore.pasword", "misspelt-s3cret").file(stray_lines).start();
    let mut shown = String::new();
    for mechanism in Mechanism::ALL {
        for (user, password) in
            [("alice", "alice-s3cret"), ("alice", "wrong-s3cret"), ("swapped-s3cret", "alice")]
        {
            shown += &format!("{:?}", secrets.connect(&broker).log_in(mechanism, user, password).unwrap());
        }
        for token in ["alice:alice-s3cret", "s3cret\0alice\0s3cret", "n,a=s3cret,n=alice,r=s3cret"] {
            let mut client = secrets.connect(&broker);
            client.call(&handshake(mechanism.name()), 1);
            let answer = client.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), 2);
            assert_ne!(answer.error_code, 0);
            shown += &format!("{answer:?}");
        }
    }
    let mut unasked = secrets.connect(&broker);
    unasked.write_all(b"\0\0\0\x13\0alice\0alice-s3cret").unwrap();
    unasked.expect_closed();

    let mut admin = secrets.connect(&broker).logged_in_as("alice");
    for key in [JAAS, "ssl.keystore.key", "ssl.key.password", "sasl.scram.first.password"] {
        let described = admin.config(THIS_BROKER, key);
        assert!(described.is_sensitive && described.value.is_none(), "{described:?}");
    }
    shown += &format!("{:?}", admin.configs(THIS_BROKER));
    broker.stop();
    assert!(broker.log().contains("login failed") && broker.log().contains("ssl.keystore.pasword"));
    secrets.assert_absent(&(shown + &broker.log()));
}

#[test]
fn changes_at_run_time_show_none_and_say_what_is_stored() {
    let secrets = Secrets::new();
    let mut broker = secrets.setup().start();
    let mut admin = secrets.connect(&broker).logged_in_as("alice");
    let mut shown = String::new();
    let for_listener = password_keys().map(|key| format!("listener.name.sasl_ssl.{key}"));
    for key in password_keys().map(String::from).chain(for_listener).chain([JAAS.into()]) {
        for (resource, operation) in [(THIS_BROKER, SET), (THIS_BROKER, APPEND), (ALL_BROKERS, SET)] {
            shown +=
                &format!("{:?}", admin.call(&configs::edit(resource, &[(operation, &key, "new-s3cret")]), 1));
        }
    }
    let key = "listener.name.sasl_ssl.ssl.keystore.key";
    admin.edit_configs(THIS_BROKER, &[(SET, key, &secrets.key_pem)]);
    broker.wait_for_log(&format!("{key} is stored unencrypted"));
    shown += &format!("{:?} {:?}", admin.configs(THIS_BROKER), admin.configs(ALL_BROKERS));
    broker.stop();
    secrets.assert_absent(&(shown + &broker.log()));
}

#[test]
fn mistakes_in_the_settings_show_none() {
    let secrets = Secrets::new();
    let jaas = plain_jaas(&["alice"]);
    let mut setups: Vec<_> = [
        (JAAS, jaas.replace("username=\"alice\"", "username=\"alice")),
        (JAAS, jaas.replace("password=", "")),
        ("listener.name.sasl_ssl.plian.sasl.jaas.confg", jaas.clone()),
        ("sasl.jaas.config", jaas.clone()),
        ("ssl.keystore.key", secrets.key_pem.replace("-----END", "")),
        ("ssl.keystore.certificate.chain", secrets.key_pem.clone()),
        ("delegation.token.secret.key", SECRET.into()),
        ("sasl.oauthbearer.client.credentials.client.secret", SECRET.into()),
    ]
    .map(|(key, value)| secrets.setup().set(key, value))
    .into();
    // Values that lack the backslashes that join their lines.
    setups.push(secrets.setup().unset(JAAS).file(format!("{JAAS}={}", jaas.replace(' ', "\n"))));
    setups.push(
        secrets.setup().unset("ssl.keystore.key").file(format!("ssl.keystore.key={}", secrets.key_pem)),
    );
    setups.push(secrets.setup().file("ssl.key.password=s3cret\\u12"));
    for setup in setups {
        secrets.assert_absent(&setup.refusal().log);
    }

    let mut command = std::process::Command::new(millrace_tests::millrace_path());
    let output = command.args(["server", "--override", "ssl.key.password:s3cret"]).output().unwrap();
    let shown = String::from_utf8_lossy(&output.stderr);
    assert!(shown.contains("KEY=VALUE"), "{shown}");
    secrets.assert_absent(&shown);
}
