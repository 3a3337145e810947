//! The common letters of Java's `SimpleDateFormat`, translated for `strftime`.

use anyhow::bail;
use jiff::ZonedDateTime;

pub struct DateFormat(String);

impl DateFormat {
    pub fn parse(pattern: &str) -> anyhow::Result<Self> {
        let mut translated = String::new();
        let mut letters = pattern.chars().peekable();
        let mut is_quoted = false;
        while let Some(letter) = letters.next() {
            match letter {
                '\'' if letters.next_if_eq(&'\'').is_some() => translated.push('\''),
                '\'' => is_quoted = !is_quoted,
                '%' => translated.push_str("%%"),
                _ if is_quoted || !letter.is_ascii_alphabetic() => translated.push(letter),
                _ => {
                    let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                    let Some(field) = field(letter, count) else {
                        bail!(
                            "--date-format has {letter:?}, which is none of y M d D E a H h m s S z Z X: quote it"
                        );
                    };
                    translated.push_str(field);
                }
            }
        }
        Ok(Self(translated))
    }

    pub fn format(&self, time: &ZonedDateTime) -> String {
        time.strftime(&self.0).to_string()
    }
}

fn field(letter: char, count: usize) -> Option<&'static str> {
    let (short, padded) = match (letter, count) {
        ('y', 2) => return Some("%y"),
        ('y', _) => return Some("%Y"),
        ('M', 3) => return Some("%b"),
        ('M', 4..) => return Some("%B"),
        ('E', ..4) => return Some("%a"),
        ('E', _) => return Some("%A"),
        ('a', _) => return Some("%p"),
        ('S', _) => return Some("%3f"),
        ('z', _) => return Some("%Z"),
        ('X', 3..) => return Some("%:z"),
        ('Z' | 'X', _) => return Some("%z"),
        ('M', _) => ("%-m", "%m"),
        ('d', _) => ("%-d", "%d"),
        ('D', _) => ("%-j", "%j"),
        ('H', _) => ("%-H", "%H"),
        ('h', _) => ("%-I", "%I"),
        ('m', _) => ("%-M", "%M"),
        ('s', _) => ("%-S", "%S"),
        _ => return None,
    };
    Some(if count == 1 { short } else { padded })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_times_as_java_does() {
        let time: ZonedDateTime = "2024-03-05T14:07:09.042+01:00[+01:00]".parse().unwrap();
        for (pattern, expected) in [
            ("yyyy-MM-dd HH:mm:ss:SSS", "2024-03-05 14:07:09:042"),
            ("yyyy-MM-dd'T'HH:mmXXX", "2024-03-05T14:07+01:00"),
            ("EEE, d MMM yy h 'o''clock' a, 5%", "Tue, 5 Mar 24 2 o'clock PM, 5%"),
        ] {
            assert_eq!(DateFormat::parse(pattern).unwrap().format(&time), expected);
        }
    }

    #[test]
    fn an_unknown_letter_is_named() {
        assert!(DateFormat::parse("yyyy-qq").err().unwrap().to_string().contains("'q'"));
    }
}
