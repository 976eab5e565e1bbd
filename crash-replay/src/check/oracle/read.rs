//! `--read`: a command whose output must be one of the legal results.
//!
//! Those are what it shows at the start, at each acknowledgement and at the end of the clean run. With `--then`, a
//! result also has what the read shows after one more write. If acknowledgements name their items, the output is
//! judged record by record instead: see [`Records`].

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::items::Records;
use super::next_write::NextWriteHabits;
use super::reader::{Observation, Reader};
use super::reading::Reading;
use super::{Likeness, Observed, Oracle, OracleKind, References, Shown};
use crate::check::commands::Commands;
use crate::check::promise::{Commit, END, KILLED, NextWrite, Promise, START};
use crate::sandbox::Sandbox;
use crate::{Digest, Exit, Image, NoVerdict, Program};

pub(in crate::check) struct ReadOracle<'a> {
    reader: Reader<'a>,
    /// These two are kept whole, to show how another reading differs. Of the others, digests are enough.
    old: Observation,
    new: Observation,
    habits: NextWriteHabits,
    /// In the order of the run.
    results: Vec<SavedResult>,
    /// The positions in `results`, by what the first read shows.
    by_first: HashMap<Digest, Vec<usize>>,
    /// Present if acknowledgements name their items.
    records: Option<Records>,
}

/// A legal result, as digests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::check) struct SavedResult {
    commit: Commit,
    first: Digest,
    /// The exit of `--then`, and the read after it. Where they are not known, `--then` need only keep its habits.
    then: Option<(Exit, Digest)>,
}

impl SavedResult {
    fn of(seen: &Observation, commit: Commit) -> Self {
        let then = seen.then.as_ref();
        Self {
            commit,
            first: seen.first.digest(),
            then: then.map(|[write, second]| (write.exit, second.digest())),
        }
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
        let reader = Reader::new(commands, line)?;
        let at_kill = reader.observe(references.after, true)?;
        let live = references.live_read.map(|output| Observation {
            first: reader.reading(output),
            then: None,
            server_failure: None,
            ..at_kill.clone()
        });
        // A server may have answered from its memory, with data that its files lack.
        let live = live.filter(|live| !at_kill.is_readable() || live.first != at_kill.first);
        let new = live.clone().unwrap_or_else(|| at_kill.clone());
        let old = reader.observe(references.before, true)?;
        // A read that worked before the program is right, and the program has broken it. That is a finding.
        if !new.is_readable() && !old.is_readable() {
            let why = new.server_failure;
            let why = why.unwrap_or(format!("it {}", new.first.failure()));
            return unjudgeable(format!(
                "--read fails after a whole run, with no crash: {why}"
            ));
        } else if let Some(why) = new.then_failure().filter(|_| new.is_readable()) {
            return unjudgeable(format!(
                "--then fails after a whole run, with no crash: {why}"
            ));
        } else if let Some(why) = &old.server_failure {
            return unjudgeable(format!("on the starting files, {why}"));
        } else if matches!(old.first.exit, Exit::TimedOut | Exit::Flooded) {
            return unjudgeable(format!("--read {} on the starting files", old.first.exit));
        }

        let mut results = vec![SavedResult::of(&old, START), SavedResult::of(&new, END)];
        if old.then_failure().is_some() {
            // A state that reads as the start may be far enough along for `--then` to work.
            results.push(SavedResult {
                then: None,
                ..SavedResult::of(&old, START)
            });
        }
        if live.is_some() && at_kill.is_readable() {
            results.push(SavedResult::of(&at_kill, KILLED));
        }
        let items = references.promise.map_or(&[][..], |it| &it.items);
        let mut oracle = Self {
            reader,
            habits: NextWriteHabits::of([&old, &new]),
            records: (!items.is_empty()).then(|| Records::new(&old.first, &new.first, items)),
            old,
            new,
            results: Vec::new(),
            by_first: HashMap::default(),
        };
        oracle.add_results(results);
        Ok(oracle)
    }

    /// The readings at the start and at the end of the run.
    pub fn old_and_new(&self) -> [&Reading; 2] {
        [&self.old.first, &self.new.first]
    }

