//! The method: choose Kafka's settings, warm up, then let the systems take turns.

use std::collections::BTreeMap;

use anyhow::Context;

use crate::cluster::Spec;
use crate::kinds::{Outcome, Purpose, Turn, bare_loop};
use crate::measure::{COMPILING, Measure, RATE};
use crate::pool::Pool;
use crate::results::{Spread, System, SystemResult, Tuning, WorkloadResult};
use crate::rig::Rig;
use crate::store::{HistogramFile, histogram_path};
use crate::warm_up;
use crate::workload::{Kind, Variant, Workload};

/// Of each of Kafka's settings, in turn.
const PEAK_RUNS: usize = 3;

pub struct Contest<'a> {
    pub rig: &'a Rig,
    pub pool: Pool<'a>,
    /// From `--peak`.
    pub peak: Option<f64>,
}

/// What all points of a sweep share.
pub struct Terms {
    variant: Variant,
    tuning: Tuning,
    /// Records per second, and whose they are.
    peak: Option<(f64, &'static str)>,
}

impl Contest<'_> {
    pub fn agree_terms(&mut self, workload: &Workload) -> anyhow::Result<Terms> {
        let has_choice =
            workload.systems.contains(&System::Kafka) && !self.pool.existing.contains_key(&System::Kafka);
        let variants = match workload.variant {
            None if has_choice => vec![Variant::Default, Variant::Tuned],
            fixed => vec![fixed.unwrap_or(Variant::Default)],
        };
        let peak = self.find_peak(workload, &variants)?;
        let mut workload = workload.offered(peak.map(|(rate, _)| rate));
        // A short run of Kafka's tools is mostly the start of their JVM.
        workload.load.uses_kafka_tools = false;
        let workload = &workload;
        let measure = workload.reported[0];
        let mut figures = Vec::new();
        for &variant in variants.iter().filter(|_| variants.len() > 1) {
            for _ in 0..workload.warmup_runs {
                self.turn(workload, System::Kafka, variant, Purpose::Trial)?;
            }
            let outcome = self.turn(workload, System::Kafka, variant, Purpose::Trial)?;
            figures.push((variant, value_of(&outcome, measure)?));
        }
        let variant = better(&figures, measure).unwrap_or(variants[0]);
        for &loser in variants.iter().filter(|&&other| other != variant) {
            self.pool
                .turn_to(&Spec::of(workload, System::Kafka, loser), workload)?
                .delete_topics(self.rig)?;
        }
        let trials =
            figures.into_iter().map(|(variant, figure)| (variant.key().to_owned(), figure)).collect();
        let tuning = Tuning { chosen: variant.key().to_owned(), measure: measure.key.to_owned(), trials };
        Ok(Terms { variant, tuning, peak })
    }

    /// Kafka's rate for the same load unthrottled, with its faster settings. Without Kafka, Millrace's.
    fn find_peak(
        &mut self,
        workload: &Workload,
        variants: &[Variant],
    ) -> anyhow::Result<Option<(f64, &'static str)>> {
        let (Kind::Produce { offer: Some(_), .. }, Some(&system)) = (&workload.kind, workload.systems.last())
        else {
            return Ok(None);
        };
        if let Some(given) = self.peak {
            return Ok(Some((given, "the command line")));
        }
        let mut peak = 0.0;
        for &variant in variants {
            let run = |_| value_of(&self.turn(workload, system, variant, Purpose::WarmUp)?, RATE);
            let rates = (0..PEAK_RUNS).map(run).collect::<Result<_, _>>()?;
            peak = Spread::of(rates).map_or(peak, |spread| spread.median.max(peak));
            self.pool.delete_topics()?;
        }
        Ok(Some((peak, system.name())))
    }

