//! How a record is printed: as Kafka's formatters print it, or as JSON.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use millrace_client::Fetched;
use serde_json::{Value, json};

use crate::deserializer::Deserializer;
use crate::group_records::{self, MemberBytes};
use crate::output::json_bytes;
use crate::properties::Properties;

#[derive(clap::Args)]
#[group(id = "format")]
#[command(next_help_heading = "Output")]
pub struct Args {
    /// What to print: print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key,
    /// print.value, key.separator, line.separator, headers.separator, null.literal, key.deserializer,
    /// value.deserializer, headers.deserializer
    #[arg(long, visible_alias = "property", value_name = "KEY=VALUE")]
    formatter_property: Vec<String>,
    /// A properties file of formatter properties
    #[arg(long, value_name = "FILE")]
    formatter_config: Option<PathBuf>,
    /// DefaultMessageFormatter, NoOpMessageFormatter, OffsetsMessageFormatter or GroupMetadataMessageFormatter
    #[arg(long, value_name = "CLASS")]
    formatter: Option<String>,
    /// One of Kafka's deserializers, such as LongDeserializer [default: the bytes as they are]
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,
    /// The same for values
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,
    /// Print each record as a line of JSON
    #[arg(long, conflicts_with = "formatter")]
    json: bool,
}

enum Style {
    Columns,
    Json,
    Nothing,
    /// The records of `__consumer_offsets`: committed offsets, or all the others.
    GroupRecords {
        offsets: bool,
    },
}

#[derive(Clone, Copy)]
enum Column {
    Timestamp,
    Partition,
    Offset,
    Delivery,
    Epoch,
    Headers,
    Key,
    Value,
}

pub struct Formatter {
    style: Style,
    columns: Vec<Column>,
    column_separator: String,
    line_separator: String,
    headers_separator: String,
    null_literal: String,
    keys: Deserializer,
    values: Deserializer,
    headers: Deserializer,
}

impl Formatter {
    pub fn new(args: &Args) -> Result<Self> {
        let flags = [("key", &args.key_deserializer), ("value", &args.value_deserializer)];
        let flags =
            flags.iter().filter_map(|(part, class)| Some(format!("{part}.deserializer={}", class.as_ref()?)));
        let pairs: Vec<_> = flags.chain(args.formatter_property.iter().cloned()).collect();
        let mut properties = Properties::load(args.formatter_config.as_deref(), &pairs)?;
        let mut columns = Vec::new();
        for (key, column) in [
            ("print.timestamp", Column::Timestamp),
            ("print.partition", Column::Partition),
            ("print.offset", Column::Offset),
            ("print.delivery", Column::Delivery),
            ("print.epoch", Column::Epoch),
            ("print.headers", Column::Headers),
            ("print.key", Column::Key),
            ("print.value", Column::Value),
        ] {
            columns.extend(properties.take_switch(key, matches!(column, Column::Value))?.then_some(column));
        }
        let mut deserializer =
            |key| properties.take(key).map_or(Ok(Deserializer::Raw), |class| Deserializer::parse(&class));
        let formatter = Self {
            style: if args.json {
                Style::Json
            } else {
                args.formatter.as_deref().map_or(Ok(Style::Columns), parse_style)?
            },
            columns,
            keys: deserializer("key.deserializer")?,
            values: deserializer("value.deserializer")?,
            headers: deserializer("headers.deserializer")?,
            column_separator: properties.take_or("key.separator", "\t"),
            line_separator: properties.take_or("line.separator", "\n"),
            headers_separator: properties.take_or("headers.separator", ","),
            null_literal: properties.take_or("null.literal", "null"),
        };
        properties.warn_of_the_rest("formatter");
        Ok(formatter)
    }

