use super::{OneUser, login};
use crate::sasl::scram::{Challenge, Hash, Introduction, accepts, random_salt};
use crate::sasl::{Failure, LoginError, Mechanism};

// The exchange of RFC 7677, section 3.
const USERS: OneUser = OneUser("user", "pencil");
const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const CHALLENGE: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

// No RFC has SHA-512. These come from Python's hashlib, with the same inputs.
const LAST_512: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
    p=gMGXRcevScNtxZ6/8lQYpGtnsNAc3mGcmNomv+xnoOMw+3R2xNJdMNnzMlTN8PPC6wdp6dybEmDYXYTxwnYPJQ==";
const SIGNATURE_512: &str =
    "v=ZQnYEgWQMFmmsM8aQMF0nDDCy/AgCzkwk8CmMZYcMg0vSVlKDanekLtifDSeVGT4+5ZxXnJq199RVG2rR7N7Zw==";

fn introduce(hash: Hash) -> (Introduction, String) {
    Introduction::new(hash, &login(Mechanism::Scram(hash), "user", "pencil"), CLIENT_NONCE.into())
}

fn challenge(first: &str) -> Result<(Challenge, String), Failure> {
    Challenge::new(Hash::Sha256, first, &USERS, SERVER_NONCE)
}

#[test]
fn both_sides_match_the_vectors() {
    for (hash, last, signature) in [(Hash::Sha256, LAST, SIGNATURE), (Hash::Sha512, LAST_512, SIGNATURE_512)]
    {
        let (introduction, first) = introduce(hash);
        let (proof, sent) = introduction.prove(CHALLENGE).unwrap();
        assert_eq!((first.as_str(), sent.as_str()), (FIRST, last));
        assert_eq!(proof.check_server(signature), Ok(()));

        let (challenge, sent) = Challenge::new(hash, FIRST, &USERS, SERVER_NONCE).unwrap();
        let (principal, signed) = challenge.check(last, &USERS).unwrap();
        assert_eq!((sent.as_str(), principal.name(), signed.as_str()), (CHALLENGE, "user", signature));
    }
}

#[test]
fn a_proof_serves_one_login_of_a_user_who_still_exists() {
    let (later, _) = Challenge::new(Hash::Sha256, FIRST, &USERS, "another").unwrap();
    assert_eq!(
        later.check(LAST, &USERS),
        Err(Failure::Refused("SCRAM's final message has another login's nonce"))
    );
    assert_eq!(
        challenge(FIRST).unwrap().0.check(LAST, &OneUser("other", "pencil")),
        Err(Failure::Credentials)
    );
}

#[test]
fn the_repeated_nonce_of_older_librdkafka_is_taken() {
    // From Python's hashlib.
    let last = format!(
        "c=biws,r={CLIENT_NONCE}{CLIENT_NONCE}{SERVER_NONCE},p=1Y75+q7XaCGJj/r6vyQWwoNxSzV5ksS8xhp5Lqyriec="
    );
    assert_eq!(challenge(FIRST).unwrap().0.check(&last, &USERS).unwrap().0.name(), "user");
}

#[test]
fn an_unknown_user_gets_a_steady_salt_of_the_usual_shape() {
    let salt =
        |user: &str| challenge(&format!("n,,n={user},r=x")).unwrap().1.split(',').nth(1).unwrap().to_owned();
    assert_eq!(salt("nobody"), salt("nobody"));
    assert_ne!(salt("nobody"), salt("somebody"));
    assert_eq!(salt("nobody").len(), "s=".len() + random_salt().len().div_ceil(3) * 4);
    assert_ne!(random_salt(), random_salt());
}

#[test]
fn the_server_refuses_malformed_messages() {
    let long = format!("n,,n=user,r={}", "x".repeat(9000));
    for first in [
        "",
        "n,,",
        "n,,n=,r=x",
        "n,,n=user",
        "n,,n=user,r=",
        "n,,n=us=er,r=x",
        "n,,m=x,n=user,r=x",
        "n,a=admin,n=user,r=x",
        "p=tls-unique,,n=user,r=x",
        "n,,n=user,r=x,tokenauth=true",
        &long,
    ] {
        assert!(matches!(challenge(first), Err(Failure::Refused(_))), "{first}");
    }
    assert!(challenge("y,a=user,n=user,r=x,other=1").is_ok());
    let cut = (0..LAST.len()).step_by(7).map(|end| LAST[..end].to_owned());
    for last in cut.chain([LAST.replace("biws", "eSws")]) {
        assert!(
            matches!(challenge(FIRST).unwrap().0.check(&last, &USERS), Err(Failure::Refused(_))),
            "{last}"
        );
    }
}

#[test]
fn the_client_refuses_a_server_that_is_wrong() {
    let prove = |challenge: &str| introduce(Hash::Sha256).0.prove(challenge);
    for (from, to) in
        [("4096", "1"), ("4096", "2000000000"), ("rOpr", "x"), (SERVER_NONCE, ""), ("s=", "s=!")]
    {
        assert!(matches!(prove(&CHALLENGE.replace(from, to)), Err(LoginError::Malformed(_))), "{to}");
    }
    for signature in ["", "v=", &SIGNATURE.replace("6rri", "7rri")] {
        assert_eq!(prove(CHALLENGE).unwrap().0.check_server(signature), Err(LoginError::Impostor));
    }
}

#[test]
fn a_password_in_the_clear_is_checked_against_the_credential() {
    assert!(accepts(&USERS, Hash::Sha512, "user", "pencil"));
    assert!(
        !accepts(&USERS, Hash::Sha512, "user", "pen") && !accepts(&USERS, Hash::Sha512, "nobody", "pencil")
    );
}
