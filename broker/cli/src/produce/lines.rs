//! Cuts input into lines, and lines into headers, key and value. Everything stays bytes.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::Regex;

use crate::properties::Properties;

/// Joins chunks of input into lines, in bounded memory.
pub struct Lines {
    line: Vec<u8>,
    max_bytes: usize,
    overflowed: bool,
    number: u64,
}

impl Lines {
    pub fn new(max_bytes: usize) -> Self {
        Self { line: Vec::new(), max_bytes, overflowed: false, number: 0 }
    }

    /// Calls `each` with the number and bytes of every line that `chunk` completes, or with `None` for a line
    /// that is too long. An empty chunk is the end of the input.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(u64, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let mut is_last = chunk.is_empty() && (self.overflowed || !self.line.is_empty());
        while chunk.read_until(b'\n', &mut self.line)? > 0 || is_last {
            let content = self.line.strip_suffix(b"\n").map(|line| line.strip_suffix(b"\r").unwrap_or(line));
            if let Some(content) = content.or(std::mem::take(&mut is_last).then_some(&self.line)) {
                self.number += 1;
                let fits = !std::mem::take(&mut self.overflowed) && content.len() <= self.max_bytes;
                each(self.number, fits.then_some(content))?;
                self.line.clear();
            } else if self.line.len() > self.max_bytes + 1 {
                self.overflowed = true;
                self.line.clear();
            }
        }
        Ok(())
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fields<'a> {
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// The properties of Kafka's `LineMessageReader`.
pub struct LineFormat {
    parse_key: bool,
    parse_headers: bool,
    ignore_error: bool,
    key_separator: String,
    headers_delimiter: String,
    headers_separator: Regex,
    headers_key_separator: String,
    null_marker: Option<String>,
}

impl LineFormat {
    pub fn new(mut properties: Properties) -> Result<Self> {
        let separators = [
            ("key.separator", "\t"),
            ("headers.delimiter", "\t"),
            ("headers.separator", ","),
            ("headers.key.separator", ":"),
        ];
        let separators = separators.map(|(key, default)| (key, properties.take_or(key, default)));
        let null_marker = properties.take("null.marker");
        for (at, (key, separator)) in separators.iter().enumerate() {
            ensure!(!separator.is_empty(), "{key} may not be empty");
            ensure!(null_marker.as_ref() != Some(separator), "null.marker and {key} may not be equal");
            if let Some((other, _)) = separators[..at].iter().skip(1).find(|(_, other)| other == separator) {
                bail!("{other} and {key} may not be equal");
            }
        }
        let [key_separator, headers_delimiter, headers_separator, headers_key_separator] =
            separators.map(|(_, value)| value);
        let format = Self {
            parse_key: properties.take_switch("parse.key", false)?,
            parse_headers: properties.take_switch("parse.headers", false)?,
            ignore_error: properties.take_switch("ignore.error", false)?,
            key_separator,
            headers_delimiter,
            headers_separator: Regex::new(&headers_separator)
                .context("headers.separator is not a regular expression")?,
            headers_key_separator,
            null_marker,
        };
        properties.warn_of_the_rest("line reader");
        Ok(format)
    }

