use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, Issuer, KeyPair, NameConstraints, SigningKey, date_time_ymd,
};
use x509_cert::der::asn1::{AnyRef, BitStringRef};
use x509_cert::der::{Decode, Encode, Tag};

use super::*;

type Settings = Vec<(&'static str, String)>;

struct Holder {
    parameters: CertificateParams,
    key: KeyPair,
    der: Vec<u8>,
}

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut parameters =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string()))).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters
}

fn authority(name: &str) -> CertificateParams {
    let mut parameters = named(name, &[]);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters
}

fn expired(mut parameters: CertificateParams) -> CertificateParams {
    parameters.not_after = date_time_ymd(2001, 1, 1);
    parameters
}

impl Holder {
    fn self_signed(parameters: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { der: parameters.self_signed(&key).unwrap().der().to_vec(), parameters, key }
    }

    fn issue(&self, parameters: CertificateParams) -> Self {
        let (key, issuer) = (KeyPair::generate().unwrap(), Issuer::from_params(&self.parameters, &self.key));
        Self { der: parameters.signed_by(&key, &issuer).unwrap().der().to_vec(), parameters, key }
    }

    /// Without the version and the extensions.
    fn issue_version_1(&self, parameters: CertificateParams) -> Self {
        let holder = self.issue(parameters);
        let sequence =
            |parts: &[Vec<u8>]| AnyRef::new(Tag::Sequence, &parts.concat()).unwrap().to_der().unwrap();
        let parts = |der: &[u8]| -> Vec<_> {
            Vec::<AnyRef>::from_der(der).unwrap().iter().map(|it| it.to_der().unwrap()).collect()
        };
        let outer = parts(&holder.der);
        let signed = sequence(&parts(&outer[0])[1..7]);
        let signature = BitStringRef::from_bytes(&self.key.sign(&signed).unwrap()).unwrap().to_der().unwrap();
        Self { der: sequence(&[signed, outer[1].clone(), signature]), ..holder }
    }

    fn pem(&self) -> String {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(&self.der))
    }
}

fn stores(chain: &[&Holder], trusted: &Holder) -> Settings {
    vec![
        ("ssl.keystore.key", chain[0].key.serialize_pem()),
        ("ssl.keystore.certificate.chain", chain.iter().map(|it| it.pem()).collect()),
        ("ssl.truststore.certificates", trusted.pem()),
    ]
}

fn with(settings: &Settings, key: &'static str, value: &str) -> Settings {
    settings.iter().cloned().chain([(key, value.to_owned())]).collect()
}

fn lookup(settings: &Settings) -> impl Fn(&str) -> Option<String> {
    |key| settings.iter().rfind(|(name, _)| *name == key).map(|(_, value)| value.clone())
}

fn shake(server: &Settings, client: &Settings) -> Result<(), String> {
    let acceptor = Acceptor::new(&lookup(server)).map_err(|error| error.to_string())?;
    acceptor.rehearse(client_config(&lookup(client)).map_err(|error| error.to_string())?, "db.example.com")
}

#[track_caller]
fn assert_verdict(outcome: Result<(), String>, refusal: Option<&str>) {
    match (&outcome, refusal) {
        (Ok(()), None) => {}
        (Err(why), Some(expected)) if why.contains(expected) => {}
        _ => panic!("{outcome:?}, and expected the refusal {refusal:?}"),
    }
}

/// Shows the chain as a server's and as a client's, in both versions of TLS.
#[track_caller]
fn assert_judged(chain: &[&Holder], trusted: &Holder, refusal: Option<&str>) {
    let other = Holder::self_signed(named("other", &["db.example.com"]));
    for version in ["TLSv1.2", "TLSv1.3"] {
        let shower = with(&stores(chain, &other), "ssl.enabled.protocols", version);
        let judge = with(&stores(&[&other], trusted), "ssl.client.auth", "required");
        assert_verdict(shake(&shower, &judge), refusal);
        assert_verdict(shake(&judge, &shower), refusal);
    }
}

const HOST: &str = "db.example.com";
const UNKNOWN: Option<&str> = Some("not signed by an authority");

#[test]
fn a_chain_must_lead_to_the_trust_store() {
    let root = Holder::self_signed(authority("root"));
    let middle = root.issue(authority("middle"));
    let leaf = middle.issue(named("leaf", &[HOST]));
    assert_judged(&[&leaf, &middle], &root, None);
    assert_judged(&[&leaf], &middle, None);
    assert_judged(&[&leaf], &root, UNKNOWN);
    assert_judged(&[&leaf, &middle, &root], &Holder::self_signed(authority("root")), UNKNOWN);
    assert_judged(&[&root.issue(expired(named("leaf", &[HOST])))], &root, Some("has expired"));
    let mut for_mail = named("leaf", &[HOST]);
    for_mail.extended_key_usages = vec![ExtendedKeyUsagePurpose::EmailProtection];
    assert_judged(&[&root.issue(for_mail)], &root, Some("extendedKeyUsage"));
}