    pub fn write(&self, fetched: &Fetched, line: &mut Vec<u8>) -> Result<()> {
        match self.style {
            Style::Columns => {
                for (at, &column) in self.columns.iter().enumerate() {
                    self.write_column(column, fetched, line)?;
                    let separator = if at + 1 < self.columns.len() {
                        &self.column_separator
                    } else {
                        &self.line_separator
                    };
                    line.extend_from_slice(separator.as_bytes());
                }
            }
            Style::Json => writeln!(line, "{}", self.json(fetched)?)?,
            Style::Nothing => {}
            Style::GroupRecords { offsets } => {
                let (key, value) = (fetched.record.key.unwrap_or_default(), fetched.record.value);
                let record = group_records::decode(key, value, MemberBytes::Base64)?;
                if let Some(record) = record.filter(|record| record.is_offset == offsets) {
                    let value =
                        record.value.map(|(version, data)| json!({ "version": version, "data": data }));
                    writeln!(
                        line,
                        "{}",
                        json!({ "key": { "type": record.kind, "data": record.key }, "value": value })
                    )?;
                }
            }
        }
        Ok(())
    }

    fn write_column(&self, column: Column, fetched: &Fetched, line: &mut Vec<u8>) -> Result<()> {
        let record = &fetched.record;
        match column {
            Column::Timestamp => write!(line, "{}:{}", timestamp_type(fetched), record.timestamp)?,
            Column::Partition => write!(line, "Partition:{}", fetched.partition)?,
            Column::Offset => write!(line, "Offset:{}", record.offset)?,
            // Only share groups count deliveries.
            Column::Delivery => write!(line, "Delivery:NOT_PRESENT")?,
            Column::Epoch if fetched.leader_epoch < 0 => write!(line, "Epoch:NOT_PRESENT")?,
            Column::Epoch => write!(line, "Epoch:{}", fetched.leader_epoch)?,
            Column::Headers if record.headers.is_empty() => write!(line, "NO_HEADERS")?,
            Column::Headers => {
                for (at, (key, value)) in record.headers.enumerate() {
                    line.extend_from_slice(if at > 0 { self.headers_separator.as_bytes() } else { b"" });
                    line.extend_from_slice(key);
                    line.push(b':');
                    self.write_field(self.headers, value, line)?;
                }
            }
            Column::Key => self.write_field(self.keys, record.key, line)?,
            Column::Value => self.write_field(self.values, record.value, line)?,
        }
        Ok(())
    }

    fn write_field(
        &self,
        deserializer: Deserializer,
        field: Option<&[u8]>,
        line: &mut Vec<u8>,
    ) -> Result<()> {
        match field {
            Some(bytes) => line.extend_from_slice(&deserializer.text(bytes)?),
            None => line.extend_from_slice(self.null_literal.as_bytes()),
        }
        Ok(())
    }

    fn json(&self, fetched: &Fetched) -> Result<Value> {
        let record = &fetched.record;
        let headers = record
            .headers
            .map(|(key, value)| Ok(json!({ "key": json_bytes(key), "value": self.headers.json(value)? })));
        Ok(json!({
            "topic": fetched.topic,
            "partition": fetched.partition,
            "offset": record.offset,
            "timestamp": record.timestamp,
            "timestamp_type": timestamp_type(fetched),
            "headers": headers.collect::<Result<Vec<_>>>()?,
            "key": self.keys.json(record.key)?,
            "value": self.values.json(record.value)?,
        }))
    }
}

fn timestamp_type(fetched: &Fetched) -> &'static str {
    if fetched.log_append_time { "LogAppendTime" } else { "CreateTime" }
}

fn parse_style(class: &str) -> Result<Style> {
    let packages =
        ["org.apache.kafka.tools.consumer.", "kafka.tools.", "kafka.coordinator.group.GroupMetadataManager$"];
    Ok(match packages.iter().find_map(|package| class.strip_prefix(package)).unwrap_or(class) {
        "DefaultMessageFormatter" => Style::Columns,
        "NoOpMessageFormatter" => Style::Nothing,
        "OffsetsMessageFormatter" => Style::GroupRecords { offsets: true },
        "GroupMetadataMessageFormatter" => Style::GroupRecords { offsets: false },
        _ => bail!(
            "the formatter {class:?} is not supported. `millrace consume --help` lists those built in, and --json prints every field"
        ),
    })
}
