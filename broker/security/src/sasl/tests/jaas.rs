use super::login;
use crate::sasl::jaas::Jaas;
use crate::sasl::scram::Hash;
use crate::sasl::{Login, Mechanism};

const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

fn password(options: &str) -> Result<String, String> {
    Ok(Jaas::parse(&format!("{MODULE} {options}"))?.login(Mechanism::Plain)?.password)
}

#[test]
fn options_are_read_as_users_write_them() {
    for (options, expected) in [
        (r#"required username="a" password="s3cret";"#, "s3cret"),
        ("REQUIRED\r\n\tusername = 'a'\r\n\tpassword = 's3\"cret' ;\r\n", "s3\"cret"),
        ("required username=a password=123-x/y;", "123-x/y"),
        (r#"required username="a"password="; // = #" serviceName="kafka";"#, "; // = #"),
        (r#"required username="a" password="\"\\\t\101\7x\q";"#, "\"\\\tA\x07xq"),
        ("required /* who */ username=\"a\" // and\n password=\"pä\"; // done", "pä"),
    ] {
        assert_eq!(password(options).as_deref(), Ok(expected), "{options}");
    }
}

#[test]
fn users_come_from_the_options_that_name_them() {
    let text = format!(r#"{MODULE} required username="a" password="x" user_bob="b" "user_c d"="e";"#);
    let passwords = Jaas::parse(&text).unwrap().passwords().unwrap();
    assert!(passwords.accepts("bob", "b") && passwords.accepts("c d", "e"));
    assert!(!passwords.accepts("a", "x") && !passwords.accepts("bob", "e") && !passwords.accepts("Bob", "b"));
    let empty = Jaas::parse(&format!(r#"{MODULE} required user_bob="";"#)).unwrap();
    assert!(empty.passwords().unwrap_err().contains("empty name or password"));
}

#[test]
fn errors_name_the_cause_and_quote_nothing() {
    for (options, cause) in [
        (r#"required username="a" password="s3cret""#, "must end with `;`"),
        (r#"required username="a" password="s3cret;"#, "closing quote for the one at character 88"),
        (r#"required username="a password="s3cret";"#, "expected `=`"),
        (r#"required username="a" password=“s3cret”;"#, "straight quote"),
        (r#"required username="a" s3cret;"#, "expected `=`"),
        (r#"required password="s3cret";"#, "needs username"),
        (r#"password="s3cret";"#, "`required` must follow"),
        (r#"required password="x"; s3cret required;"#, "only one login module"),
        (r#"required password="s3cret" tokenauth=true;"#, "no delegation tokens"),
        ("required /* s3cret", "`*/`"),
    ] {
        let error = password(options).unwrap_err();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{options}: {error}");
    }
    for (text, cause) in [
        ("s3cret", "module is unknown"),
        ("com.sun.security.auth.module.Krb5LoginModule required;", "no Kerberos"),
        ("org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;", "no OAuth"),
        ("KafkaServer { s3cret };", "within its braces"),
    ] {
        let error = Jaas::parse(text).err().unwrap();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{text}: {error}");
    }
}

#[test]
fn no_beginning_of_a_good_text_is_taken() {
    let text = format!(r#"{MODULE} required /* ü */ username='ä' password="\1\"é";"#);
    assert!(Jaas::parse(&text).is_ok());
    assert!(text.char_indices().all(|(end, _)| Jaas::parse(&text[..end]).is_err()));
}

#[test]
fn a_login_comes_from_javas_or_librdkafkas_properties() {
    let read = |pairs: &[(&str, &str)]| {
        Login::from_properties(&|key| pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1.into()))
    };
    let jaas = ("sasl.jaas.config", r#"ScramLoginModule required username="a" password="b";"#);
    let (user, password) = (("sasl.username", "a"), ("sasl.password", "b"));
    let expected = Ok(login(Mechanism::Scram(Hash::Sha512), "a", "b"));
    assert_eq!(read(&[("sasl.mechanism", "scram-sha-512 "), jaas]), expected);
    assert_eq!(read(&[("sasl.mechanisms", "SCRAM-SHA-512"), user, password]), expected);
    assert!(read(&[jaas]).unwrap_err().contains("sasl.mechanism is not set"));
    assert!(read(&[("sasl.mechanism", "GSSAPI"), jaas]).unwrap_err().contains("no Kerberos"));
    assert!(read(&[("sasl.mechanism", "PLAIN"), user]).unwrap_err().contains("sasl.password"));
    assert!(read(&[("sasl.mechanism", "PLAIN"), jaas, user]).unwrap_err().contains("not both"));
}
