//! What the mutants' fates add up to.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Context;
use crashgate_gate::report::evidence::{Evidence, Job, Table};
use crashgate_gate::report::text::grouped;
use serde::Deserialize;
use serde_json::json;

use super::Args;
use super::area::{AREAS, STORE};
use super::mutant::{Fate, Mutant};

/// For the store, whose release a report decides. In the checkers, each survivor needs only its reason.
const CAUGHT_PERCENT_MIN: usize = 97;
const REASONS_FILE: &str = "xtask/survivors.toml";
const ABOUT: &str = "cargo-mutants proposed the changes. The areas took turns in the sample, whatever their size. Each mutant was \
put once to the tests of its area and, in the store, the reference model and the gate, to the quick profile. One that makes these take over four times as long, plus 10 s, has timed out, which counts \
as caught. One that does not compile is unviable, and counts for nothing.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reasons {
    #[serde(default)]
    survivor: Vec<Reason>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reason {
    file: String,
    mutant: String,
    reason: String,
}

impl Reasons {
    pub fn read() -> anyhow::Result<Reasons> {
        let read = || {
            anyhow::Ok(toml::from_str(&std::fs::read_to_string(
                crate::root().join(REASONS_FILE),
            )?)?)
        };
        read().with_context(|| format!("cannot read {REASONS_FILE}"))
    }

    pub fn of(&self, mutant: &Mutant) -> Option<&str> {
        let listed = self
            .survivor
            .iter()
            .find(|it| it.file == mutant.file && it.mutant == mutant.change());
        listed.map(|it| it.reason.as_str())
    }
}

/// It displays as `2 of 3 (66.6%)`.
struct Score {
    caught: usize,
    viable: usize,
}

impl Score {
    fn of<'a>(fates: impl Iterator<Item = &'a Fate> + Clone) -> Score {
        let viable = fates.filter(|fate| **fate != Fate::Unviable);
        let caught = viable.clone().filter(|fate| **fate != Fate::Survived);
        Score {
            caught: caught.count(),
            viable: viable.count(),
        }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Score { caught, viable } = *self;
        let percent = crate::percent(caught as u64, viable as u64);
        write!(f, "{caught} of {viable} ({percent}%)")
    }
}

pub fn evidence(
    args: &Args,
    listed: usize,
    tried: &[(&Mutant, &Fate)],
    reasons: &Reasons,
) -> Evidence {
    let mut survivors: Vec<_> = tried
        .iter()
        .filter(|(_, fate)| **fate == Fate::Survived)
        .map(|it| it.0)
        .collect();
    survivors.sort_by_key(|it| &it.name);
    let [store, checkers] = [true, false].map(|is_store| {
        let of_part = tried
            .iter()
            .filter(|(mutant, _)| (mutant.area().name == STORE) == is_store);
        Score::of(of_part.map(|(_, fate)| *fate))
    });

    let is_too_few = store.caught * 100 < store.viable * CAUGHT_PERCENT_MIN;
    let too_few = is_too_few.then(|| {
        format!("in the store {store} were caught, and the least is {CAUGHT_PERCENT_MIN}%")
    });
    let unexplained = survivors.iter().filter(|it| reasons.of(it).is_none());
    let unexplained =
        unexplained.map(|it| format!("{REASONS_FILE} gives no reason for {}", it.name));
    let gaps = [
        args.only
            .as_ref()
            .map(|only| format!("only the mutants whose names contain {only} were tried")),
        (store.viable == 0).then(|| "no mutant of the store was viable".into()),
    ];
    let failures = too_few.into_iter().chain(unexplained).collect();
    let mut evidence = Evidence::new(Job::Mutants, failures, gaps.into_iter().flatten().collect());

    let scope = match tried.len() < listed {
        true => format!(
            "a seeded sample of {} from {}",
            grouped(tried.len() as u64),
            grouped(listed as u64)
        ),
        false => format!("all {}", grouped(listed as u64)),
    };
    evidence.summary = format!(
        "Of small changes to the code, the tests caught {store} in the store and {checkers} in the checkers. That is the \
         first pass over {scope}, less those that do not compile. To pass, {CAUGHT_PERCENT_MIN}% must be caught in the store, \
         and each survivor must have a reason."
    );
    // One figure for all the checkers would hide an area whose tests catch little.
    if let Some((area, score)) = weakest_area(tried) {
        evidence.summary += &format!(" The weakest area is {area}, with {score}.");
    }
    let sample = args
        .sample
        .map(|count| format!(" --sample {count} --seed {}", args.seed));
    evidence.command = format!("cargo xtask mutants{}", sample.unwrap_or_default());
    let row = |it: &&Mutant| {
        [
            json!(it.name),
            json!(reasons.of(it).unwrap_or("none is given")),
        ]
    };
    evidence.tables = vec![
        by_area(tried),
        Table::new(
            "The survivors.",
            ["Mutant", "Reason"],
            survivors.iter().map(row),
        ),
    ];
    evidence
}

