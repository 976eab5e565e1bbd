//! `--read`: a command whose output must be one of the legal results.
//!
//! Those are what it shows at the start, at each acknowledgement and at the end of the clean run. With `--then`, a
//! result also has what the read shows after one more write.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::reading::{Mask, Reading, server_failure};
use super::{Observed, Oracle, References, Shown};
use crate::check::commands::{Commands, has_hung};
use crate::check::promise::{Commit, END, NextWrite, Promise, START};
use crate::sandbox::Sandbox;
use crate::{Digest, Exit, Image, NoVerdict, Program};

pub(in crate::check) struct ReadOracle<'a> {
    commands: &'a Commands<'a>,
    line: &'a str,
    mask: Mask,
    /// These two are kept whole, to show how another reading differs. Of the others, digests are enough.
    old: Observation,
    new: Observation,
    /// In the order of the run.
    results: Vec<SavedResult>,
    /// The positions in `results`, by what the first read shows.
    by_first: HashMap<Digest, Vec<usize>>,
}

/// A legal result, as digests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::check) struct SavedResult {
    commit: Commit,
    first: Digest,
    /// The exit of `--then`, and the read after it. Where they are not known, both need only succeed.
    then: Option<(Exit, Digest)>,
}

/// What the commands showed on one state.
#[derive(Clone)]
struct Observation {
    first: Reading,
    /// Of `--then`, and of the read after it.
    then: Option<[Reading; 2]>,
    /// Why the server let the commands down, if it did.
    server_failure: Option<String>,
    has_hung: bool,
    has_recovered: bool,
}

impl Observation {
    fn as_result(&self, commit: Commit) -> SavedResult {
        let then = self.then.as_ref();
        SavedResult {
            commit,
            first: self.first.digest(),
            then: then.map(|[write, second]| (write.exit, second.digest())),
        }
    }

    fn is_readable(&self) -> bool {
        self.server_failure.is_none() && self.first.exit.success()
    }

    /// How the server or the first read failed.
    fn failure(&self) -> String {
        let of_read = || format!("read {}", self.first.failure());
        self.server_failure.clone().unwrap_or_else(of_read)
    }

    /// How `--then` or the read after it failed, if one did.
    fn then_failure(&self) -> Option<String> {
        let mut named = ["it", "the next read"].into_iter().zip(self.then.as_ref()?);
        let (name, failed) = named.find(|(_, reading)| !reading.exit.success())?;
        Some(format!("{name} {}", failed.failure()))
    }
}

fn unjudgeable<T>(why: String) -> Result<T, NoVerdict> {
    Err(NoVerdict::Unjudgeable(why))
}

impl<'a> ReadOracle<'a> {
    /// Learns what the old and the new state look like, and refuses a command that cannot judge.
    pub fn new(
        commands: &'a Commands,
        line: &'a str,
        references: &References,
    ) -> Result<Self, NoVerdict> {
        let mask = Mask::new(&commands.spec.ignore)?;
        let read = |files| observe(commands, line, &mask, files, true);
        let at_exit = read(references.after)?;
        let live = references.live_read.map(|output| Observation {
            first: Reading::new(output.clone(), &mask),
            then: None,
            server_failure: None,
            ..at_exit.clone()
        });
        // A server may have answered from its memory, with data that its files lack.
        let live = live.filter(|live| !at_exit.is_readable() || live.first != at_exit.first);
        let new = live.clone().unwrap_or_else(|| at_exit.clone());
        if !new.is_readable() {
            let why = new
                .server_failure
                .unwrap_or(format!("it {}", new.first.failure()));
            return unjudgeable(format!(
                "--read fails after a whole run, with no crash: {why}"
            ));
        } else if let Some(why) = new.then_failure() {
            return unjudgeable(format!(
                "--then fails after a whole run, with no crash: {why}"
            ));
        }
        let old = read(references.before)?;
        if let Some(why) = &old.server_failure {
            return unjudgeable(format!("on the starting files, {why}"));
        } else if matches!(old.first.exit, Exit::TimedOut | Exit::Flooded) {
            return unjudgeable(format!("--read {} on the starting files", old.first.exit));
        }

        let mut results = vec![old.as_result(START), new.as_result(END)];
        if live.is_some() && at_exit.is_readable() {
            results.push(at_exit.as_result(END - 1));
        }
        let mut oracle = Self {
            commands,
            line,
            mask,
            old,
            new,
            results: Vec::new(),
            by_first: HashMap::default(),
        };
        oracle.add_results(results);
        Ok(oracle)
    }