#[test]
fn a_listed_certificate_is_trusted_and_vouches_for_no_other() {
    for parameters in [named(HOST, &[]), authority(HOST)] {
        let own = Holder::self_signed(parameters.clone());
        assert_judged(&[&own], &own, None);
        assert_judged(&[&Holder::self_signed(parameters.clone())], &own, UNKNOWN);
        let old = Holder::self_signed(expired(parameters));
        assert_judged(&[&old], &old, Some("has expired"));
    }
    let alice = Holder::self_signed(named("alice", &[]));
    assert_judged(&[&alice.issue(named("admin", &[HOST]))], &alice, UNKNOWN);
    assert_judged(&[&alice.issue_version_1(named(HOST, &[]))], &alice, UNKNOWN);
}

#[test]
fn version_1_needs_its_direct_issuer_and_its_own_key() {
    let root = Holder::self_signed(authority("root"));
    let leaf = root.issue_version_1(named(HOST, &[]));
    assert_judged(&[&leaf], &root, None);
    assert_judged(&[&leaf], &Holder::self_signed(authority("root")), UNKNOWN);
    assert_judged(&[&root.issue_version_1(expired(named(HOST, &[])))], &root, Some("has expired"));
    let middle = root.issue(authority("middle"));
    assert_judged(&[&middle.issue_version_1(named(HOST, &[])), &middle], &root, Some("direct issuer"));
    assert_judged(&[&leaf.issue(named("admin", &[HOST])), &leaf], &root, Some(""));

    for version in ["TLSv1.2", "TLSv1.3"] {
        let honest = with(&stores(&[&leaf], &root), "ssl.enabled.protocols", version);
        let acceptor = Acceptor::new(&lookup(&with(&honest, "ssl.client.auth", "required"))).unwrap();
        let mut client = Arc::unwrap_or_clone(client_config(&lookup(&honest)).unwrap());
        let other_key = stores::identity(&lookup(&stores(&[&root], &root)), &options::provider()).unwrap();
        let borrowed = rustls::sign::CertifiedKey::new(vec![leaf.der.clone().into()], other_key.unwrap().key);
        client.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(borrowed));
        assert_verdict(acceptor.rehearse(Arc::new(client), HOST), UNKNOWN);
    }
}

#[test]
fn the_common_name_counts_only_without_other_names_and_constraints() {
    const WRONG: Option<&str> = Some("is not for db.example.com");
    let root = Holder::self_signed(authority("root"));
    let mut parameters = authority("narrow");
    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.org".into())];
    parameters.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let narrow = root.issue(parameters);
    for (issuer, name, hosts, refusal) in [
        (&root, "DB.example.com", &[][..], None),
        (&root, "*.example.com", &[], None),
        (&root, HOST, &["10.0.0.1"], None),
        (&root, "*.com", &[], WRONG),
        (&root, "other", &[], WRONG),
        (&root, HOST, &["other.example.com"], WRONG),
        (&narrow, HOST, &[], WRONG),
    ] {
        let settings = stores(&[&issuer.issue(named(name, hosts)), issuer], &root);
        assert_verdict(shake(&settings, &settings), refusal);
        assert_verdict(shake(&settings, &with(&settings, "ssl.endpoint.identification.algorithm", "")), None);
    }
    let stranger = stores(&[&root.issue(named(HOST, &[]))], &Holder::self_signed(authority("other")));
    assert_verdict(shake(&stranger, &with(&stranger, "ssl.endpoint.identification.algorithm", "")), UNKNOWN);
    assert_judged(&[&narrow.issue_version_1(named(HOST, &[]))], &narrow, UNKNOWN);
}

#[test]
fn versions_and_suites_are_chosen_by_javas_names() {
    let own = Holder::self_signed(named(HOST, &[]));
    let plain = stores(&[&own], &own);
    let newest = with(&plain, "ssl.enabled.protocols", "TLSv1.1, TLSv1.3");
    assert_verdict(shake(&newest, &plain), None);
    assert_verdict(shake(&newest, &with(&plain, "ssl.protocol", "TLSv1.2")), Some("shares no TLS version"));
    let suites = |names| with(&plain, "ssl.cipher.suites", names);
    let chacha = suites("TLS_RSA_WITH_AES_128_CBC_SHA,TLS_CHACHA20_POLY1305_SHA256");
    assert_verdict(shake(&chacha, &plain), None);
    assert_verdict(shake(&chacha, &suites("TLS_AES_128_GCM_SHA256")), Some("shares no TLS version"));
    assert_verdict(shake(&suites("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"), &plain), None);
    assert_verdict(shake(&suites("TLS_RSA_WITH_RC4_128_MD5"), &plain), Some("one of TLS_AES_256_GCM_SHA384"));
    assert_verdict(shake(&with(&plain, "ssl.enabled.protocols", "TLSv1"), &plain), Some("add TLSv1.2"));
}

