//! `millrace-bench run`: takes the workloads in turn, and saves each one's result.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, ensure};

use crate::cluster::{self, Spec};
use crate::contest::{Contest, Terms};
use crate::options::Options;
use crate::pool::Pool;
use crate::report;
use crate::results::{System, WorkloadResult};
use crate::rig::{self, Rig};
use crate::store::{self, Store};
use crate::tls::Tls;
use crate::workload::{Kind, Variant, Workload};

const QUICK_RUNS: u32 = 2;
const QUICK_WARMUP_PERCENT: u32 = 50;
const MOST_WARMUP_PERCENT: u32 = 1000;

/// A workload, and why it does not run on some of its systems.
type Entry = (Workload, Vec<String>);

pub fn run(options: &Options) -> anyhow::Result<()> {
    let workloads = choose(options)?;
    let existing = options.existing_clusters();
    let mut sizes = Vec::new();
    for (&system, bootstrap) in &existing {
        let brokers =
            cluster::count_brokers(bootstrap).with_context(|| format!("--{}-bootstrap", system.key()))?;
        sizes.push((system, brokers));
    }
    let data = options.data_dir.clone().unwrap_or_else(|| rig::repository().join("target/bench"));
    let mut rig = Rig::set_up(options.bin_dir.clone(), &data, options.longest_load())?;
    let fits = |workload: &Workload| workload.min_cpus <= rig.broker_cpus.len();
    let entries: Vec<_> = workloads.into_iter().filter(fits).map(|it| admit(it, &sizes)).collect();
    ensure!(
        !entries.is_empty(),
        "no chosen workload runs on these systems and {} CPUs",
        rig.broker_cpus.len()
    );
    if entries.iter().any(|(workload, _)| workload.load.has_tls) {
        rig.tls = Some(Tls::create_in(rig.data.path())?);
    }
    let starts_kafka = !existing.contains_key(&System::Kafka)
        && entries.iter().any(|(workload, _)| workload.systems.contains(&System::Kafka));
    if starts_kafka || entries.iter().any(|(workload, _)| workload.load.uses_kafka_tools) {
        rig::output_of(rig::kafka_script().arg("setup").stderr(Stdio::inherit()))?;
    }

    let mut store = Store::open(options, &rig, starts_kafka)?;
    let most_percent = if options.quick { QUICK_WARMUP_PERCENT } else { MOST_WARMUP_PERCENT };
    let pool = Pool::new(&rig, existing, options.warm_up.unwrap_or(options.scale.min(most_percent)));
    let finished =
        run_all(Contest { rig: &rig, pool, peak: options.peak.map(f64::from) }, &entries, &mut store);
    print!("{}", report::table(&store.own, &options.systems()));
    store.write_report()?;
    finished?;
    if options.is_full_run() && options.out.is_none() && options.update.is_none() {
        let published = rig::repository().join("results");
        store.publish(&published)?;
        store.folder = published;
    }
    eprintln!("Took {:.0} s. The report is in {}", store.own.duration_s, store.folder.display());
    let failed = store.own.workloads.iter().filter(|(_, result)| result.error.is_some());
    let failed: Vec<_> = failed.map(|(name, _)| name.as_str()).collect();
    ensure!(failed.is_empty(), "these workloads failed: {}", failed.join(", "));
    Ok(())
}

fn choose(options: &Options) -> anyhow::Result<Vec<Workload>> {
    let folder = options.workloads.clone().unwrap_or_else(|| rig::repository().join("bench/workloads"));
    let mut workloads = Workload::load_all(&folder, &options.only)?;
    for workload in &mut workloads {
        let quick_runs = options.quick.then(|| workload.runs.min(QUICK_RUNS));
        workload.resize(options.runs.or(quick_runs), options.scale);
        workload.systems.retain(|system| options.systems().contains(system));
    }
    let is_wanted = |it: &Workload| it.is_quick || !options.quick || !options.only.is_empty();
    workloads.retain(|workload| is_wanted(workload) && !workload.systems.is_empty());
    Ok(workloads)
}

