//! Broker settings of TLS, and of how nodes prove themselves to each other.

use super::setting::{Allowed, Section, Support, key, unset};
use super::value::Kind::{Boolean, Class, List, Password, String};

const STORE_TYPES: Allowed = Allowed::OneOfAnyCase(&["jks", "pkcs12", "pem"]);

pub(super) const SECTIONS: &[Section] = &[
    Section {
        title: "TLS",
        support: Support::Honoured,
        settings: &[
            unset("ssl.keystore.location", String)
                .doc("PEM or PKCS#12 file with the key and its certificates. Read again when it changes."),
            unset("ssl.keystore.password", Password).doc("Opens a PKCS#12 key store."),
            key("ssl.keystore.type", String, "JKS")
                .allow(STORE_TYPES)
                .doc("Any of these opens PEM and PKCS#12, which are told apart by content."),
            unset("ssl.keystore.key", Password).doc("The key as PEM text, in place of a file."),
            unset("ssl.keystore.certificate.chain", Password).doc("Its certificates as PEM text."),
            unset("ssl.key.password", Password).doc("Opens an encrypted PEM key."),
            unset("ssl.truststore.location", String)
                .doc("PEM or PKCS#12 file with the trusted certificates. Read again when it changes."),
            unset("ssl.truststore.password", Password).doc("Opens a PKCS#12 trust store."),
            key("ssl.truststore.type", String, "JKS").allow(STORE_TYPES).doc("As `ssl.keystore.type`."),
            unset("ssl.truststore.certificates", Password)
                .doc("The trusted certificates as PEM text, in place of a file."),
            key("ssl.client.auth", String, "none")
                .allow(Allowed::OneOfAnyCase(&["required", "requested", "none"]))
                .doc("Whether clients show a certificate. `SASL_SSL` heeds only a listener's own value."),
            key("ssl.principal.mapping.rules", String, "DEFAULT")
                .doc("Turn a client certificate's subject into a user name."),
            key("ssl.enabled.protocols", List, "TLSv1.2,TLSv1.3")
                .doc("Older versions in the list are skipped."),
            key("ssl.protocol", String, "TLSv1.3")
                .doc("`TLSv1.2` keeps connections to other nodes to that version."),
            key("ssl.cipher.suites", List, "")
                .doc("By Java's names, the best first. Empty: all that rustls has."),
            key("ssl.endpoint.identification.algorithm", String, "https")
                .doc("Empty: another node's certificate need not have its host name."),
        ],
    },
    Section {
        title: "Security between nodes",
        support: Support::Honoured,
        settings: &[
            key("security.inter.broker.protocol", String, "PLAINTEXT")
                .allow(Allowed::OneOfAnyCase(&["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]))
                .doc(
                    "Stands for `inter.broker.listener.name`, if that listener is named after its protocol.",
                ),
            key("sasl.mechanism.inter.broker.protocol", String, "GSSAPI")
                .doc("How a broker logs in to others: `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."),
            key("sasl.mechanism.controller.protocol", String, "GSSAPI")
                .doc("How a node logs in to controllers, with the same choice."),
        ],
    },
    Section {
        title: "Renewed certificates",
        support: Support::Ignored("a renewed certificate may always have other names"),
        settings: &[
            key("ssl.allow.dn.changes", Boolean, "false"),
            key("ssl.allow.san.changes", Boolean, "false"),
        ],
    },
    Section {
        title: "Java's TLS",
        support: Support::Ignored("they choose parts of Java's TLS"),
        settings: &[
            key("ssl.keymanager.algorithm", String, "SunX509"),
            key("ssl.trustmanager.algorithm", String, "PKIX"),
            unset("ssl.secure.random.implementation", String),
        ],
    },
    Section {
        title: "TLS providers",
        support: Support::Refused("Millrace's TLS is always rustls"),
        settings: &[unset("ssl.engine.factory.class", Class), unset("ssl.provider", String)],
    },
];
