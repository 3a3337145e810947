//! From a properties file to its workloads.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use millrace_wire::properties;

use super::keys::Keys;
use super::{Kind, Load, Offer, Variant, Workload};
use crate::measure::{self, Measure};
use crate::results::{Baseline, Point, System, Target};

const DEFAULT_PARTITIONS: i32 = 100;
/// After those that come with the suite.
const DEFAULT_ORDER: u32 = 1000;
const IDLING: Duration = Duration::from_secs(10);

pub fn file(name: &str, text: &[u8]) -> anyhow::Result<Vec<Workload>> {
    let pairs = properties::parse(text)?.into_iter();
    let mut keys = Keys(pairs.map(|pair| (pair.key, pair.value.trim().to_owned())).collect());
    let Some(sweep) = keys.optional::<String>("sweep")? else { return Ok(vec![workload(name, keys)?]) };
    let label: String = keys.required("sweep.label")?;
    let values: Vec<_> = sweep.split(',').map(str::trim).collect();
    for (index, value) in values.iter().enumerate() {
        // A point's name goes into the names of files.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-.".contains(letter);
        ensure!(!value.is_empty() && value.chars().all(is_plain), "sweep cannot have the point {value:?}");
        ensure!(!values[..index].contains(value), "sweep has the point {value} twice");
    }
    let is_astray = |key: &&String| key.split_once('@').is_some_and(|(_, point)| !values.contains(&point));
    if let Some(key) = keys.0.keys().find(is_astray) {
        bail!("{key} names no point of the sweep");
    }
    let at = |(index, &value): (usize, &&str)| {
        let point = Point { workload: name.to_owned(), label: label.clone(), value: value.to_owned(), index };
        let workload = workload(&format!("{name}@{value}"), Keys::at(&keys.0, value));
        Ok(Workload { sweep: Some(point), ..workload.with_context(|| format!("at the point {value}"))? })
    };
    values.iter().enumerate().map(at).collect()
}

fn workload(name: &str, mut keys: Keys) -> anyhow::Result<Workload> {
    let kind = kind(&mut keys)?;
    let load = load(&kind, &mut keys)?;
    let is_trio = matches!(kind, Kind::Failover { .. } | Kind::IdleCluster { .. });
    let times_a_start = matches!(kind, Kind::Start | Kind::Recovery);
    let is_timed = matches!(kind, Kind::Produce { .. } | Kind::Consume { .. });
    let brokers = match (is_trio, times_a_start) {
        (true, _) => 3,
        (_, true) => 1,
        _ => keys.choice("brokers", &[("1", 1), ("3", 3)])?.unwrap_or(1),
    };
    let systems = keys.choice("system", &[("millrace", System::Millrace), ("kafka", System::Kafka)])?;
    let variants = [("trial", None), ("default", Some(Variant::Default)), ("tuned", Some(Variant::Tuned))];
    let measures = measure::of_kind(&kind);
    let find = |key: &str| {
        let found = measures.iter().find(|measure| measure.key == key.trim());
        found.copied().with_context(|| format!("this kind of workload does not measure {key:?}"))
    };
    let mut workload = Workload {
        name: name.to_owned(),
        title: keys.required("title")?,
        note: keys.optional("note")?,
        order: keys.optional("order")?.unwrap_or(DEFAULT_ORDER),
        sweep: None,
        brokers,
        systems: systems.map_or(vec![System::Millrace, System::Kafka], |system| vec![system]),
        variant: if is_trio || times_a_start {
            Some(Variant::Default)
        } else {
            keys.choice("tuning", &variants)?.flatten()
        },
        is_fresh: times_a_start || matches!(kind, Kind::IdleCluster { .. }) || keys.flag("fresh")?,
        is_quick: keys.flag("quick")?,
        has_bare_loop: is_timed && brokers == 1 && !load.uses_kafka_tools && keys.flag("bare")?,
        min_cpus: keys.optional("min.cpus")?.unwrap_or(1),
        runs: keys.required::<NonZeroU32>("runs")?.get(),
        warmup_runs: if is_timed { keys.optional("warmup.runs")?.unwrap_or(0) } else { 0 },
        reported: keys.required::<String>("report")?.split(',').map(find).collect::<Result<_, _>>()?,
        targets: targets(keys.under(&["target."]), find)?,
        settings: keys.under(&["millrace.", "kafka.", "topic."]),
        kind,
        load,
    };
    if let Some(unknown) = keys.0.keys().next() {
        bail!("{unknown} is not a key of this kind of workload");
    }
    let suits_tls = workload.brokers == 1 && !workload.is_fresh && !workload.has_bare_loop;
    ensure!(suits_tls || !workload.load.has_tls, "tls=true needs one broker, and neither fresh nor bare");
    let row_of = |target: &Target| workload.reported.iter().position(|it| it.key == target.measure);
    ensure!(workload.targets.iter().all(|it| row_of(it).is_some()), "report must name each target's measure");
    workload.targets.sort_by_key(|target| (row_of(target), target.against != Baseline::Kafka));
    let needs_bare_loop = workload.targets.iter().any(|target| target.against == Baseline::Bare);
    ensure!(workload.has_bare_loop || !needs_bare_loop, "a target against the bare loop needs bare=true");
    Ok(workload)
}