    /// The result of the files at an acknowledgement. None if they cannot be read, which makes them a finding.
    pub fn result_of(
        &self,
        files: &Image,
        commit: Commit,
    ) -> Result<Option<SavedResult>, NoVerdict> {
        let seen = observe(self.commands, self.line, &self.mask, files, true)?;
        let mut result = seen.as_result(commit);
        // These files are a crash state too. If they block a next write that the starting files allow, say with a
        // lock, that is a finding, and not what the commit should look like.
        if seen.then_failure().is_some() && self.old.then_failure().is_none() {
            result.then = None;
        }
        Ok(seen.is_readable().then_some(result))
    }

    pub fn add_results(&mut self, results: impl IntoIterator<Item = SavedResult>) {
        self.results.extend(results);
        self.results.sort_by_key(|result| result.commit);
        self.by_first.clear();
        for (position, result) in self.results.iter().enumerate() {
            self.by_first
                .entry(result.first)
                .or_default()
                .push(position);
        }
    }

    /// The results that the starting and the finished files do not give by themselves.
    pub fn results_to_save(&self) -> Vec<SavedResult> {
        let has_server = self.commands.spec.serve.is_some();
        let is_saved = |result: &&SavedResult| match result.commit {
            START => false,
            END => has_server,
            _ => true,
        };
        self.results.iter().filter(is_saved).cloned().collect()
    }

    /// Takes saved results in place of those learnt for the same commits.
    pub fn restore_results(&mut self, saved: &[SavedResult]) {
        let is_saved = |commit| saved.iter().any(|result| result.commit == commit);
        self.results.retain(|result| !is_saved(result.commit));
        self.add_results(saved.iter().cloned());
    }

    /// Reads the old and the new state again. A clock in the output may take a second to show.
    pub fn confirm_repeatable(&self, references: &References) -> Result<(), NoVerdict> {
        let mut states = vec![(references.before, &self.old)];
        if references.live_read.is_none() || self.results.iter().all(|it| it.commit != END - 1) {
            states.insert(0, (references.after, &self.new));
        }
        for (files, first) in states {
            let again = observe(self.commands, self.line, &self.mask, files, true)?;
            let why = match (&first.then, &again.then) {
                _ if first.first != again.first && again.server_failure.is_none() => {
                    first.first.unrepeatable(&again.first)
                }
                (Some([_, first]), Some([_, again])) if first != again => first.unrepeatable(again),
                (Some([first, _]), Some([again, _])) if first.exit != again.exit => {
                    first.unrepeatable(again)
                }
                _ => continue,
            };
            return unjudgeable(format!("--read is not repeatable on the same files; {why}"));
        }
        Ok(())
    }

    /// How the read after the program differs from the one before it, if it does.
    pub fn change(&self) -> Option<String> {
        let old = &self.old.first;
        let new = &self.new.first;
        (old != new).then(|| new.difference_from(old))
    }

    /// The commit before the last one that changed what the read shows.
    pub fn commit_before_last(&self) -> Commit {
        let last = self.new.first.digest();
        let earlier = self.results.iter().rfind(|result| result.first != last);
        earlier.map_or(START, |result| result.commit)
    }

    /// A commit that was acknowledged before it was written: the read at its acknowledgement shows nothing new, and
    /// what the last acknowledgement should have covered comes after it.
    pub fn early_acknowledgement(&self) -> Option<Commit> {
        let is_acknowledged = |result: &SavedResult| (START + 1..END - 1).contains(&result.commit);
        let last = self
            .results
            .iter()
            .rfind(|result| is_acknowledged(result))?;
        if last.first == self.new.first.digest() {
            return None;
        }
        let mut pairs = self.results.windows(2);
        let idle =
            pairs.rfind(|pair| is_acknowledged(&pair[1]) && pair[0].first == pair[1].first)?;
        Some(idle[1].commit)
    }

    fn legal(&self, result: &SavedResult, has_next_write: bool) -> Shown {
        let words = match result.commit {
            START => "read shows the old data".into(),
            END => "read shows the new data".into(),
            commit if commit == END - 1 => {
                "read shows less than the server did before it was killed".into()
            }
            commit => format!("read shows the data of commit {commit}"),
        };
        Shown::Legal {
            commit: result.commit,
            has_next_write,
            words,
        }
    }

    /// The results whose first read is this one, the latest first.
    fn results_like(&self, reading: &Reading) -> impl Iterator<Item = &SavedResult> + Clone {
        let positions = self.by_first.get(&reading.digest()).into_iter().flatten();
        positions.rev().map(|position| &self.results[*position])
    }

