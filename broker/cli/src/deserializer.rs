//! Kafka's stock deserializers, which turn a key or a value into text.

use std::borrow::Cow;
use std::fmt::{Debug, UpperExp};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use crate::output::json_bytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deserializer {
    #[default]
    Raw,
    Escaped,
    Boolean,
    Short,
    Integer,
    Long,
    Float,
    Double,
}

impl Deserializer {
    /// From the name of a deserializer class, or of one of `kafka-dump-log`'s decoders.
    pub fn parse(class: &str) -> Result<Self> {
        let packages =
            ["org.apache.kafka.common.serialization.", "org.apache.kafka.tools.api.", "kafka.serializer."];
        let name =
            packages.iter().find_map(|package| class.trim().strip_prefix(package)).unwrap_or(class.trim());
        Ok(match name.trim_end_matches("Deserializer").trim_end_matches("Decoder") {
            "String" | "UUID" | "ByteArray" | "Default" => Self::Raw,
            "Bytes" => Self::Escaped,
            "Boolean" => Self::Boolean,
            "Short" => Self::Short,
            "Integer" => Self::Integer,
            "Long" => Self::Long,
            "Float" => Self::Float,
            "Double" => Self::Double,
            _ => bail!(
                "the class {class:?} is not supported. Choose among String, UUID, ByteArray, Bytes, Boolean, Short, \
                 Integer, Long, Float and Double"
            ),
        })
    }

    pub fn text(self, bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
        let text = match self {
            Self::Raw => return Ok(bytes.into()),
            Self::Escaped => bytes.iter().map(|&byte| escape(byte)).collect(),
            Self::Boolean => (self.sized(bytes)? != [0]).to_string(),
            Self::Short => i16::from_be_bytes(self.sized(bytes)?).to_string(),
            Self::Integer => i32::from_be_bytes(self.sized(bytes)?).to_string(),
            Self::Long => i64::from_be_bytes(self.sized(bytes)?).to_string(),
            Self::Float => java_float(f32::from_be_bytes(self.sized(bytes)?)),
            Self::Double => java_float(f64::from_be_bytes(self.sized(bytes)?)),
        };
        Ok(text.into_bytes().into())
    }

    pub fn json(self, field: Option<&[u8]>) -> Result<Value> {
        field.map_or(Ok(Value::Null), |bytes| Ok(json_bytes(&self.text(bytes)?)))
    }

    fn sized<const N: usize>(self, bytes: &[u8]) -> Result<[u8; N]> {
        bytes.try_into().map_err(|_| anyhow!("a {self:?} has {N} bytes, not {}", bytes.len()))
    }
}

fn escape(byte: u8) -> String {
    if (b' '..=b'~').contains(&byte) && byte != b'\\' {
        char::from(byte).into()
    } else {
        format!("\\x{byte:02X}")
    }
}

fn java_float(number: impl Copy + Into<f64> + Debug + UpperExp) -> String {
    let size = number.into().abs();
    if size == 0.0 || !size.is_finite() || (1e-3..1e7).contains(&size) {
        return format!("{number:?}").replace("inf", "Infinity");
    }
    let text = format!("{number:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(class: &str, bytes: &[u8]) -> String {
        String::from_utf8(Deserializer::parse(class).unwrap().text(bytes).unwrap().into()).unwrap()
    }

    #[test]
    fn values_are_spelled_as_java_spells_them() {
        assert_eq!(
            text("org.apache.kafka.common.serialization.LongDeserializer", &(-7i64).to_be_bytes()),
            "-7"
        );
        assert_eq!(text("Double", &3f64.to_be_bytes()), "3.0");
        assert_eq!(text("Double", &1e7f64.to_be_bytes()), "1.0E7");
        assert_eq!(text("Double", &f64::NEG_INFINITY.to_be_bytes()), "-Infinity");
        assert_eq!(text("Float", &0.00025f32.to_be_bytes()), "2.5E-4");
        assert_eq!(text("BytesDeserializer", b"a\\\xff"), "a\\x5C\\xFF");
    }

    #[test]
    fn a_class_of_the_user_is_refused_even_if_its_name_is_familiar() {
        assert!(Deserializer::parse("com.example.LongDeserializer").is_err());
    }
}
