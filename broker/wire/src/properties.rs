//! Java's properties syntax, in which Kafka's broker and client settings are written.
//!
//! Java reads these files as Latin-1. Editors save UTF-8 or, on Windows, UTF-16, so those come first.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// Where the key stands, counted from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PropertiesError {
    #[error("line {line}: \\u needs four hex digits that name a character; write a backslash as \\\\")]
    UnicodeEscape { line: usize },
    #[error("this is not a text file; save it as UTF-8")]
    NotText,
}

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// The properties in the order written. Where a key repeats, Java takes the last.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, PropertiesError> {
    let text = decode(bytes)?.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        // Concatenating files leaves byte order marks at the start of inner lines too.
        let mut part = first.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if part.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = String::new();
        while continues(part) {
            entry.push_str(&part[..part.len() - 1]);
            part = lines.next().map_or("", |(_, next)| next.trim_start_matches(BLANKS));
        }
        entry.push_str(part);
        if !entry.is_empty() {
            let (key, value) = split_entry(&entry);
            let unescaped = |text| unescape(text).ok_or(PropertiesError::UnicodeEscape { line });
            properties.push(Property { key: unescaped(key)?, value: unescaped(value)?, line });
        }
    }
    Ok(properties)
}

fn decode(bytes: &[u8]) -> Result<String, PropertiesError> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(match str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        }),
    };
    text.filter(|text| !text.contains('\0')).ok_or(PropertiesError::NotText)
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect()
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split_entry(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let key_end = entry.find(|c: char| {
        let ends_key = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = entry.split_at(key_end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    // `\u` escapes name UTF-16 units, and two of them may make one character.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?))?;
                    units.push(unit as u16);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(bytes: impl AsRef<[u8]>) -> Vec<String> {
        let properties = parse(bytes.as_ref()).unwrap();
        properties.iter().map(|p| format!("{}:{}|{}", p.line, p.key, p.value)).collect()
    }

    #[test]
    fn every_separator_works() {
        assert_eq!(
            entries("a=1\nb : 2\nc 3\n  d\t=\t4 \ne\nf==6\ng=h://i:7"),
            ["1:a|1", "2:b|2", "3:c|3", "4:d|4 ", "5:e|", "6:f|=6", "7:g|h://i:7"]
        );
    }

    #[test]
    fn comments_fill_whole_lines_and_never_continue() {
        assert_eq!(entries("# a=1\n  ! b=2 \\\nc=3 # kept\n\n \n"), ["3:c|3 # kept"]);
    }

    #[test]
    fn an_odd_backslash_continues_the_line() {
        assert_eq!(entries("a=1,\\\r\n   #2\r\nb=x\\\\\r\nc=3\\"), ["1:a|1,#2", "3:b|x\\", "4:c|3"]);
    }

    #[test]
    fn escapes_are_resolved() {
        assert_eq!(entries(r"a\=b\ c=\t\u00e9\ud83d\ude00\q\:"), ["1:a=b c|\té😀q:"]);
        for bad in [r"a=C:\users", r"a=\u12", r"a=\ud83d"] {
            assert_eq!(parse(format!("\n{bad}").as_bytes()), Err(PropertiesError::UnicodeEscape { line: 2 }));
        }
    }

    #[test]
    fn encodings_and_line_ends_make_no_difference() {
        let expected = ["1:a|é", "2:b|2"];
        let units = || "\u{feff}a=é\r\nb=2".encode_utf16();
        assert_eq!(entries("\u{feff}a=é\rb=2\r"), expected);
        assert_eq!(entries(b"a=\xe9\nb=2"), expected);
        assert_eq!(entries(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
        assert_eq!(entries(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), expected);
    }

    #[test]
    fn binary_files_are_refused() {
        assert_eq!(parse(b"\x7fELF\x02\0\0"), Err(PropertiesError::NotText));
        assert_eq!(parse(b"\xff\xfea"), Err(PropertiesError::NotText));
    }

    #[test]
    fn any_escaped_text_comes_back() {
        const ALPHABET: [char; 12] = ['a', 'u', '=', ':', ' ', '\\', '#', '!', '\n', '\r', 'é', '😀'];
        let escape =
            |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text =
                || (0..random.usize(..12)).map(|_| ALPHABET[random.usize(..12)]).collect::<String>();
            let (key, value) = (text(), text());
            if let Ok(raw) = parse(format!("{key}{value}").as_bytes()) {
                assert!(raw.is_sorted_by(|a, b| a.line < b.line), "seed {seed}");
            }
            let parsed = parse(format!("{}={}", escape(&key), escape(&value)).as_bytes());
            assert_eq!(parsed, Ok(vec![Property { key, value, line: 1 }]), "seed {seed}");
        }
    }
}
