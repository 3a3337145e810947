//! The types of settings, read and printed as Kafka does.

use std::fmt;

use indexmap::IndexSet;

/// The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

impl Kind {
    pub fn parse(self, text: &str) -> Result<Value<'_>, String> {
        let text = text.trim();
        let number = match self {
            Self::String | Self::Class | Self::Password => return Ok(Value::Text(text)),
            Self::List => return Ok(Value::List(split_list(text))),
            Self::Boolean if text.eq_ignore_ascii_case("true") => return Ok(Value::Boolean(true)),
            Self::Boolean if text.eq_ignore_ascii_case("false") => return Ok(Value::Boolean(false)),
            Self::Boolean => return Err("Expected value to be either true or false".into()),
            Self::Short => text.parse::<i16>().ok().map(|number| Value::Integer(number.into())),
            Self::Int => text.parse::<i32>().ok().map(|number| Value::Integer(number.into())),
            Self::Long => text.parse().ok().map(Value::Integer),
            Self::Double => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Double),
        };
        number.ok_or_else(|| format!("Not a number of type {}", self.to_string().to_uppercase()))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

fn split_list(text: &str) -> Vec<&str> {
    if text.is_empty() {
        return Vec::new();
    }
    let distinct: IndexSet<_> = text.split(',').map(str::trim).collect();
    distinct.into_iter().collect()
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(&'a str),
    List(Vec<&'a str>),
}

impl<'a> Value<'a> {
    pub fn boolean(self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(value) } else { None }
    }

    pub fn integer(self) -> Option<i64> {
        if let Self::Integer(value) = self { Some(value) } else { None }
    }

    pub fn double(self) -> Option<f64> {
        if let Self::Double(value) = self { Some(value) } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    pub fn list(self) -> Option<Vec<&'a str>> {
        if let Self::List(value) = self { Some(value) } else { None }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::List(items) => items.join(",").fmt(f),
            // Java's spelling: always a fraction, and an exponent outside this range.
            Self::Double(value) if *value == 0.0 || (1e-3..1e7).contains(&value.abs()) => {
                write!(f, "{value:?}")
            }
            Self::Double(value) => match format!("{value:E}") {
                text if text.contains('.') => text.fmt(f),
                text => text.replace('E', ".0E").fmt(f),
            },
        }
    }
}
