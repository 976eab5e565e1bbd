//! The reasons for which the manual lets `check` give no verdict.
//!
//! They say what `check` can know, so some of them do look at the run. They never make a state legal.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::history::{Inode, paths};
use super::model::Model;
use super::states::crash_states;
use super::verdict::{Judge, Verdict};
use crate::commands::Disk;
use crate::files::{Files, Item};
use crate::oracle::{Ack, Oracle};
use crate::places::{is_behind_link, is_outside};
use crate::program::Step;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    WritesNothing,
    FailsWithNoCrash,
    UnmatchedAcks,
    OutsideData,
    BlindOracle,
    IdleThen,
}

/// What a reason leaves open, besides no verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Force {
    /// Nothing.
    NoVerdict,
    /// A finding.
    NoPass,
    /// The true verdict. The manual does not settle whether the reason holds.
    Optional,
}

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub reason: Reason,
    pub force: Force,
}

type Spoiler = fn(&[u8]) -> Vec<u8>;
const SPOILERS: [Spoiler; 2] = [|_| Vec::new(), |old| vec![b'#'; old.len().max(1)]];

impl Judge<'_> {
    pub fn refusals(&self) -> Vec<Refusal> {
        let all = [
            (Reason::WritesNothing, self.writes_nothing()),
            (Reason::FailsWithNoCrash, self.oracle_fails()),
            (Reason::UnmatchedAcks, self.unmatched_acks()),
            (Reason::OutsideData, self.outside_data()),
            (Reason::BlindOracle, self.blind_oracle()),
            (Reason::IdleThen, self.idle_then()),
        ];
        let holding = all.map(|(reason, force)| force.map(|force| Refusal { reason, force }));
        holding.into_iter().flatten().collect()
    }

    /// Whether `check` must find that a line was printed before its write.
    pub fn has_evident_early_ack(&self) -> bool {
        self.ack_tests() == (true, true)
    }

    /// Whether the read shows nothing new at some acknowledgement, and whether it changes after the last.
    fn ack_tests(&self) -> (bool, bool) {
        let (Some(read), Some(Ack::Plain)) = (&self.oracle.read, self.oracle.ack) else {
            return (false, false);
        };
        let history = &self.program.history;
        let times = (0..=history.end()).filter(|time| *time == 0 || history.prints(*time));
        let results = times.map(|time| read.run(&history.snapshots[time].files()));
        let results = results.collect_vec();
        let has_empty_ack = results.iter().tuple_windows().any(|(old, new)| old == new);
        let changes_later = results.last() != Some(&read.run(&self.finish.files));
        (has_empty_ack, changes_later)
    }

    fn unmatched_acks(&self) -> Option<Force> {
        let (has_empty_ack, changes_later) = self.ack_tests();
        (has_empty_ack != changes_later).then_some(Force::NoPass)
    }

    /// Whether the program made, changed, renamed or removed `inode`.
    fn touches(&self, inode: Inode) -> bool {
        let history = &self.program.history;
        let file = history.file(inode);
        let mut times = 1..=history.end();
        self.writes_to(inode)
            || times.any(|time| file.resizes(time) || history.changes_names_of(inode, time))
    }

    fn writes_to(&self, inode: Inode) -> bool {
        let history = &self.program.history;
        (1..=history.end()).any(|time| !history.file(inode).written(time).is_empty())
    }

    /// Each path that ever named something that the program touched.
    fn touched_paths(&self) -> BTreeSet<String> {
        let snapshots = &self.program.history.snapshots;
        let named: BTreeSet<_> = snapshots.iter().flat_map(|it| paths(&it.names)).collect();
        let touched = named.into_iter().filter(|(_, inode)| self.touches(*inode));
        touched.map(|(path, _)| path).collect()
    }

    fn writes_nothing(&self) -> Option<Force> {
        let writes_nothing = self.touched_paths().iter().all(|path| is_outside(path));
        // Under `--unchanged` that passes if the program opened the data, which a sync may count as.
        writes_nothing.then_some(match self.oracle.unchanged {
            true => Force::Optional,
            false => Force::NoVerdict,
        })
    }

    fn oracle_fails(&self) -> Option<Force> {
        let ends = [&self.start, &self.finish];
        let read = self.oracle.read.as_ref();
        let read_fails =
            read.is_some_and(|read| ends.iter().all(|it| read.run(&it.files).is_none()));
        let assert_fails = ends.iter().any(|state| !self.assert_accepts(state));
        (read_fails || assert_fails).then_some(match self.fails_without_crash() {
            true => Force::NoPass,
            false => Force::NoVerdict,
        })
    }

    fn outside_data(&self) -> Option<Force> {
        let mut changed = self.touched_paths();
        changed.retain(|path| is_outside(path));
        if changed.is_empty() {
            return None;
        }
        if self.oracle.has_commands() {
            let read = self.oracle.read.as_ref()?;
            let is_seen = changed.iter().any(|path| read.looks_at(path));
            return is_seen.then_some(Force::NoPass);
        }
        let steps = &self.program.steps;
        // An append overwrites nothing, and the stores overwrite only by truncating.
        let is_truncated = |path: &String| {
            steps
                .iter()
                .any(|it| matches!(it, Step::Truncate(cut, _) if cut == path))
        };
        let is_users = |path: &String| {
            is_behind_link(path) || self.start.files.contains_key(path) && is_truncated(path)
        };
        if changed.iter().any(is_users) {
            return Some(Force::NoPass);
        }
        // It "removes data while it leaves a file outside", if a replaced file counts as removed.
        let removes = |step: &Step| {
            matches!(
                step,
                Step::Unlink(_) | Step::Rename(..) | Step::Truncate(..)
            )
        };
        steps.iter().any(removes).then_some(Force::Optional)
    }

    /// Each oracle must be seen to fail by itself.
    fn blind_oracle(&self) -> Option<Force> {
        let without_then = Oracle {
            then: None,
            ..self.oracle.clone()
        };
        let mut alone = vec![without_then];
        if self.oracle.read.is_some() && self.oracle.assert.is_some() {
            alone.push(alone[0].clone());
            alone[0].read = None;
            alone[1].assert = None;
        }
        let forces = alone
            .iter()
            .filter_map(|it| Judge::new(self.program, it).blindness());
        forces.min_by_key(|force| *force == Force::Optional)
    }

    /// For a judge with one oracle.
    fn blindness(&self) -> Option<Force> {
        let verdicts = self
            .probes()
            .into_iter()
            .map(|it| self.verdict_after_exit(it));
        let worst = verdicts.max()?;
        if self.is_finding(worst) {
            return None;
        }
        // `check` tries only some of the states that are left without the syncs.
        let unsynced = crash_states(&self.program.without_syncs().history, Model::Posix).at_most;
        let is_rejected = |files| self.verdict_after_exit(files) != Verdict::Ok;
        let may_fail = worst != Verdict::Ok || unsynced.into_iter().any(|it| is_rejected(it.files));
        Some(match may_fail {
            true => Force::Optional,
            false => Force::NoPass,
        })
    }

    /// The spoiled files and the starting files, which every oracle is shown.
    fn probes(&self) -> Vec<Files> {
        let finished = &self.finish.files;
        let mut all = paths(&self.program.history.last().names);
        all.retain(|(path, _)| finished[path] != Item::Dir && !is_outside(path));
        let mut touched = all.clone();
        touched.retain(|(_, inode)| self.touches(*inode));

        let mut targets = Vec::new();
        if touched.is_empty() || self.oracle.assert.is_some() {
            targets.push(all);
        }
        targets.push(touched);
        let mut probes = vec![self.start.files.clone()];
        for files in targets {
            let names = files.iter().map(|(path, _)| path.as_str()).collect_vec();
            probes.extend(spoiled(finished, &names));
            let has_new_bytes = files.iter().any(|(_, inode)| self.writes_to(*inode));
            if self.oracle.read.is_none() || !has_new_bytes {
                let mut removed = finished.clone();
                removed.retain(|path, _| !names.contains(&path.as_str()));
                probes.push(removed);
            }
        }
        probes
    }

    /// `--then` must write to a file whose damage an oracle notices, or be seen to fail.
    fn idle_then(&self) -> Option<Force> {
        let then = self.oracle.then.as_ref()?;
        let mut files = self.finish.files.clone();
        let printed = self.finish.printed.clone() + &then.run(&mut files)?;
        let answers = |files: &Files| {
            let read = self.oracle.read.as_ref().map(|read| read.run(files));
            let assert = self.oracle.assert.as_ref();
            (read, assert.map(|it| it.accepts(files, &printed, true)))
        };
        let is_noticed = |damaged: &Files| answers(damaged) != answers(&files);
        if spoiled(&files, &[&then.path]).iter().any(is_noticed) {
            return None;
        }
        let mut removed = files.clone();
        removed.remove(&then.path);
        Some(match then.obeys_lock || is_noticed(&removed) {
            true => Force::Optional,
            false => Force::NoPass,
        })
    }
}

/// The files with those at `paths` emptied, and with them full of junk.
fn spoiled(files: &Files, paths: &[&str]) -> [Files; 2] {
    SPOILERS.map(|spoil| {
        let mut spoiled = files.clone();
        for path in paths {
            spoiled.replace(path, spoil(&files.read(path).unwrap_or_default()));
        }
        spoiled
    })
}
