//! One report of several runs of checks and stores, or of their shards, and what a release may require of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Context;
use crash_replay::Verdict;
use crashgate_gate::report::{Profile, Report};
use itertools::Itertools;
use serde_json::Value;

use super::{Checked, ProgramReport};

impl ProgramReport {
    /// `None` if the file is no report of checks or stores. Whoever reads it next says what it is instead.
    pub(crate) fn read(file: &Path) -> anyhow::Result<Option<Self>> {
        let json: Option<Value> = fs::read(file)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let ours = json.filter(|json| json["source"] == "check" && json["checks"].is_array());
        let report = ours.map(serde_json::from_value).transpose();
        report.with_context(|| format!("cannot read {}", file.display()))
    }

    /// The report of one Rust test alone.
    pub(crate) fn of_test(test: Report) -> Self {
        let (commit, profile) = (test.commit().map(String::from), test.profile().to_string());
        Self::new(Vec::new(), vec![test], commit, Some(profile), None)
    }

    /// `Err` says why the parts are not whole runs of one commit.
    pub(crate) fn merge(parts: Vec<Self>) -> Result<Self, String> {
        let commits: BTreeSet<_> = parts.iter().map(|part| part.commit.clone()).collect();
        if commits.len() > 1 {
            let names = commits.iter().map(|it| it.as_deref().unwrap_or("none"));
            return Err(format!(
                "the parts are of different commits: {}",
                names.format(", ")
            ));
        }
        // Checks and stores are split by different commands.
        let shards = parts.iter().filter_map(|part| {
            let (index, count) = part.shard?.parts();
            Some(((part.checks.iter().any(|it| it.is_store), count), index))
        });
        for ((_, count), given) in shards.into_group_map() {
            if let Some(index) = (1..=count).find(|index| !given.contains(index)) {
                return Err(format!("shard {index}/{count} is missing"));
            }
        }
        // The report is as strong as its weakest part.
        let strength = |name: &String| name.parse::<Profile>().ok();
        let profile = parts
            .iter()
            .map(|part| part.profile.clone())
            .min_by_key(|it| it.as_ref().map(strength));

        let project = parts.iter().find_map(|part| part.project.clone());

        let (mut checks, mut tests) = (Vec::<Checked>::new(), Vec::new());
        for part in parts {
            tests.extend(part.tests);
            for check in part.checks {
                let is_same = |known: &&mut Checked| {
                    (known.is_store, &known.name, &known.command)
                        == (check.is_store, &check.name, &check.command)
                };
                match checks.iter_mut().find(is_same) {
                    Some(known) if known.is_store && part.shard.is_some() => known.absorb(check)?,
                    Some(known) if known.options == check.options => {
                        return Err(format!("`{}` is repeated", check.command));
                    }
                    _ => checks.push(check),
                }
            }
        }
        if let Some(check) = checks.iter().find(|check| !check.has_every_shard()) {
            return Err(format!(
                "a shard of `{}` is missing or repeated",
                check.command
            ));
        }
        if let Some(test) = tests.iter().filter_map(Report::test).duplicates().next() {
            return Err(format!("the test {test} is repeated"));
        }
        let commit = commits.into_iter().next().flatten();
        Ok(Self {
            project,
            ..Self::new(checks, tests, commit, profile.flatten(), None)
        })
    }