/// Leaves out the existing clusters, given with their sizes, that cannot run the workload.
fn admit(mut workload: Workload, existing: &[(System, usize)]) -> Entry {
    let mut notes = Vec::new();
    for &(system, brokers) in existing {
        if !workload.systems.contains(&system) {
            continue;
        }
        let only_loads =
            matches!(workload.kind, Kind::Produce { expects_deletion: false, .. } | Kind::Consume { .. });
        let obstacle = if !only_loads
            || workload.is_fresh
            || workload.load.has_tls
            || !workload.settings_of(system.key()).is_empty()
        {
            Some("this workload needs brokers of its own")
        } else {
            (brokers < workload.brokers as usize).then_some("it has too few brokers")
        };
        let name = system.name();
        notes.push(match obstacle {
            Some(obstacle) => format!("The existing {name} cluster is left out: {obstacle}."),
            None => format!(
                "{name} is an existing cluster of {brokers}, so it has no figures for CPU and memory."
            ),
        });
        workload.systems.retain(|&other| other != system || obstacle.is_none());
        // The loop would measure this machine, and not the cluster's.
        workload.has_bare_loop = false;
    }
    (workload, notes)
}

/// A workload's failure is saved as its result. Only an interruption, or a failure to save, ends the run.
fn run_all(mut contest: Contest, entries: &[Entry], store: &mut Store) -> anyhow::Result<()> {
    let mut remaining = entries;
    for family in entries.chunk_by(|a, b| a.0.family() == b.0.family()) {
        let mut terms: Option<Terms> = None;
        for (workload, notes) in family {
            remaining = &remaining[1..];
            let started = Instant::now();
            let mut result = blank_result(workload, notes, store);
            let mut attempt = || {
                // The middle point speaks for all.
                let terms = match &terms {
                    Some(terms) => terms,
                    None => terms.insert(contest.agree_terms(&family[family.len() / 2].0)?),
                };
                contest.hold(workload, terms, result.clone())
            };
            let mut histograms = Vec::new();
            match attempt() {
                Ok(figures) => (result, histograms) = figures,
                Err(error) => {
                    ensure!(!contest.rig.is_interrupted(), "interrupted");
                    eprintln!("error: workload {}: {error:#}", workload.name);
                    result.error = Some(format!("{error:#}"));
                    contest.pool.end_the_one_in_use();
                }
            }
            result.duration_s = started.elapsed().as_secs_f64();
            eprintln!("{}: took {:.0} s", workload.name, result.duration_s);
            store.add(&workload.name, result, &histograms)?;
            tidy_up(&mut contest, remaining)?;
        }
    }
    Ok(())
}

/// A cluster that can't be made ready for the next workload is ended, and the figures stand.
fn tidy_up(contest: &mut Contest, remaining: &[Entry]) -> anyhow::Result<()> {
    contest.pool.retain(|spec| remaining.iter().any(|(later, _)| needs(later, spec)));
    while let Err(error) = contest.pool.delete_topics() {
        ensure!(!contest.rig.is_interrupted(), "interrupted");
        eprintln!("warning: cannot delete the workload's topics: {error:#}");
        contest.pool.end_the_one_in_use();
    }
    Ok(())
}

fn needs(workload: &Workload, spec: &Spec) -> bool {
    let variants = workload.variant.map_or(vec![Variant::Default, Variant::Tuned], |variant| vec![variant]);
    workload.systems.contains(&spec.system)
        && variants.into_iter().any(|variant| Spec::of(workload, spec.system, variant) == *spec)
}

fn blank_result(workload: &Workload, notes: &[String], store: &Store) -> WorkloadResult {
    WorkloadResult {
        title: workload.title.clone(),
        kind: workload.kind.key().to_owned(),
        order: workload.order,
        brokers: workload.brokers,
        driver: if workload.load.uses_kafka_tools { "kafka-tools" } else { "loadgen" }.to_owned(),
        sweep: workload.sweep.clone(),
        reported: workload.reported.iter().map(|measure| measure.key.to_owned()).collect(),
        targets: workload.targets.clone(),
        commit: store.own.commit.clone(),
        started: Some(store::now()),
        arguments: store.own.arguments.clone(),
        notes: workload.note.iter().chain(notes).cloned().collect(),
        ..WorkloadResult::default()
    }
}
