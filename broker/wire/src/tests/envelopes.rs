use super::*;
use crate::envelope::{Envelope, EnvelopeError, open, seal};

#[test]
fn the_layout_is_fixed() {
    let mut sealed = Vec::new();
    seal(0x0102, 0x0304, b"hi", &mut sealed);
    let crc = crate::batch::crc32c(b"MLRC\x01\x02\x03\x04\0\0\0\x02hi").to_be_bytes();
    assert_eq!(sealed, [&b"MLRC\x01\x02\x03\x04\0\0\0\x02"[..], &crc, b"hi"].concat());
    assert_eq!(crate::batch::crc32c(b"123456789"), 0xe306_9283);
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn only_intact_envelopes_open(kind: u16, version: u16, payload in any_bytes(40), rest in any_bytes(8)) {
        let mut sealed = vec![9];
        seal(kind, version, &payload, &mut sealed);
        sealed.remove(0);
        let followed = [&sealed[..], &rest].concat();
        prop_assert_eq!(open(&followed), Ok((Envelope { kind, version, payload: &payload }, &rest[..])));
        for place in 0..sealed.len() {
            prop_assert_eq!(open(&sealed[..place]), Err(EnvelopeError::Truncated));
            let mut flipped = followed.clone();
            flipped[place] ^= 1;
            prop_assert!(open(&flipped).is_err());
        }
    }
}