#[test]
fn files_work_as_users_save_them_and_bad_ones_name_the_cause() {
    let root = Holder::self_signed(authority("root"));
    let leaf = root.issue(named(HOST, &[]));
    let (key, folder) = (leaf.key.serialize_pem(), tempfile::tempdir().unwrap());
    let path = folder.path().join("store");
    let whole = format!("Bag Attributes\n{}{}\n\n{key}", root.pem(), leaf.pem());
    let utf16 = format!("\u{feff}{whole}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, _); 13] = [
        (whole.clone().into(), None),
        (format!("\u{feff}{}", whole.replace('\n', " \r\n")).into(), None),
        (whole.replace('\n', " ").into(), None),
        (whole.replace('\n', "\\n").into(), None),
        (utf16, None),
        (Vec::new(), Some("it is empty")),
        (whole[..whole.len() - 40].into(), Some("cut short")),
        (leaf.pem().into(), Some("no private key")),
        (key.clone().into(), Some("no certificate")),
        (format!("{key}{}", root.pem()).into(), Some("none of the certificates belongs to the key")),
        (b"\xfe\xed\xfe\xed\0\0\0\x02".into(), Some("keytool -importkeystore")),
        (b"nonsense".into(), Some("neither PEM nor PKCS#12")),
        (vec![b' '; 5 << 20], Some("over 4 MiB")),
    ];
    let server = vec![("ssl.keystore.location", path.display().to_string())];
    for (content, refusal) in cases {
        std::fs::write(&path, content).unwrap();
        let outcome = shake(&server, &stores(&[&leaf], &root));
        assert!(!format!("{outcome:?}").contains(key.lines().nth(1).unwrap()));
        assert_verdict(outcome, refusal);
    }
    std::fs::write(&path, whole).unwrap();
    assert_verdict(
        shake(&with(&server, "ssl.client.auth", "requested"), &server),
        Some("needs a trust store"),
    );
    assert_verdict(shake(&with(&server, "ssl.keystore.key", &key), &server), Some("either this or"));
}

/// The expected names are what Java 17's `X500Principal.getName()` gives.
#[test]
fn subjects_read_as_in_java() {
    let mut parameters = named("unused", &[]);
    let subject = &mut parameters.distinguished_name;
    *subject = DistinguishedName::new();
    subject.push(DnType::CountryName, "DE");
    subject.push(DnType::OrganizationName, "Müller, Söhne + \"Co\"");
    subject.push(DnType::CustomDnType(vec![2, 5, 4, 5]), "7");
    subject.push(DnType::CommonName, " a=b#c;d ");
    let certificate = Certificate::parse(&Holder::self_signed(parameters).der).unwrap();
    let expected = r#"CN=\ a\=b\#c\;d\ ,2.5.4.5=#0c0137,O=Müller\, Söhne \+ \"Co\",C=DE"#;
    assert_eq!(certificate.subject_name(), expected);
}

#[test]
fn the_first_matching_rule_names_the_user() {
    let rules = |text: &str| Rules::read(&|_| Some(text.to_owned()));
    let text = "RULE:^CN=(.*?),OU=Services.*$/$1/L,\n RULE:^CN=(?<who>\\w+),O=(\\w{1,3})$/${who}@$2$3/U, \
                RULE:CN=a\\/(.)/$10\\/\\$/ ,";
    for (subject, name) in [
        ("CN=Billing,OU=Services,O=x", Some("billing")),
        ("CN=bob,O=abc", Some("BOB@ABC$3")),
        ("CN=a/b", Some("b0/$")),
        ("OU=x,CN=a/b", None),
    ] {
        assert_eq!(rules(text).unwrap().apply(subject).as_deref(), name);
        assert_eq!(
            rules(&format!("{text}DEFAULT")).unwrap().apply(subject).unwrap(),
            name.unwrap_or(subject)
        );
    }
    assert_eq!(rules("RULE:.*/x/").unwrap().apply("é").unwrap(), "xx");
    for bad in
        ["default", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:(?=a)/b/", "RULE:a)(b/c/", "RULE:a/b/é"]
    {
        assert!(rules(bad).is_err(), "{bad}");
    }
}