    /// Returns `result` with the figures.
    pub fn hold(
        &mut self,
        workload: &Workload,
        terms: &Terms,
        mut result: WorkloadResult,
    ) -> anyhow::Result<(WorkloadResult, Vec<HistogramFile>)> {
        let workload = &workload.offered(terms.peak.map(|(rate, _)| rate));
        if let Some((rate, source)) = terms.peak {
            result.notes.push(format!("The peak is {rate:.0} records/s, from {source}."));
        }
        let mut outcomes = BTreeMap::<System, Vec<Outcome>>::new();
        for &system in &workload.systems {
            // A Kafka that went through the trial has had its warm-up.
            let is_warm =
                system == System::Kafka && !terms.tuning.trials.is_empty() && workload.sweep.is_none();
            for _ in (0..workload.warmup_runs).filter(|_| !is_warm) {
                self.turn(workload, system, terms.variant, Purpose::WarmUp)?;
            }
        }
        self.let_kafka_compile(workload, terms.variant)?;
        for _ in 0..workload.runs {
            for &system in &workload.systems {
                let outcome = self.turn(workload, system, terms.variant, Purpose::Result)?;
                outcomes.entry(system).or_default().push(outcome);
            }
            if workload.has_bare_loop && !workload.systems.is_empty() {
                let models = workload.systems.iter().filter_map(|system| Some(&outcomes[system].last()?.run));
                let bystanders = self.pool.pause_all_but(None)?;
                let outcome = bare_loop::run(self.rig, workload, &models.collect::<Vec<_>>(), &bystanders)?;
                announce(workload, System::Bare.name(), &outcome);
                outcomes.entry(System::Bare).or_default().push(outcome);
            }
        }

        let mut files = Vec::new();
        let reports_latency = workload.reported.iter().any(|measure| measure.key.contains("_p99"));
        for (system, outcomes) in outcomes {
            let mut runs = Vec::new();
            for Outcome { mut run, histograms, note } in outcomes {
                if let Some(log) = histograms.filter(|_| reports_latency) {
                    let path = histogram_path(&workload.name, system, runs.len());
                    files.push((run.histograms.insert(path).clone(), log));
                }
                let note = note.map(|note| {
                    format!("{}{} {note}", if system == System::Bare { "The " } else { "" }, system.name())
                });
                result.notes.extend(note.filter(|note| !result.notes.contains(note)));
                runs.push(run);
            }
            let existing_cluster = self.pool.existing.get(&system).cloned();
            let tuning =
                (system == System::Kafka && existing_cluster.is_none()).then(|| terms.tuning.clone());
            let figures = SystemResult { tuning, existing_cluster, ..SystemResult::of(runs) };
            let compiling = figures.measures.get(COMPILING.key).map(|spread| spread.median);
            if let Some(percent) = compiling.filter(|_| !workload.is_fresh && !warm_up::is_settled(compiling))
            {
                result.notes.push(format!("Kafka's compilers still took {percent:.0}% of its CPU time."));
            }
            if system != System::Bare && figures.existing_cluster.is_none() {
                let missing = workload.reported.iter().find(|it| !figures.measures.contains_key(it.key));
                missing.map_or(Ok(()), |&measure| Err(not_measured(measure)))?;
            }
            result.set(system, figures);
        }
        Ok((result, files))
    }

    /// Each kind of load sends the JVM down paths that it has yet to compile, or must compile again.
    fn let_kafka_compile(&mut self, workload: &Workload, variant: Variant) -> anyhow::Result<()> {
        let is_ours =
            workload.systems.contains(&System::Kafka) && !self.pool.existing.contains_key(&System::Kafka);
        if !is_ours
            || workload.is_fresh
            || !matches!(workload.kind, Kind::Produce { .. } | Kind::Consume { .. })
        {
            return Ok(());
        }
        let (longest, purpose) = match workload.targets.is_empty() {
            true => (warm_up::FOR_ANY_WORKLOAD, Purpose::BriefWarmUp),
            false => (warm_up::FOR_A_TARGET, Purpose::WarmUp),
        };
        let mut workload = workload.clone();
        workload.load.uses_kafka_tools = false;
        warm_up::until_settled(longest * self.pool.warmup_percent / 100, || {
            let outcome = self.turn(&workload, System::Kafka, variant, purpose)?;
            Ok(outcome.run.values.get(COMPILING.key).copied())
        })
    }

    fn turn(
        &mut self,
        workload: &Workload,
        system: System,
        variant: Variant,
        purpose: Purpose,
    ) -> anyhow::Result<Outcome> {
        let spec = Spec::of(workload, system, variant);
        let cluster = self.pool.turn_to(&spec, workload)?;
        let name = cluster.name();
        let outcome = Turn { rig: self.rig, workload, cluster, purpose }.run()?;
        let aside = match purpose {
            Purpose::WarmUp | Purpose::BriefWarmUp => " (warm-up)",
            Purpose::Trial => " (trial)",
            Purpose::Result => "",
        };
        announce(workload, &format!("{name}{aside}"), &outcome);
        if workload.kind == Kind::Start {
            self.pool.retain(|other| *other != spec);
        }
        Ok(outcome)
    }
}

fn value_of(outcome: &Outcome, measure: Measure) -> anyhow::Result<f64> {
    outcome.run.values.get(measure.key).copied().with_context(|| not_measured(measure))
}

fn not_measured(measure: Measure) -> anyhow::Error {
    anyhow::anyhow!("the workload's load does not measure {}", measure.key)
}

fn better(figures: &[(Variant, f64)], measure: Measure) -> Option<Variant> {
    let cost = |figure: f64| if measure.more_is_better { -figure } else { figure };
    figures.iter().min_by(|a, b| cost(a.1).total_cmp(&cost(b.1))).map(|&(variant, _)| variant)
}

fn announce(workload: &Workload, who: &str, outcome: &Outcome) {
    let mut measures = workload.reported.clone();
    measures.extend([RATE, COMPILING].into_iter().filter(|extra| !workload.reported.contains(extra)));
    let describe = |measure: &Measure| {
        let value = outcome.run.values.get(measure.key)?;
        Some(format!("{value:.*} {}", if *value < 100.0 { 2 } else { 0 }, measure.label))
    };
    let mut parts: Vec<_> = measures.iter().filter_map(describe).collect();
    parts.extend(outcome.run.limited_by.iter().map(|limit| format!("limited by {limit:?}").to_lowercase()));
    eprintln!("{}, {who}: {}", workload.name, parts.join("; "));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::ACK_P99;

    #[test]
    fn the_better_figure_wins_the_trial() {
        let figures = [(Variant::Default, 2.0), (Variant::Tuned, 3.0)];
        assert_eq!(better(&figures, RATE), Some(Variant::Tuned));
        assert_eq!(better(&figures, ACK_P99), Some(Variant::Default));
    }
}
