use millrace_tests::Broker;
use serde_json::json;

use crate::terminal::{Terminal, column, squeezed};

fn terminal() -> Terminal {
    Terminal::with(Broker::setup().lenient_authorizer())
}

#[test]
fn acls_are_added_by_role_listed_and_removed() {
    let terminal = terminal();
    terminal
        .ok("acls --add --allow-principal User:a --producer --topic sales- --resource-pattern-type prefixed");
    terminal.ok(
        "acls --add --allow-principal User:b --consumer --topic sales-eu --group g --allow-host 10.0.0.0/8",
    );
    terminal.ok("acls --add --deny-principal User:b --operation AlterConfigs --cluster");
    assert_eq!(
        terminal.ok("acls --list --group g"),
        "Current ACLs for resource `ResourcePattern(resourceType=GROUP, name=g, patternType=LITERAL)`:\n\
         \t(principal=User:b, host=10.0.0.0/8, operation=READ, permissionType=ALLOW)\n\n"
    );
    let operations = |flags: &str| column(&terminal.json(&format!("acls --list {flags}")), "operation");
    assert_eq!(operations("--principal User:a"), json!(["WRITE", "CREATE", "DESCRIBE"]));
    assert_eq!(operations("--topic sales-eu"), json!(["READ", "DESCRIBE"]));
    assert_eq!(
        operations("--topic sales-us --resource-pattern-type match"),
        operations("--principal User:a")
    );

    terminal.pipe("", "acls --remove --topic sales-eu").fails(1, "--force");
    terminal.pipe("y\r\n", "acls --remove --topic sales-eu --allow-principal User:b --allow-host 10.0.0.0/8 --operation read").ok();
    assert_eq!(operations("--topic sales-eu"), json!(["DESCRIBE"]));
    terminal.ok("acls --remove --force --topic sales-eu --resource-pattern-type match");
    assert_eq!(operations(""), json!(["READ", "ALTER_CONFIGS"]));
}

#[test]
fn a_mistaken_acl_is_refused_with_its_cause() {
    let terminal = terminal();
    for (flags, status, message) in [
        ("--add --topic t", 1, "--allow-principal"),
        ("--add --allow-principal User:a", 1, "name a resource"),
        ("--remove --force", 1, "name a resource"),
        ("--remove --force --topic t --operation Read", 1, "--operation needs"),
        ("--add --allow-principal a --topic t", 1, "User:NAME"),
        ("--add --allow-principal User:a --group g --operation Write", 1, "no operation on a GROUP"),
        ("--add --allow-principal User:a --topic t --operation Reed", 2, "READ"),
        ("--add --allow-principal User:a --topic t --resource-pattern-type any", 1, "literal or prefixed"),
        ("--add --allow-principal User:a --topic t --allow-host 10.0.0.0/33", 1, "CIDR"),
        ("--add --allow-principal User:a --topic t --consumer", 2, "--group"),
    ] {
        terminal.run(&format!("acls {flags}")).fails(status, message);
    }
    assert_eq!(terminal.ok("acls --list"), "");
    Terminal::new().run("acls --list").fails(1, "authorizer.class.name");
}

#[test]
fn users_are_added_listed_and_deleted() {
    let terminal = Terminal::new();
    terminal.pipe("secret\n", "users --add alice").ok();
    terminal.save("password", "\u{feff}secret \r\n\r\n");
    terminal.ok("users --add bob --password-file password --mechanism scram-sha-512 --iterations 8192");
    assert_eq!(
        squeezed(&terminal.ok("users --list")),
        [
            "USER MECHANISM ITERATIONS",
            "alice SCRAM-SHA-256 4096",
            "alice SCRAM-SHA-512 4096",
            "bob SCRAM-SHA-512 8192"
        ]
    );
    terminal.ok("users --delete bob");
    terminal.run("users --delete bob").fails(1, "no user");
    terminal.pipe("\n", "users --add carol").fails(1, "empty");
    terminal.pipe("a\nb\n", "users --add carol").fails(1, "several lines");
    terminal.pipe("a", "users --add carol --iterations 1").fails(1, "4096");
    assert_eq!(column(&terminal.json("users --list"), "user"), json!(["alice", "alice"]));
}

#[test]
fn configs_sets_quotas_and_credentials() {
    let terminal = Terminal::new();
    let alter = |flags: &str| terminal.ok(&format!("configs --alter {flags}"));
    let describe = |flags: &str| terminal.ok(&format!("configs --describe {flags}"));
    assert_eq!(
        alter("--user a --add-config producer_byte_rate=1024"),
        "Completed updating config for user a.\n"
    );
    assert!(
        !alter("--user a --add-config SCRAM-SHA-256=[iterations=8192,password=secret] --json")
            .contains("secret")
    );
    assert_eq!(
        describe("--entity-type users"),
        "Quota configs for user-principal 'a' are producer_byte_rate=1024.0\n\
         SCRAM credential configs for user-principal 'a' are SCRAM-SHA-256=iterations=8192\n"
    );
    alter(
        "--entity-type users --entity-default --entity-type clients --entity-name c --add-config request_percentage=0.5",
    );
    alter(
        "--entity-type users --entity-name a --entity-type clients --entity-default --add-config request_percentage=2",
    );
    assert_eq!(
        describe("--entity-type users --entity-type clients"),
        "Quota configs for the default user-principal, client-id 'c' are request_percentage=0.5\n\
         Quota configs for user-principal 'a', the default client-id are request_percentage=2.0\n"
    );
    alter("--user a --delete-config producer_byte_rate");
    alter("--user a --delete-config SCRAM-SHA-256");
    assert_eq!(describe("--user a"), "");
    for (flags, message) in [
        ("--ip 10.0.0.1 --add-config producer_byte_rate=1", "not a quota for an ip"),
        ("--ip somewhere --add-config connection_creation_rate=1", "not an IP address"),
        ("--client c --add-config producer_rate=1", "producer_byte_rate"),
        ("--client c --add-config producer_byte_rate=1M", "must be a number"),
        ("--client c --add-config SCRAM-SHA-256=[password=a]", "named user"),
        ("--user a --add-config SCRAM-SHA-256=secret", "password=SECRET"),
        ("--entity-type users --add-config producer_byte_rate=1", "--entity-default"),
    ] {
        terminal.run(&format!("configs --alter {flags}")).fails(1, message);
    }
}