fn kind(keys: &mut Keys) -> anyhow::Result<Kind> {
    Ok(match keys.required::<String>("kind")?.as_str() {
        "produce" => Kind::Produce {
            offer: match keys.optional::<NonZeroU32>("load.percent")? {
                Some(percent) => {
                    let duration = Duration::from_millis(keys.required::<NonZeroU64>("duration.ms")?.get());
                    Some(Offer { percent: percent.get(), duration })
                }
                None => None,
            },
            expects_deletion: keys.flag("expect.deletion")?,
            reads_back: keys.flag("read.back")?,
        },
        "consume" => Kind::Consume { consumers: keys.optional("consumers")?.map_or(1, NonZeroU32::get) },
        "drain" => Kind::Drain { backlog: keys.required::<NonZeroU64>("backlog.records")?.get() },
        "start" => Kind::Start,
        "recovery" => Kind::Recovery,
        "failover" => Kind::Failover {
            after: Duration::from_millis(keys.required("kill.after.ms")?),
            spinners_per_cpu: keys.required::<u8>("spinners.per.cpu")?.into(),
        },
        "idle-cluster" => Kind::IdleCluster { idling: IDLING },
        other => bail!(
            "kind must be produce, consume, drain, start, recovery, failover or idle-cluster, not {other:?}"
        ),
    })
}

fn load(kind: &Kind, keys: &mut Keys) -> anyhow::Result<Load> {
    let records = match kind {
        Kind::Start => return Ok(Load::default()),
        Kind::IdleCluster { .. } => 1,
        _ => keys.required::<NonZeroU64>("records")?.get(),
    };
    let words = |text: String| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let mut flags = words(keys.required("loadgen")?);
    let consumer_flags = match kind {
        Kind::Consume { .. } | Kind::Drain { .. } | Kind::Produce { reads_back: true, .. } => {
            keys.optional("loadgen.consume")?.map(words).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let mut own =
        Keys(["--partitions", "--throughput"].iter().filter_map(|it| take(&mut flags, it)).collect());
    let drivers = [("loadgen", false), ("kafka-tools", true)];
    let has_a_choice = matches!(kind, Kind::Produce { offer: None, .. } | Kind::Consume { .. });
    Ok(Load {
        records,
        partitions: own.optional("--partitions")?.unwrap_or(DEFAULT_PARTITIONS),
        rate: own.optional("--throughput")?.filter(|&rate| rate > 0.0),
        flags,
        consumer_flags,
        has_text_payload: keys.choice("payload", &[("text", ())])?.is_some(),
        has_tls: matches!(kind, Kind::Produce { .. } | Kind::Consume { .. }) && keys.flag("tls")?,
        uses_kafka_tools: has_a_choice && keys.choice("driver", &drivers)?.unwrap_or(false),
    })
}

/// Removes `FLAG VALUE` or `FLAG=VALUE`.
fn take(flags: &mut Vec<String>, flag: &str) -> Option<(String, String)> {
    let at = flags.iter().position(|word| word.split('=').next() == Some(flag))?;
    let value = match flags.remove(at).split_once('=') {
        Some((_, value)) => value.to_owned(),
        None if at < flags.len() => flags.remove(at),
        None => String::new(),
    };
    Some((flag.to_owned(), value))
}

/// From `target.MEASURE=RATIO` and `target.MEASURE.BASELINE=RATIO`.
fn targets(
    keys: BTreeMap<String, String>,
    find: impl Fn(&str) -> anyhow::Result<Measure>,
) -> anyhow::Result<Vec<Target>> {
    let target = |(key, value): (String, String)| {
        let rest = &key["target.".len()..];
        let (measure, baseline) = rest.split_once('.').unwrap_or((rest, "kafka"));
        let against = match baseline {
            "kafka" => Baseline::Kafka,
            "bare" => Baseline::Bare,
            own => Baseline::Own(find(own)?.key.to_owned()),
        };
        let ratio =
            ratio(&value).with_context(|| format!("{key} must be like 5, 0.8 or 1/3, not {value:?}"))?;
        Ok(Target { measure: find(measure)?.key.to_owned(), ratio, against })
    };
    keys.into_iter().map(target).collect()
}

fn ratio(text: &str) -> Option<f64> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    let ratio = above.trim().parse::<f64>().ok()? / below.trim().parse::<f64>().ok()?;
    (ratio.is_finite() && ratio > 0.0).then_some(ratio)
}
