//! The APIs of ACLs, SCRAM users and quotas.

use kafka_protocol::messages::DescribeClientQuotasRequest;
use millrace_tests::access::{
    allow_reading, alter_quota, delete_acls_of, delete_password, describe_acls, set_password,
};
use millrace_tests::{Broker, Client, ErrorCode};

pub fn acls(_: &Broker, client: &mut Client, version: i16) {
    let (create, delete) = (allow_reading("User:a", "t"), delete_acls_of("User:a"));
    let without_authorizer = [
        client.call(&create, version).results[0].error_code,
        client.call(&describe_acls(), version).error_code,
        client.call(&delete, version).filter_results[0].error_code,
    ];
    assert_eq!(without_authorizer, [ErrorCode::SecurityDisabled.code(); 3]);

    let broker = Broker::setup().lenient_authorizer().start();
    let mut client = broker.client();
    assert_eq!(client.call(&create, version).results[0].error_code, 0);
    assert_eq!(client.call(&describe_acls(), version).resources[0].acls[0].principal.as_str(), "User:a");
    assert_eq!(client.call(&delete, version).filter_results[0].matching_acls[0].resource_name.as_str(), "t");
    assert_eq!(client.all_access(), [""; 0]);
}

pub fn users(_: &Broker, client: &mut Client, version: i16) {
    assert_eq!(client.call(&set_password("a", "secret"), version).results[0].error_code, 0);
    assert_eq!(client.all_access(), ["a by 1"]);
    assert_eq!(client.call(&delete_password("a"), version).results[0].error_code, 0);
    assert_eq!(client.all_access(), [""; 0]);
}

pub fn quotas(_: &Broker, client: &mut Client, version: i16) {
    let rate = 1000.0 + f64::from(version);
    let request = alter_quota(("user", Some("a")), "producer_byte_rate", Some(rate));
    assert_eq!(client.call(&request, version).entries[0].error_code, 0);
    let entries = client.call(&DescribeClientQuotasRequest::default(), version).entries.unwrap();
    assert_eq!(entries[0].values[0].value, rate);
}