    /// For a state on which `--then` has not begun.
    fn shown(&self, seen: &Observation) -> Shown {
        let seen_then = seen.as_result(END).then;
        let mut like = self
            .results_like(&seen.first)
            .filter(|_| seen.server_failure.is_none());
        let Some(latest) = like.clone().next() else {
            return self.illegal(seen);
        };
        let agrees = |result: &&SavedResult| match (result.then, seen_then) {
            (Some(expected), Some(seen_then)) => expected == seen_then,
            _ => seen.then_failure().is_none(),
        };
        if let Some(result) = like.find(agrees) {
            return self.legal(result, true);
        }

        let expected = [&self.new, &self.old]
            .into_iter()
            .find(|it| it.first == seen.first);
        let expected = expected.and_then(|it| it.then.as_ref());
        let symptom = match (seen.then_failure(), &seen.then, expected) {
            (Some(failure), ..) => format!("read looks right, but after --then: {failure}"),
            (None, Some([_, second]), Some([_, expected])) => {
                format!(
                    "read looks right, but after --then it {}",
                    second.contrast(expected)
                )
            }
            _ => format!(
                "read looks right, but after --then it is not what that gives on commit {}",
                latest.commit
            ),
        };
        Shown::Refused(symptom)
    }

    /// For a state that a crash left during or after `--then`.
    fn shown_after_next_write(&self, seen: &Observation) -> Shown {
        let digest = seen.first.digest();
        let follows =
            |result: &&SavedResult| result.then.is_some_and(|(_, second)| second == digest);
        let with_write = self.results.iter().rfind(follows);
        let without_write = self.results_like(&seen.first).next();
        match (with_write, without_write) {
            _ if seen.server_failure.is_some() => self.illegal(seen),
            // If the write cannot be told from a commit of the program, give the state the benefit of both.
            (Some(with), Some(without)) if without.commit > with.commit => {
                self.legal(without, true)
            }
            (Some(with), _) => self.legal(with, true),
            (None, Some(without)) => self.legal(without, false),
            (None, None) => self.illegal(seen),
        }
    }

    fn illegal(&self, seen: &Observation) -> Shown {
        if seen.has_hung {
            Shown::Hung(seen.failure())
        } else if seen.is_readable() {
            Shown::Wrong(format!("read {}", seen.first.contrast(&self.new.first)))
        } else {
            Shown::Refused(seen.failure())
        }
    }
}

impl Oracle for &ReadOracle<'_> {
    fn observe(&self, files: &Image, promise: &Promise) -> Result<Observed, NoVerdict> {
        let seen = observe(
            self.commands,
            self.line,
            &self.mask,
            files,
            promise.awaits_next_write(),
        )?;
        let shown = match promise.next_write {
            NextWrite::NotBegun => self.shown(&seen),
            NextWrite::UnderWay | NextWrite::Acknowledged => self.shown_after_next_write(&seen),
        };
        Ok(Observed {
            shown,
            has_recovered: seen.has_recovered,
        })
    }

    fn sees(&self, promise: &Promise) -> Digest {
        let has_begun = promise.next_write != NextWrite::NotBegun;
        Digest(u128::from(has_begun) << 1 | u128::from(promise.is_damaged))
    }

    fn opener(&self, _: &Sandbox, _: &Promise) -> Result<Option<Program>, NoVerdict> {
        Ok(Some(self.commands.shell(self.line)))
    }
}

/// Reads a state and, if `writes_next` and there is a `--then`, runs that and reads again.
fn observe(
    commands: &Commands,
    read: &str,
    mask: &Mask,
    files: &Image,
    writes_next: bool,
) -> Result<Observation, NoVerdict> {
    let mut lines = vec![read];
    if let Some(then) = commands.spec.then.as_deref().filter(|_| writes_next) {
        lines.extend([then, read]);
    }
    let programs = lines.iter().map(|line| commands.shell(line)).collect();
    let visit = commands.with(files, |sandbox| commands.run(sandbox, programs))?;
    let run = &visit.run;
    // A command that never started, since the one before it hung, is as good as that one.
    let reading = |position: usize| {
        let output = run.outputs.get(position).unwrap_or(run.last_output());
        Reading::new(output.clone(), mask)
    };
    Ok(Observation {
        first: reading(0),
        then: (lines.len() > 1).then(|| [reading(1), reading(2)]),
        server_failure: run.server_failure.as_ref().map(server_failure),
        has_hung: has_hung(run),
        has_recovered: visit.has_recovered,
    })
}