/// Of the areas with a survivor, the one where the smallest share was caught.
fn weakest_area(tried: &[(&Mutant, &Fate)]) -> Option<(&'static str, Score)> {
    let scores = AREAS.iter().map(|area| {
        let of_area = tried.iter().filter(|(mutant, _)| area.holds(&mutant.file));
        (area.name, Score::of(of_area.map(|(_, fate)| *fate)))
    });
    scores
        .filter(|(_, score)| score.caught < score.viable)
        .min_by(|(_, one), (_, other)| {
            (one.caught * other.viable).cmp(&(other.caught * one.viable))
        })
}

fn by_area(tried: &[(&Mutant, &Fate)]) -> Table {
    let mut areas = BTreeMap::<&str, [u64; 4]>::new();
    for (mutant, fate) in tried {
        areas.entry(mutant.area().name).or_default()[match fate {
            Fate::Caught { .. } => 0,
            Fate::TimedOut { .. } => 1,
            Fate::Survived => 2,
            Fate::Unviable => 3,
        }] += 1;
    }
    let row = |(area, [caught, timed_out, survived, unviable]): (&str, [u64; 4])| {
        [
            json!(area),
            json!(caught),
            json!(timed_out),
            json!(survived),
            json!(unviable),
        ]
    };
    let golden = if super::trial::has_golden_files() {
        "took part"
    } else {
        "were skipped"
    };
    let about = format!("{ABOUT} The tests on golden files {golden}.");
    Table::new(
        &about,
        ["Code", "Caught", "Timed out", "Survived", "Unviable"],
        areas.into_iter().map(row),
    )
}

#[cfg(test)]
mod tests {
    use crash_replay::Verdict;

    use super::super::mutant::example;
    use super::*;

    #[test]
    fn a_pass_needs_97_percent_of_the_store_and_a_reason_for_each_survivor() {
        let reasons: Reasons = toml::from_str(
            "survivor = [{file='src/store/a.rs', mutant='known', reason='why'},
                {file='model/src/a.rs', mutant='known', reason='why'}]",
        )
        .unwrap();
        let args = Args {
            sample: None,
            seed: 1,
            only: None,
            resume: false,
            jobs: None,
        };
        let verdict = |caught: usize, file: &str, change: &str| {
            let (in_store, survivor) = (example("src/store/a.rs", "any"), example(file, change));
            let killed = Fate::Caught { by: "tests".into() };
            let mut tried = vec![(&in_store, &killed); caught];
            tried.extend([(&survivor, &Fate::Survived), (&in_store, &Fate::Unviable)]);
            evidence(&args, tried.len(), &tried, &reasons).verdict
        };
        assert_eq!(verdict(33, "src/store/a.rs", "known"), Verdict::Pass);
        assert_eq!(verdict(32, "src/store/a.rs", "known"), Verdict::Fail);
        assert_eq!(verdict(99, "src/store/a.rs", "new"), Verdict::Fail);
        assert_eq!(verdict(1, "model/src/a.rs", "known"), Verdict::Pass);
        assert_eq!(verdict(99, "model/src/a.rs", "new"), Verdict::Fail);
        assert_eq!(
            evidence(&args, 0, &[], &reasons).verdict,
            Verdict::Incomplete
        );
    }

    #[test]
    fn the_weakest_area_has_the_smallest_share_caught() {
        let (in_store, in_model) = (example("src/store/a.rs", ""), example("model/src/a.rs", ""));
        let killed = Fate::Caught { by: "tests".into() };
        let mut tried = vec![(&in_store, &killed); 3];
        tried.extend([(&in_model, &killed), (&in_model, &Fate::Unviable)]);
        assert!(weakest_area(&tried).is_none());

        tried.extend([&in_store, &in_store, &in_model].map(|it| (it, &Fate::Survived)));
        let (area, score) = weakest_area(&tried).unwrap();
        assert_eq!(
            format!("{area}: {score}"),
            "the reference model: 1 of 2 (50%)"
        );
    }

    #[test]
    fn the_committed_reasons_can_be_read() {
        Reasons::read().unwrap();
    }
}
