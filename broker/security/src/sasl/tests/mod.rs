mod jaas;
mod scram;

use super::scram::{Credential, Hash, keys, salted_password};
use super::*;

const RFC_SALT: [u8; 16] =
    [0x5b, 0x6d, 0x99, 0x68, 0x9d, 0x12, 0x35, 0x8e, 0xec, 0xa0, 0x4b, 0x14, 0x12, 0x36, 0xfa, 0x81];

/// A name and a password.
struct OneUser(&'static str, &'static str);

impl Users for OneUser {
    fn accepts_plain(&self, user: &str, password: &str) -> bool {
        Passwords::from_iter([(self.0, self.1)]).accepts(user, password)
    }

    fn scram(&self, user: &str, hash: Hash) -> Option<Credential> {
        let keys = || keys(hash, &salted_password(hash, self.1, &RFC_SALT, 4096));
        (user == self.0).then(|| Credential { salt: RFC_SALT.into(), iterations: 4096, keys: keys() })
    }

    fn decoy_seed(&self) -> Vec<u8> {
        b"seed".into()
    }
}

fn login(mechanism: Mechanism, user: &str, password: &str) -> Login {
    Login { mechanism, user: user.into(), password: password.into() }
}

/// The principal's name, and how many messages the server took.
fn converse(login: &Login, users: &OneUser) -> (Result<String, Failure>, usize) {
    let (mut client, mut message) = Client::start(login);
    let mut server = Server::new(login.mechanism);
    let mut messages = 0;
    loop {
        messages += 1;
        match server.step(&message, users) {
            Ok(Step::Challenge(reply)) => message = client.step(&reply).unwrap().unwrap(),
            Ok(Step::Done { principal, reply }) => {
                assert_eq!(client.step(&reply), Ok(None));
                return (Ok(principal.name().into()), messages);
            }
            Err(failure) => return (Err(failure), messages),
        }
    }
}

#[test]
fn names_and_passwords_may_hold_any_character() {
    let users = OneUser("CN=Zoë,O=a=2C", "p=ä, \"s\"");
    for mechanism in Mechanism::ALL {
        assert_eq!(converse(&login(mechanism, users.0, users.1), &users).0.as_deref(), Ok(users.0));
    }
}

#[test]
fn an_unknown_user_fails_where_and_as_a_wrong_password_does() {
    let users = OneUser("user", "pencil");
    for mechanism in Mechanism::ALL {
        let wrong = converse(&login(mechanism, "user", "pen"), &users);
        assert_eq!(wrong.0, Err(Failure::Credentials));
        assert_eq!(converse(&login(mechanism, "nobody", "pencil"), &users), wrong);
    }
}

#[test]
fn plain_follows_rfc_4616() {
    let check = |message: &[u8]| match Server::new(Mechanism::Plain)
        .step(message, &OneUser("tim", "tanstaaftanstaaf"))?
    {
        Step::Done { principal, .. } => Ok(principal.to_string()),
        Step::Challenge(_) => panic!("PLAIN has no challenge"),
    };
    assert_eq!(
        Client::start(&login(Mechanism::Plain, "tim", "tanstaaftanstaaf")).1,
        b"\0tim\0tanstaaftanstaaf"
    );
    assert_eq!(check(b"\0tim\0tanstaaftanstaaf"), Ok("User:tim".into()));
    assert_eq!(check(b"tim\0tim\0tanstaaftanstaaf"), Ok("User:tim".into()));
    assert_eq!(check(b"\0tim\0"), Err(Failure::Credentials));
    for refused in
        [&b"Ursel\0tim\0tanstaaftanstaaf"[..], b"", b"\0\0x", b"\0tim\0tanstaaftanstaaf\0", b"\0\xff\0x"]
    {
        assert!(matches!(check(refused), Err(Failure::Refused(_))), "{refused:?}");
    }
}

#[test]
fn a_failure_is_final() {
    let (mut server, users) = (Server::new(Mechanism::Plain), OneUser("tim", "right"));
    assert!(server.step(b"\0tim\0wrong", &users).is_err());
    assert!(server.step(b"\0tim\0right", &users).is_err());
}

#[test]
fn debug_output_has_no_password() {
    let passwords = Passwords::from_iter([("tim", "s3cret")]);
    let shown = format!("{:?} {passwords:?}", login(Mechanism::Plain, "tim", "s3cret"));
    assert_eq!(shown, r#"Login { mechanism: Plain, user: "tim", .. } {"tim"}"#);
}
