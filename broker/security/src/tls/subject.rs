//! A certificate's subject as Java's `X500Principal.getName()` writes it, which is what ACLs contain.

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Encode, Tag, Tagged};
use x509_cert::name::Name;

const COMMON_NAME: &str = "2.5.4.3";
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub fn rfc2253(name: &Name) -> String {
    let parts = name.iter_rdn().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

/// The most specific one.
pub fn common_name(name: &Name) -> Option<String> {
    text(&name.iter().filter(|it| it.oid.to_string() == COMMON_NAME).last()?.value)
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let oid = attribute.oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    match keyword.zip(text(&attribute.value)) {
        Some((keyword, text)) => format!("{keyword}={}", escape(&text)),
        None => {
            let der = attribute.value.to_der().unwrap_or_default();
            let hex: String = der.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("{}=#{hex}", keyword.unwrap_or(&oid))
        }
    }
}

/// Nothing is replaced or dropped, so that two subjects never read alike by accident.
fn text(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String => String::from_utf8(bytes.to_vec()).ok(),
        Tag::PrintableString | Tag::Ia5String | Tag::TeletexString | Tag::GeneralString => {
            Some(bytes.iter().map(|&byte| char::from(byte)).collect())
        }
        Tag::BmpString => {
            let (pairs, []) = bytes.as_chunks() else { return None };
            char::decode_utf16(pairs.iter().map(|&pair| u16::from_be_bytes(pair)))
                .collect::<Result<_, _>>()
                .ok()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        match character {
            '\0' => escaped.push_str("\\00"),
            _ if !inner.contains(&at) || ",=+<>#;\"\\".contains(character) => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
