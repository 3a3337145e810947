//! Keys, values and headers as JSON, in both directions and without loss.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Text,
    Json,
    Base64,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Content {
    Quoted(String),
    /// Kept as written, so that numbers and the order of keys don't change.
    Embedded(Box<RawValue>),
}

/// In the `wanted` encoding if that gives back the same bytes, or else in the next that does.
pub fn encode(bytes: Option<&[u8]>, wanted: Encoding) -> (Option<Content>, Option<Encoding>) {
    let Some(bytes) = bytes else { return (None, None) };
    let is_binary = |letter: char| letter.is_control() && !matches!(letter, '\t' | '\n' | '\r');
    let text = str::from_utf8(bytes).ok().filter(|it| wanted != Encoding::Base64 && !it.contains(is_binary));
    let Some(text) = text else {
        return (Some(Content::Quoted(STANDARD.encode(bytes))), Some(Encoding::Base64));
    };
    if wanted == Encoding::Json
        && let Ok(json) = serde_json::from_str::<Box<RawValue>>(text)
        && json.get().len() == text.len()
    {
        return (Some(Content::Embedded(json)), Some(Encoding::Json));
    }
    (Some(Content::Quoted(text.to_owned())), Some(Encoding::Text))
}

/// Without an encoding, a string is text and anything else is JSON. `json` is `None` for null.
pub fn decode(json: Option<&RawValue>, encoding: Option<Encoding>) -> Result<Option<Vec<u8>>, String> {
    let Some(json) = json.map(RawValue::get) else {
        return Ok((encoding == Some(Encoding::Json)).then(|| b"null".to_vec()));
    };
    let string = || serde_json::from_str::<String>(json).map_err(|why| format!("is not a string: {why}"));
    let guess = if json.starts_with('"') { Encoding::Text } else { Encoding::Json };
    Ok(Some(match encoding.unwrap_or(guess) {
        Encoding::Json => json.as_bytes().to_vec(),
        Encoding::Text => string()?.into_bytes(),
        Encoding::Base64 => STANDARD.decode(string()?).map_err(|why| format!("is not base64: {why}"))?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_back_the_same_bytes() {
        let samples: [&[u8]; 10] = [
            b"",
            b"null",
            b"\"quoted\"",
            b"{\"id\": 18446744073709551617, \"price\": 1.10, \"id\": 1e400}",
            b"{}\n",
            b" 7",
            "grüße\r\n".as_bytes(),
            "\u{feff}{}".as_bytes(),
            b"\0\0\0\x01",
            b"\xff\xfe",
        ];
        for bytes in samples.map(Some).into_iter().chain([None]) {
            for wanted in [Encoding::Text, Encoding::Json, Encoding::Base64] {
                let (content, encoding) = encode(bytes, wanted);
                let written = serde_json::to_string(&content).unwrap();
                let read: Option<&RawValue> = serde_json::from_str(&written).unwrap();
                assert_eq!(decode(read, encoding).unwrap().as_deref(), bytes, "{written} as {encoding:?}");
            }
        }
    }
}