    pub fn parse<'a>(&self, number: u64, line: &'a [u8]) -> Result<Fields<'a>> {
        let cut = |rest: &mut &'a [u8], separator: &str, what: &str| {
            let Some(at) = rest.windows(separator.len()).position(|window| window == separator.as_bytes())
            else {
                ensure!(
                    self.ignore_error,
                    "No {what} found on line number {number}: {:?} lacks {separator:?}. Set the separator with \
                     --reader-property, or ignore.error=true",
                    String::from_utf8_lossy(&rest[..rest.len().min(200)]),
                );
                return Ok(None);
            };
            let field = &rest[..at];
            *rest = &rest[at + separator.len()..];
            Ok(Some(field))
        };
        let unless_null = |field: &'a [u8]| {
            self.null_marker.as_ref().is_none_or(|null| null.as_bytes() != field).then_some(field)
        };

        let (mut fields, mut rest) = (Fields::default(), line);
        if self.parse_headers {
            let headers = cut(&mut rest, &self.headers_delimiter, "headers delimiter")?.and_then(unless_null);
            let pairs = headers.into_iter().flat_map(|headers| self.headers_separator.split(headers));
            for mut pair in pairs.filter(|pair| !pair.is_empty()) {
                fields.headers.push(
                    match cut(&mut pair, &self.headers_key_separator, "header key separator")? {
                        Some(key) => {
                            let key = unless_null(key).with_context(|| {
                                format!("a header's key on line number {number} is the null marker")
                            })?;
                            (key, unless_null(pair))
                        }
                        None => (pair, None),
                    },
                );
            }
        }
        if self.parse_key {
            fields.key = cut(&mut rest, &self.key_separator, "key separator")?.and_then(unless_null);
        }
        fields.value = unless_null(rest);
        Ok(fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: &[u8], chunk_bytes: usize) -> Vec<Option<Vec<u8>>> {
        let (mut lines, mut found) = (Lines::new(5), Vec::new());
        for chunk in input.chunks(chunk_bytes).chain([&[][..]]) {
            let keep = |number, line: Option<&[u8]>| {
                found.push(line.map(<[u8]>::to_vec));
                assert_eq!(number, found.len() as u64);
                Ok(())
            };
            lines.feed(chunk, keep).unwrap();
        }
        found
    }

    #[test]
    fn lines_do_not_depend_on_where_reads_end() {
        let input = b"a\r\n\n\xff\rb\n12345\r\n123456\nfar too long\nend\r";
        let expected =
            [Some(&b"a"[..]), Some(b""), Some(b"\xff\rb"), Some(b"12345"), None, None, Some(b"end\r")];
        for chunk_bytes in 1..input.len() {
            assert_eq!(
                lines(input, chunk_bytes),
                expected.map(|line| line.map(<[u8]>::to_vec)),
                "{chunk_bytes}"
            );
        }
        assert_eq!(lines(b"far too long", 4), [None]);
        assert_eq!(lines(b"", 4), []);
    }

    fn format(pairs: &[&str]) -> Result<LineFormat> {
        LineFormat::new(Properties::load(None, pairs)?)
    }

    #[test]
    fn a_line_splits_into_headers_key_and_value() {
        let format = format(&["parse.key=true", "parse.headers=TRUE", "null.marker=-"]).unwrap();
        let fields = format.parse(1, b"a:1,b:-,a:x:y\tkey\tva\tlue").unwrap();
        assert_eq!(fields.headers, [(&b"a"[..], Some(&b"1"[..])), (b"b", None), (b"a", Some(b"x:y"))]);
        assert_eq!((fields.key, fields.value), (Some(&b"key"[..]), Some(&b"va\tlue"[..])));
        assert_eq!(format.parse(1, b"-\t-\t-").unwrap(), Fields::default());
    }

    #[test]
    fn a_missing_separator_names_its_line_unless_ignored() {
        let error = format(&["parse.key=true"]).unwrap().parse(7, b"plain").unwrap_err();
        assert!(error.to_string().starts_with("No key separator found on line number 7"), "{error}");
        let lenient = format(&["parse.key=true", "ignore.error=true"]).unwrap();
        assert_eq!(
            lenient.parse(7, b"plain").unwrap(),
            Fields { value: Some(b"plain"), ..Fields::default() }
        );
    }

    #[test]
    fn ambiguous_separators_are_refused() {
        for pair in [
            "headers.separator=:",
            "headers.delimiter=,",
            "null.marker=\t",
            "key.separator=",
            "parse.key=yes",
        ] {
            assert!(format(&[pair]).is_err(), "{pair}");
        }
    }
}
