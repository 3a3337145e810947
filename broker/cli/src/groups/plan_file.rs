//! The CSV files of `--export` and `--from-file`: `TOPIC,PARTITION,OFFSET`, after `GROUP,` if there are several.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use millrace_client::group::Offsets;

/// By group.
pub type Plans = BTreeMap<String, Offsets>;

const LAYOUT: &str = "write TOPIC,PARTITION,OFFSET or GROUP,TOPIC,PARTITION,OFFSET";

pub fn write(plans: &Plans, with_group: bool) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (group, offsets) in plans {
        for ((topic, index), offset) in offsets {
            let fields = [group, topic, &index.to_string(), &offset.to_string()];
            writer.write_record(&fields[usize::from(!with_group)..])?;
        }
    }
    Ok(writer.into_inner()?)
}

/// Rows without a group belong to `only_group`.
pub fn read(path: &Path, only_group: Option<&str>) -> Result<Plans> {
    let plans = fs::read(path).map_err(Into::into).and_then(|bytes| parse(&decode(bytes)?, only_group));
    plans.with_context(|| format!("cannot read {path:?}"))
}

/// PowerShell's `>` writes UTF-16.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let unit = match bytes.first_chunk() {
        Some(b"\xff\xfe") => u16::from_le_bytes,
        Some(b"\xfe\xff") => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).context("save it as UTF-8"),
    };
    Ok(String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())?)
}

fn parse(text: &str, only_group: Option<&str>) -> Result<Plans> {
    let mut plans = Plans::new();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        add_row(&mut plans, line, only_group).with_context(|| format!("line {number}, {line:?}"))?;
    }
    ensure!(!plans.is_empty(), "it holds no offsets: {LAYOUT}");
    Ok(plans)
}

fn add_row(plans: &mut Plans, line: &str, only_group: Option<&str>) -> Result<()> {
    // Spreadsheets use semicolons or tabs in some countries. The last separator precedes a number, so it is
    // never part of a name.
    let delimiter = line.trim().bytes().rfind(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(delimiter)
        .trim(csv::Trim::All)
        .from_reader(line.trim().as_bytes());
    let record = reader.records().next().transpose()?.unwrap_or_default();
    let mut fields: Vec<_> = record.iter().collect();
    while fields.pop_if(|field| field.is_empty()).is_some() {}
    let (group, topic, index, offset) = match fields[..] {
        [] => return Ok(()),
        [.., index, offset]
            if index.eq_ignore_ascii_case("partition") && offset.to_lowercase().ends_with("offset") =>
        {
            return Ok(());
        }
        [group, topic, index, offset] => (Some(group), topic, index, offset),
        [topic, index, offset] => (only_group, topic, index, offset),
        _ => bail!(LAYOUT),
    };
    let group = group.context("the row names no group, so give exactly one --group")?;
    let index =
        index.parse().ok().with_context(|| format!("{index:?} is not a partition's number: {LAYOUT}"))?;
    let offset = offset
        .parse()
        .ok()
        .filter(|offset| *offset >= 0)
        .with_context(|| format!("{offset:?} is not an offset: write plain digits"))?;
    let earlier = plans.entry(group.to_owned()).or_default().insert((topic.to_owned(), index), offset);
    ensure!(
        earlier.is_none_or(|earlier| earlier == offset),
        "an earlier line gives this partition another offset"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plans(group: &str) -> Plans {
        [(group.to_owned(), [(("t".to_owned(), 0), 5), (("t".to_owned(), 1), 7)].into())].into()
    }

    #[test]
    fn files_saved_by_people_and_spreadsheets_read_like_clean_ones() {
        let utf16 =
            "\u{feff}t,0,5\r\nt,1,7\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        for bytes in [
            &b"t,0,5\nt,1,7"[..],
            b"\xef\xbb\xbft,0,5\r\n\r\n t , 1 , 7 \r\n\r\n",
            b"Topic;Partition;Offset\r\"t\";0;5;\r;;\rt;1;7\r",
            b"g\tt\t0\t5\ng\tt\t1\t7\n",
            &utf16,
        ] {
            assert_eq!(parse(&decode(bytes.to_vec()).unwrap(), Some("g")).unwrap(), plans("g"), "{bytes:?}");
        }
    }

    #[test]
    fn an_export_reads_back_whatever_the_group_is_called() {
        let plans = plans("a, \"b\"; c");
        assert_eq!(parse(&decode(write(&plans, true).unwrap()).unwrap(), None).unwrap(), plans);
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for bad in ["t,0", "t,one,5", "t,1,1.5", "t,1,-1", "t,0,6", "offset,partition,topic"] {
            let message = format!("{:#}", parse(&format!("t,0,5\r\n\r\n{bad}"), Some("g")).unwrap_err());
            assert!(message.starts_with("line 3"), "{message}");
        }
    }
}
