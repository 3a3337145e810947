use std::net::IpAddr;

use fastrand::Rng;

use super::records::{AclV1, QuotaV1, ScramV1};
use super::*;
use crate::metadata::Image;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn random_name(rng: &mut Rng) -> String {
    (0..rng.usize(1..4)).map(|_| ['a', 'b', 'é', 'è'][rng.usize(..4)]).collect()
}

fn random_acl(rng: &mut Rng) -> Acl {
    use Operation::{All, Describe, Read, Write};
    let pattern = PatternType::VALUES[rng.usize(..2)];
    Acl {
        resource_type: ResourceType::VALUES[rng.usize(..2)],
        pattern,
        name: if pattern == PatternType::Literal && rng.u8(..8) == 0 { ANY.into() } else { random_name(rng) },
        principal: ["User:a", "User:b", "User:*"][rng.usize(..3)].into(),
        host: ["*", "10.0.0.1", "10.0.0.2"][rng.usize(..3)].into(),
        operation: [All, Read, Write, Describe][rng.usize(..4)],
        permission: if rng.u8(..4) == 0 { Permission::Deny } else { Permission::Allow },
    }
}

/// Kafka's rules, read off a plain list.
fn by_the_book(acls: &[Acl], operation: Operation, name: &str) -> Verdict {
    let covers = |acl: &&Acl| match acl.pattern {
        PatternType::Literal => acl.name == name || acl.name == "*",
        PatternType::Prefixed => name.starts_with(&acl.name),
    };
    let bearing: Vec<_> =
        acls.iter().filter(|acl| acl.resource_type == ResourceType::Topic).filter(covers).collect();
    let own = || bearing.iter().filter(|acl| acl.principal != "User:b" && acl.host != "10.0.0.2");
    let names = |acl: &Acl| [operation, Operation::All].contains(&acl.operation);
    if bearing.is_empty() {
        Verdict::NoAcls
    } else if own().any(|acl| acl.permission == Permission::Deny && names(acl)) {
        Verdict::Denied
    } else if own()
        .any(|acl| acl.permission == Permission::Allow && (names(acl) || operation == Operation::Describe))
    {
        Verdict::Allowed
    } else {
        Verdict::Denied
    }
}

#[test]
fn decisions_equal_those_from_a_plain_list() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (mut acls, mut list) = (Acls::default(), Vec::new());
        for _ in 0..rng.usize(..40) {
            if !list.is_empty() && rng.u8(..4) == 0 {
                acls.remove(&list.swap_remove(rng.usize(..list.len())));
                continue;
            }
            let acl = random_acl(rng);
            acls.insert(acl.clone());
            if !list.contains(&acl) {
                list.push(acl);
            }
        }
        list.sort();
        assert_eq!(Vec::from_iter(acls.iter().cloned()), list, "seed {seed}");
        assert_eq!(acls.len(), list.len(), "seed {seed}");
        let allows = |operation, name: &str| {
            acls.allows("User:a", ip("10.0.0.1"), operation, ResourceType::Topic, name)
        };
        for _ in 0..30 {
            let name = random_name(rng);
            for operation in [Operation::Write, Operation::Describe] {
                assert_eq!(
                    allows(operation, &name),
                    by_the_book(&list, operation, &name),
                    "seed {seed}: {name}"
                );
            }
        }
        // A pattern that allows anything allows its own name, or that name and one more letter.
        let mut names = list.iter().flat_map(|acl| [acl.name.clone(), format!("{}z", acl.name)]);
        let some = names.any(|name| allows(Operation::Write, &name) == Verdict::Allowed);
        assert_eq!(
            acls.allows_some("User:a", ip("10.0.0.1"), Operation::Write, ResourceType::Topic),
            some,
            "seed {seed}"
        );
    }
}

#[test]
fn hosts_are_addresses_or_blocks() {
    for (hosts, inside, outside) in [
        ("10.1.0.0/16", "10.1.255.3", "10.2.0.0"),
        ("0.0.0.0/0", "::ffff:1.2.3.4", "::1"),
        ("0:0:0:0:0:0:0:1", "::1", "::2"),
        ("2001:db8::/32", "2001:db8:1::1", "32.1.13.184"),
        ("::ffff:1.2.3.4", "1.2.3.4", "1.2.3.5"),
    ] {
        assert!(Hosts::parse(hosts).contains(ip(inside)), "{hosts}");
        assert!(!Hosts::parse(hosts).contains(ip(outside)), "{hosts}");
    }
    for hosts in ["10.0.0.0/33", "10.0.0.0/", "localhost", "::ffff:1.2.3.0/120"] {
        assert_eq!(Hosts::parse(hosts), Hosts::None, "{hosts}");
    }
}

#[test]
fn the_most_specific_quota_applies() {
    let named = |name: &str| Some(EntityName::Named(name.into()));
    let default = || Some(EntityName::Default);
    let entity = |user, client_id| QuotaEntity { user, client_id, ip: None };
    let (both, user, client) =
        (entity(named("u"), named("c")), entity(named("u"), None), entity(None, named("c")));
    let rising = [
        (entity(None, default()), &client),
        (client.clone(), &client),
        (entity(default(), None), &user),
        (entity(default(), default()), &both),
        (entity(default(), named("c")), &both),
        (user.clone(), &user),
        (entity(named("u"), default()), &both),
        (both.clone(), &both),
    ];
    let mut quotas = Quotas::default();
    for ((set_on, shared_by), value) in rising.into_iter().zip(1..) {
        quotas.set(set_on, QuotaKey::ProducerByteRate, Some(value.into()));
        assert_eq!(
            quotas.for_client("u", "c", QuotaKey::ProducerByteRate),
            Some((shared_by.clone(), value.into()))
        );
        assert_eq!(quotas.for_client("u", "c", QuotaKey::ConsumerByteRate), None);
    }
}

#[test]
fn a_snapshot_keeps_acls_credentials_and_quotas_and_prints_no_key() {
    let credential =
        ScramCredential { salt: vec![201], stored_key: vec![202], server_key: vec![203], iterations: 4096 };
    let entity = QuotaEntity { user: Some(EntityName::Default), ..QuotaEntity::default() };
    let mut image = Image::default();
    image.replay(AclV1::new(random_acl(&mut Rng::with_seed(1)), true).into()).unwrap();
    image.replay(ScramV1::new("u".into(), ScramMechanism::Sha512, Some(credential)).into()).unwrap();
    image.replay(QuotaV1::new(entity, QuotaKey::RequestPercentage, Some(0.5)).into()).unwrap();
    let (mut sealed, mut copy) = (Vec::new(), Image::default());
    image.seal_records(&mut sealed);
    copy.replay_sealed(&sealed).unwrap();
    assert_eq!((copy.acls.len(), copy.scram.len(), copy.quotas.len()), (1, 1, 1));
    assert_eq!(copy, image);
    let printed = format!("{image:?} {:?}", Vec::from_iter(image.access_records()));
    assert!(!["201", "202", "203"].iter().any(|byte| printed.contains(byte)), "{printed}");
}
