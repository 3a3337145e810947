use std::fs;

use millrace_tests::certificates::{Authority, parameters};
use millrace_tests::configs::{self, ALL_BROKERS, BROKER, DELETE, SET};
use millrace_tests::{ErrorCode, wait_until};

use super::{secured, try_served};

#[test]
fn changed_files_are_used_and_bad_ones_are_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let (own, trusted) = (old.server("broker"), old.pem_path().with_file_name("trusted.pem"));
    fs::write(&trusted, old.pem()).unwrap();
    let broker = secured(&old)
        .set_all(own.settings())
        .set("ssl.truststore.location", trusted.display())
        .set("ssl.client.auth", "required")
        .start();
    let (old_user, new_user) = (old.client("alice").settings(), new.client("alice").settings());
    let mut earlier = try_served(&broker, &old_user).unwrap();

    let mut expired = parameters("broker", &["127.0.0.1"]);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = fs::read_to_string(new.issue(&expired).path).unwrap();
    for (content, reason) in [(&own.key_pem, "there is no certificate"), (&expired, "has expired")] {
        fs::write(&own.path, content).unwrap();
        broker.wait_for_log(reason);
        try_served(&broker, &old_user).unwrap();
    }
    assert!(broker.log().contains("keeping the earlier stores"));

    fs::write(&trusted, new.pem()).unwrap();
    fs::rename(new.server("broker").path, &own.path).unwrap();
    wait_until("the new stores", || try_served(&broker, &new_user).is_ok());
    assert!(try_served(&broker, &[old_user, new.settings()].concat()).is_err());
    earlier.ping();
}

#[test]
fn a_listener_is_given_another_store_at_run_time() {
    const KEY: &str = "listener.name.ssl.ssl.keystore.location";
    const THIS: configs::Resource = (BROKER, "1");
    let (old, new) = (Authority::new(), Authority::new());
    let mut broker = secured(&old).start();
    let mut client = try_served(&broker, &old.settings()).unwrap();
    let path = new.server("broker").path.display().to_string();
    let long_key = format!("hunter2{}", "x".repeat(40_000));
    for (resource, key, value, code, reason) in [
        (THIS, KEY, "gone.pem", ErrorCode::InvalidConfig, "cannot read it"),
        (
            THIS,
            "listener.name.other.ssl.keystore.location",
            &path,
            ErrorCode::InvalidConfig,
            "no TLS listener",
        ),
        (THIS, "listener.name.ssl.ssl.client.auth", "none", ErrorCode::InvalidRequest, "Cannot update"),
        (THIS, "listener.name.ssl.ssl.key.password", &long_key, ErrorCode::InvalidConfig, "is longer than"),
        (ALL_BROKERS, KEY, &path, ErrorCode::InvalidRequest, "one broker at a time"),
    ] {
        let answer = client.call(&configs::edit(resource, &[(SET, key, value)]), 1).responses.remove(0);
        assert!(answer.error_code == code.code() && format!("{answer:?}").contains(reason), "{answer:?}");
        assert!(!format!("{answer:?}").contains("hunter2"));
    }

    client.edit_configs(THIS, &[(SET, KEY, &path)]);
    assert_eq!(client.config_value(THIS, KEY), path);
    wait_until("the new store", || try_served(&broker, &new.settings()).is_ok());

    broker.restart();
    try_served(&broker, &new.settings()).unwrap().edit_configs(THIS, &[(DELETE, KEY, "")]);
    wait_until("the file's store", || try_served(&broker, &old.settings()).is_ok());
}