    /// Its commands, for reading the files at the acknowledgements.
    pub fn reader(&self) -> Reader<'a> {
        self.reader.clone()
    }

    /// Takes what the files showed at an acknowledgement for a legal result, unless they could not be read.
    pub fn learn(&mut self, commit: Commit, item: Option<&str>, seen: &Observation) {
        let reading = seen.is_readable().then_some(&seen.first);
        if let Some((records, item)) = self.records.as_mut().zip(item) {
            records.learn(item, reading);
        }
        if reading.is_some() {
            let mut result = SavedResult::of(seen, commit);
            result
                .then
                .take_if(|_| self.habits.objection(seen).is_some());
            self.results.push(result);
        }
    }

    /// To be called after the last [`learn`](Self::learn). Gives an item that still changed after its last
    /// acknowledgement, if one did.
    pub fn finish_learning(&mut self) -> Option<String> {
        self.add_results([]);
        self.records.as_mut()?.finish(&self.new.first)
    }

    fn add_results(&mut self, results: impl IntoIterator<Item = SavedResult>) {
        self.results.extend(results);
        self.results.sort_by_key(|result| result.commit);
        self.by_first.clear();
        for (position, result) in self.results.iter().enumerate() {
            let positions = self.by_first.entry(result.first).or_default();
            positions.push(position);
        }
    }

    /// The results that the starting and the finished files do not give by themselves.
    pub fn results_to_save(&self) -> Vec<SavedResult> {
        let has_server = self.reader.commands.spec.serve.is_some();
        let is_saved = |result: &&SavedResult| match result.commit {
            START => false,
            END => has_server,
            _ => true,
        };
        self.results.iter().filter(is_saved).cloned().collect()
    }

    pub fn records(&self) -> Option<&Records> {
        self.records.as_ref()
    }

    /// Takes saved results in place of those learnt for the same commits.
    pub fn restore(&mut self, saved: &[SavedResult], records: Option<Records>) {
        let is_saved = |commit| saved.iter().any(|result| result.commit == commit);
        self.results.retain(|result| !is_saved(result.commit));
        self.add_results(saved.iter().cloned());
        self.records = records;
    }

    /// Reads the old and the new state again. A clock in the output may take a second to show.
    pub fn confirm_repeatable(&self, references: &References) -> Result<(), NoVerdict> {
        let mut states = vec![(references.before, &self.old)];
        if references.live_read.is_none() || self.results.iter().all(|it| it.commit != KILLED) {
            states.insert(0, (references.after, &self.new));
        }
        for (files, first) in states {
            let again = self.reader.observe(files, true)?;
            let why = match (&first.then, &again.then) {
                // What a broken read says of the damage may well differ.
                _ if !self.new.is_readable() && !first.is_readable() && !again.is_readable() => {
                    continue;
                }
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

    /// How the read fails after the whole run, if it does.
    pub fn breakage(&self) -> Option<String> {
        (!self.new.is_readable()).then(|| self.new.failure())
    }

    /// How the read after the program differs from the one before it, if it does.
    pub fn change(&self) -> Option<String> {
        let [old, new] = self.old_and_new();
        match new.exit.success() {
            true => (old != new).then(|| new.difference_from(old)),
            false => Some(new.failure()),
        }
    }

    /// The commit before the last one that changed what the read shows.
    pub fn commit_before_last(&self) -> Commit {
        let last = self.new.first.digest();
        let earlier = self.results.iter().rfind(|result| result.first != last);
        earlier.map_or(START, |result| result.commit)
    }

    /// The results whose first read is this one.
    fn results_like(&self, reading: &Reading) -> impl Iterator<Item = &SavedResult> + Clone {
        let positions = self.by_first.get(&reading.digest()).into_iter().flatten();
        positions.map(|position| &self.results[*position])
    }

    /// A state that looks like these results, each with whether it has the write of `--then`.
    fn legal<'r>(&self, results: impl Iterator<Item = (&'r SavedResult, bool)>) -> Option<Shown> {
        let mut commits = self.results.iter().map(|it| it.commit);
        let last_acknowledged = commits.rfind(|it| *it < KILLED).unwrap_or(START);
        let mut like = Vec::new();
        for (result, has_next_write) in results {
            // What follows the last acknowledgement is the commit after it too, and may be shown once that has begun.
            let unacknowledged = (result.commit >= KILLED).then_some(last_acknowledged + 1);
            let commits = unacknowledged.into_iter().chain([result.commit]);
            like.extend(commits.map(|commit| Likeness {
                commit,
                has_next_write,
            }));
        }
        (!like.is_empty()).then_some(Shown::Legal { like, words: None })
    }

    /// Whether `--then` gave on a state what it gave on a result.
    fn goes_on_like(&self, seen: &Observation, result: &SavedResult) -> bool {
        match (result.then, SavedResult::of(seen, END).then) {
            (Some(expected), Some(found)) => expected == found,
            _ => self.habits.objection(seen).is_none(),
        }
    }

    /// For a state on which `--then` has not begun.
    fn shown(&self, seen: &Observation) -> Shown {
        let like = self.results_like(&seen.first);
        if seen.server_failure.is_some() || like.clone().next().is_none() {
            return self.illegal(seen);
        }
        let agreeing = like.filter(|result| self.goes_on_like(seen, result));
        let legal = self.legal(agreeing.map(|result| (result, true)));
        legal.unwrap_or_else(|| self.failed_next_write(seen))
    }

    fn failed_next_write(&self, seen: &Observation) -> Shown {
        let mut clean = [&self.new, &self.old].into_iter();
        let expected = clean.find(|it| it.first == seen.first);
        let how = match seen.second().zip(expected.and_then(Observation::second)) {
            Some((second, expected)) => format!(" it {}", second.contrast(expected)),
            None => (self.habits.objection(seen))
                .unwrap_or(" it is not what that gives on the same commit with no crash".into()),
        };
        Shown::WrongAfterNextWrite(format!("read looks right, but after --then{how}"))
    }

    /// For a state that a crash left during or after `--then`.
    fn shown_after_next_write(&self, seen: &Observation) -> Shown {
        let digest = seen.first.digest();
        let follows =
            |result: &&SavedResult| result.then.is_some_and(|(_, second)| second == digest);
        let with_write = self.results.iter().filter(follows).map(|it| (it, true));
        let without_write = self.results_like(&seen.first).map(|it| (it, false));
        let legal = self.legal(with_write.chain(without_write));
        let legal = legal.filter(|_| seen.server_failure.is_none());
        legal.unwrap_or_else(|| self.illegal(seen))
    }

    /// For a readable state, if acknowledgements name their items.
    fn shown_by_records(&self, records: &Records, seen: &Observation, promise: &Promise) -> Shown {
        let reading = &seen.first;
        // What `--then` adds may depend on the state, so it cannot be told from a record that nobody wrote.
        let is_before_next_write = promise.next_write == NextWrite::NotBegun;
        let stranger = records.stranger(reading).filter(|_| is_before_next_write);
        if let Some(how) = stranger.or_else(|| records.casualty(reading, self.old_and_new())) {
            return Shown::Wrong(format!("read {how}"));
        }
        let mut like = self.results_like(reading).peekable();
        let goes_on = match like.peek() {
            Some(_) => like.any(|result| self.goes_on_like(seen, result)),
            None => self.habits.objection(seen).is_none(),
        };
        if !goes_on {
            return self.failed_next_write(seen);
        }
        let honoured = records.honoured(reading, promise, &self.new.first);
        let likeness = |commit| Likeness {
            commit,
            has_next_write: self.habits.first_missing(reading).is_none(),
        };
        // A batch can be whole before the first of its lines is printed, and honours those that have been.
        let commits = [honoured.commit, honoured.commit.min(promise.items.len())];
        Shown::Legal {
            like: commits.map(likeness).into(),
            words: Some(honoured.words),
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
    fn kind(&self) -> OracleKind {
        OracleKind::Read
    }

    fn observe(&self, files: &Image, promise: &Promise) -> Result<Observed, NoVerdict> {
        let seen = self.reader.observe(files, promise.awaits_next_write())?;
        let by_records = seen.is_readable() && !promise.is_damaged;
        let shown = match (&self.records, promise.next_write) {
            (Some(records), _) if by_records => self.shown_by_records(records, &seen, promise),
            (_, NextWrite::NotBegun) => self.shown(&seen),
            (_, NextWrite::UnderWay | NextWrite::Acknowledged) => {
                self.shown_after_next_write(&seen)
            }
        };
        Ok(Observed {
            shown,
            has_recovered: seen.has_recovered,
        })
    }

    fn sees(&self, promise: &Promise) -> Digest {
        let has_begun = promise.next_write != NextWrite::NotBegun;
        let flags = u64::from(has_begun) << 1 | u64::from(promise.is_damaged);
        let latest = promise.latest.filter(|_| self.records.is_some());
        let items = Digest::of(promise.items.join("\n").as_bytes(), flags);
        items.joined(Digest(latest.unwrap_or(END) as u128), 0)
    }

    fn opener(&self, _: &Sandbox, _: &Promise) -> Result<Option<Program>, NoVerdict> {
        Ok(Some(self.reader.program()))
    }
}