    /// Why this is not a pass of `commit` under at least this profile, if it is not.
    pub(crate) fn shortfalls(&self, commit: &str, least: Profile) -> Vec<String> {
        let unpassed = self
            .checks
            .iter()
            .filter(|check| check.verdict() != Verdict::Pass);
        let mut reasons = Vec::from_iter(
            unpassed
                .map(|check| format!("`{}` has the verdict {}", check.command, check.verdict())),
        );
        let unpassed = self.tests.iter().filter(|test| !test.is_a_true_pass());
        let names = unpassed.filter_map(Report::test);
        reasons.extend(names.map(|name| format!("the test {name} did not pass")));
        let is_empty = self.checks.is_empty() && self.tests.is_empty();
        reasons.extend(is_empty.then(|| "it has no check".into()));
        reasons.extend(self.shard.map(|shard| format!("it is only shard {shard}")));
        if self.commit.as_deref() != Some(commit) {
            reasons.push(format!(
                "its commit is {}, not {commit}",
                self.commit.as_deref().unwrap_or("unknown")
            ));
        }
        let profile = self
            .profile
            .as_ref()
            .and_then(|name| name.parse().ok())
            .unwrap_or(Profile::Quick);
        if profile < least {
            reasons.push(format!("its profile is {profile}, and {least} is required"));
        }
        for check in &self.checks {
            let runs = check.outcome.iter().flat_map(|it| &it.store);
            // A suite that the table skips is a decision on record. One that `--suite` left out is not.
            let skipped = check
                .options
                .get("skip")
                .and_then(Value::as_array)
                .map_or(0, Vec::len);
            let cannot_race = usize::from(check.options.contains_key("serve"));
            if runs.clone().any(|it| {
                it.suites.len() + skipped + cannot_race < crash_replay::check::Suite::ALL.len()
            }) {
                reasons.push(format!("`{}` ran only some of its suites", check.command));
            }
        }
        reasons
    }
}

impl Checked {
    fn has_every_shard(&self) -> bool {
        let mut runs = self.outcome.iter().flat_map(|it| &it.store);
        runs.all(|it| it.shards.iter().copied().sorted().eq(1..=it.shard_count))
    }

    /// Adds another shard of the same store.
    fn absorb(&mut self, other: Self) -> Result<(), String> {
        let what_is_tried = |check: &Self| {
            let mut options = check.options.clone();
            options.retain(|key, _| !["jobs", "baseline", "dir"].contains(&key.as_str()));
            options
        };
        if what_is_tried(self) != what_is_tried(&other) {
            return Err(format!(
                "the shards of `{}` differ in their table or their seed",
                self.command
            ));
        }
        self.seconds += other.seconds;
        self.error = self.error.take().or(other.error);
        let Some((ours, theirs)) = self.outcome.as_mut().zip(other.outcome.clone()) else {
            // One shard with no verdict leaves the whole with none, unless another has failed.
            if other
                .outcome
                .as_ref()
                .is_some_and(|it| it.verdict == Verdict::Fail)
            {
                (self.outcome, self.folders) = (other.outcome, other.folders);
            }
            self.outcome.take_if(|it| it.verdict != Verdict::Fail);
            if let Some(runs) = self.outcome.as_mut().and_then(|it| it.store.as_mut()) {
                runs.shards = (1..=runs.shard_count).collect();
            }
            return Ok(());
        };
        let verdicts = [ours.verdict, theirs.verdict];
        let worst = [Verdict::Fail, Verdict::Incomplete]
            .into_iter()
            .find(|it| verdicts.contains(it));
        ours.verdict = worst.unwrap_or(Verdict::Pass);
        ours.coverage = ours.coverage.max(theirs.coverage);
        ours.warnings = ours
            .warnings
            .drain(..)
            .chain(theirs.warnings)
            .unique()
            .collect();
        // One shard cannot tell that a known finding is gone.
        ours.hints.retain(|hint| theirs.hints.contains(hint));
        for (finding, folder) in theirs.findings.into_iter().zip(other.folders) {
            let identity = |it: &crash_replay::Finding| {
                (
                    it.kind,
                    it.fs,
                    it.key.clone(),
                    it.sites.clone(),
                    it.said.clone(),
                )
            };
            if ours
                .findings
                .iter()
                .all(|known| identity(known) != identity(&finding))
            {
                ours.findings.push(finding);
                self.folders.push(folder);
            }
        }
        if let Some((runs, more)) = ours.store.as_mut().zip(theirs.store) {
            runs.absorb(more);
        }
        self.not_checked = super::not_checked(ours);
        Ok(())
    }
}
