//! The keys and values of the records.

use std::fs;
use std::path::{self, Path};

use anyhow::{Context, bail};
use fastrand::Rng;
use regex::bytes::Regex;

use crate::options::{KeyDistribution, ProduceOptions};
use crate::output::kafka_line;

/// Small enough to stay in the CPU's cache.
const PLAIN_POOL_BYTES: usize = 256 << 10;
/// Large enough that a codec finds next to no repeats within a batch.
const COMPRESSED_POOL_BYTES: usize = 16 << 20;

enum Values {
    /// Records are slices of one run of random capitals, which spares drawing each byte.
    Random {
        pool: Vec<u8>,
        size_bytes: usize,
    },
    Listed(Vec<Vec<u8>>),
    Monotonic,
}

pub struct Workload {
    values: Values,
    keys: Option<u64>,
    random_keys: bool,
    seed: u64,
}

impl Workload {
    pub fn new(options: &ProduceOptions, is_compressed: bool) -> anyhow::Result<Self> {
        let seed = options.random_seed as u64;
        let values = match &options.payload_file {
            Some(path) => Values::Listed(read_payloads(path, &options.payload_delimiter)?),
            None if options.payload_monotonic => Values::Monotonic,
            None => random_values(options.record_size as usize, is_compressed, seed),
        };
        let keys = options.keys.filter(|_| options.key_distribution != Some(KeyDistribution::None));
        Ok(Self {
            values,
            keys,
            random_keys: options.key_distribution == Some(KeyDistribution::Random),
            seed,
        })
    }

    pub fn of_size(size_bytes: usize) -> Self {
        Self { values: random_values(size_bytes, false, 0), keys: None, random_keys: false, seed: 0 }
    }

    pub fn source(&self, producer: u64) -> Source<'_> {
        let rng = Rng::with_seed(self.seed.wrapping_add(producer + 1));
        Source { workload: self, rng, pool_at: usize::MAX, key: [0; 20], value: [0; 20] }
    }
}

fn random_values(size_bytes: usize, is_compressed: bool, seed: u64) -> Values {
    let mut pool = vec![0; size_bytes + if is_compressed { COMPRESSED_POOL_BYTES } else { PLAIN_POOL_BYTES }];
    let mut rng = Rng::with_seed(seed);
    for letters in pool.chunks_mut(8) {
        let mut draw = rng.u64(..);
        for letter in letters {
            *letter = b'A' + (draw % 26) as u8;
            draw /= 26;
        }
    }
    Values::Random { pool, size_bytes }
}

fn read_payloads(path: &Path, delimiter: &str) -> anyhow::Result<Vec<Vec<u8>>> {
    let text = fs::read(path).with_context(|| format!("cannot read the payload file {path:?}"))?;
    let payloads =
        split_payloads(&text, delimiter).with_context(|| format!("cannot use the payload file {path:?}"))?;
    kafka_line!("Reading payloads from: {}", path::absolute(path).as_deref().unwrap_or(path).display());
    kafka_line!("Number of records read: {}", payloads.len());
    Ok(payloads)
}

fn split_payloads(text: &[u8], delimiter: &str) -> anyhow::Result<Vec<Vec<u8>>> {
    if text.starts_with(&[0xff, 0xfe]) || text.starts_with(&[0xfe, 0xff]) {
        bail!("it is UTF-16: save it as UTF-8");
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let text = Regex::new("\r\n?")?.replace_all(text, b"\n");
    // Line ends are all `\n` by now, also for a delimiter that spells them the other way.
    let delimiter = delimiter.replace("\\r\\n", "\\n").replace("\r\n", "\n");
    let delimiter = Regex::new(&delimiter).context("--payload-delimiter is not a regular expression")?;
    let end = text.iter().rposition(|&byte| byte != b'\n').map_or(0, |last| last + 1);
    let payloads = delimiter.split(&text[..end]).filter(|payload| !payload.trim_ascii().is_empty());
    let payloads: Vec<_> = payloads.map(<[u8]>::to_vec).collect();
    if payloads.is_empty() {
        bail!("it holds no records");
    }
    Ok(payloads)
}

/// One producer's stream of records.
pub struct Source<'a> {
    workload: &'a Workload,
    rng: Rng,
    pool_at: usize,
    key: [u8; 20],
    value: [u8; 20],
}

impl Source<'_> {
    /// The key and the value of the run's `index`-th record.
    #[inline]
    pub fn record(&mut self, index: u64) -> (Option<&[u8]>, &[u8]) {
        let key = self
            .workload
            .keys
            .map(|keys| if self.workload.random_keys { self.rng.u64(..keys) } else { index % keys });
        let value = match &self.workload.values {
            Values::Random { pool, size_bytes } => {
                let last_start = pool.len() - size_bytes;
                if self.pool_at > last_start {
                    self.pool_at = self.rng.usize(..last_start / 2);
                }
                self.pool_at += size_bytes;
                &pool[self.pool_at - size_bytes..self.pool_at]
            }
            Values::Listed(payloads) => &payloads[self.rng.usize(..payloads.len())][..],
            Values::Monotonic => decimal(index, &mut self.value),
        };
        (key.map(|key| decimal(key, &mut self.key)), value)
    }
}

fn decimal(mut number: u64, digits: &mut [u8; 20]) -> &[u8] {
    let start = digits.len() - 1 - number.checked_ilog10().unwrap_or(0) as usize;
    for digit in digits[start..].iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    &digits[start..]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn line_ends_marks_and_blank_lines_do_not_change_the_payloads() {
        for text in ["a b\nc", "a b\r\nc\r\n", "\u{feff}a b\nc\n", "\na b\n \t\n\nc\n\n", "a b\rc\r"] {
            assert_eq!(split_payloads(text.as_bytes(), "\\n").unwrap(), [&b"a b"[..], b"c"], "{text:?}");
        }
    }

    #[test]
    fn the_delimiter_is_a_regular_expression() {
        assert_eq!(split_payloads(b"a\r\nb;c,d\r\n", "[;,]").unwrap(), [&b"a\nb"[..], b"c", b"d"]);
        assert_eq!(split_payloads(b"a\r\nb", "\\r\\n").unwrap(), [b"a", b"b"]);
    }

    #[test]
    fn unusable_files_are_explained() {
        assert!(split_payloads(b"\n \n", "\\n").unwrap_err().to_string().contains("no records"));
        assert!(split_payloads(b"\xff\xfea\0", "\\n").unwrap_err().to_string().contains("UTF-16"));
    }

    #[test]
    fn random_values_are_capitals_and_differ() {
        let workload = Workload::of_size(1000);
        let mut source = workload.source(0);
        let values: BTreeSet<_> = (0..1000).map(|index| source.record(index).1.to_vec()).collect();
        assert_eq!(values.len(), 1000);
        assert!(values.iter().all(|value| value.len() == 1000));
        let letters: BTreeSet<_> = values.into_iter().flatten().collect();
        assert!(letters.into_iter().eq(b'A'..=b'Z'));
    }

    #[test]
    fn numbers_are_written_in_decimal() {
        for number in [0, 9, 10, 12_345, u64::MAX] {
            assert_eq!(decimal(number, &mut [0; 20]), number.to_string().as_bytes());
        }
    }
}
