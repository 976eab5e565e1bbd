//! What a crash state is worth, by what the program means to commit and has acknowledged.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::states::{Bounds, CrashState};
use crate::commands::{Assert, Outcome, Read, Then};
use crate::files::{Files, Item};
use crate::oracle::{Ack, Oracle};
use crate::places::is_outside;
use crate::program::Program;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ok,
    Undone,
    Corrupt,
}

/// The worst verdict on the states of a model. The two differ only where the manual leaves a choice.
pub struct Worst {
    pub at_least: Verdict,
    pub at_most: Verdict,
    /// A state that earns `at_least`, and the time of its crash.
    pub witness: (usize, CrashState),
}

/// Files that the program means to leave: at its start, by a commit, or at its finish.
struct Stage {
    files: Files,
    read: Outcome,
    /// The time of the first step towards it.
    begins: usize,
}

/// Stages by their number. The start is 0, so commit *k* is *k*.
type Stages = BTreeSet<usize>;

pub struct Judge<'a> {
    pub(super) program: &'a Program,
    pub(super) oracle: &'a Oracle,
    pub(super) start: CrashState,
    pub(super) finish: CrashState,
    /// Oldest first. Without `--ack` the whole run is one commit.
    stages: Vec<Stage>,
}

impl<'a> Judge<'a> {
    pub fn new(program: &'a Program, oracle: &'a Oracle) -> Self {
        let history = &program.history;
        let state = |time: usize, exited| CrashState {
            printed: history.snapshots[time].printed.clone(),
            exited,
            files: history.snapshots[time].files(),
        };
        let start = state(0, false);
        let finish = state(history.end(), true);
        let stage = |files: &Files, begins| Stage {
            read: oracle.read.as_ref().and_then(|read| read.run(files)),
            files: files.clone(),
            begins,
        };
        let commits = program.commits.iter().filter(|_| oracle.ack.is_some());
        let mut stages = vec![stage(&start.files, 0)];
        stages.extend(commits.map(|commit| stage(&commit.meant, commit.begins)));
        stages.push(stage(&finish.files, stages.last().unwrap().begins));
        Self {
            program,
            oracle,
            start,
            finish,
            stages,
        }
    }

    /// `moments` has the states of each crash point, in order.
    pub fn worst(&self, moments: &[Bounds]) -> Worst {
        let mut worst = Worst {
            at_least: Verdict::Ok,
            at_most: Verdict::Ok,
            witness: (0, self.start.clone()),
        };
        let mut surely_durable = Stages::new();
        let mut perhaps_durable = Stages::new();
        for (time, states) in moments.iter().enumerate() {
            for state in &states.at_least {
                let verdict = self.verdict(state, time, &surely_durable);
                if verdict > worst.at_least {
                    worst.at_least = verdict;
                    worst.witness = (time, state.clone());
                }
            }
            for state in &states.at_most {
                let verdict = self.verdict(state, time, &perhaps_durable);
                worst.at_most = worst.at_most.max(verdict);
            }
            // The manual calls the loss of a durable commit corrupt where undone ones are allowed.
            // Elsewhere it is a finding by either name.
            if self.oracle.allow_undone {
                surely_durable.extend(self.kept_by_all(&states.at_most, time));
            }
            perhaps_durable.extend(self.kept_by_all(&states.at_least, time));
        }
        worst
    }

    /// The acknowledged commits that all of these states show.
    fn kept_by_all(&self, states: &BTreeSet<CrashState>, time: usize) -> Stages {
        let Some(read) = self
            .oracle
            .read
            .as_ref()
            .filter(|_| self.oracle.ack.is_some())
        else {
            return Stages::new();
        };
        let kept =
            |state| &self.shown(read, state, time).unwrap_or_default() & &self.promised(state);
        let common = states.iter().map(kept).reduce(|one, other| &one & &other);
        common.unwrap_or_default()
    }

    /// The verdict on files that are found after exit 0.
    pub(super) fn verdict_after_exit(&self, files: Files) -> Verdict {
        let state = CrashState {
            printed: self.finish.printed.clone(),
            exited: true,
            files,
        };
        self.verdict(&state, self.program.history.end(), &Stages::new())
    }

    fn verdict(&self, state: &CrashState, time: usize, durable: &Stages) -> Verdict {
        if !self.oracle.has_commands() {
            return self.by_bytes(state);
        }
        if !self.assert_accepts(state) {
            return Verdict::Corrupt;
        }
        let Some(read) = &self.oracle.read else {
            return Verdict::Ok;
        };
        match self.shown(read, state, time) {
            Some(shown) if self.promised(state).is_subset(&shown) => Verdict::Ok,
            Some(shown) if durable.is_subset(&shown) => Verdict::Undone,
            _ => Verdict::Corrupt,
        }
    }

    pub fn is_finding(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Ok => false,
            Verdict::Undone => !self.oracle.allow_undone,
            Verdict::Corrupt => true,
        }
    }

    /// Whether the run is a finding even with no crash.
    pub fn fails_without_crash(&self) -> bool {
        let before = &self.stages[0].read;
        let after = &self.stages.last().unwrap().read;
        let breaks_read = before.is_some() && after.is_none();
        breaks_read || self.oracle.unchanged && before != after
    }

    pub(super) fn assert_accepts(&self, state: &CrashState) -> bool {
        let Some(assert) = &self.oracle.assert else {
            return true;
        };
        let then = self.oracle.then.as_ref();
        assert.accepts(&state.files, &state.printed, state.exited)
            && then.is_none_or(|then| accepts_after_then(assert, then, state))
    }

    /// What the program had promised by the crash. It acknowledges its commits in order, a line each.
    fn promised(&self, state: &CrashState) -> Stages {
        let last = match self.oracle.ack {
            _ if state.exited => self.stages.len() - 1,
            Some(_) => state.printed.lines().count(),
            None => 0,
        };
        (1..=last).collect()
    }

    /// The stages whose work the read shows, or `None` if the program never meant to show that.
    fn shown(&self, read: &Read, state: &CrashState, time: usize) -> Option<Stages> {
        let result = read.run(&state.files);
        if self.oracle.ack == Some(Ack::Items) {
            return self.shown_by_items(&result?, time);
        }
        let is_shown = |stage: &Stage| stage.begins <= time && stage.read == result;
        let newest = self.stages.iter().rposition(is_shown)?;
        if let Some(then) = &self.oracle.then {
            let go_on = |mut files: Files| (then.run(&mut files), read.run(&files));
            if go_on(state.files.clone()) != go_on(self.stages[newest].files.clone()) {
                return None;
            }
        }
        Some((1..=newest).collect())
    }

    /// For a store, which keeps its starting records and adds one by each commit.
    fn shown_by_items(&self, result: &str, time: usize) -> Option<Stages> {
        let mut words = result.split_whitespace().collect_vec();
        let mut take = |wanted: &str| {
            let position = words.iter().position(|word| *word == wanted);
            position.map(|position| words.remove(position)).is_some()
        };
        let starting = self.stages[0].read.as_ref()?;
        if !starting.split_whitespace().all(&mut take) {
            return None;
        }
        let commits = (1..).zip(&self.program.commits);
        let found = commits.filter(|(_, commit)| commit.begins <= time && take(&commit.item));
        let mut shown: Stages = found.map(|(number, _)| number).collect();
        // The finish adds no record of its own.
        shown.insert(self.stages.len() - 1);
        words.is_empty().then_some(shown)
    }

    /// The default oracle.
    fn by_bytes(&self, state: &CrashState) -> Verdict {
        let before = &self.start.files;
        let after = &self.finish.files;
        let mut removals = 0;
        let mut removals_done = 0;
        let mut has_additions = false;
        let mut has_changed_file_new = false;
        let mut is_unfinished = false;

        let all_paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
        for path in all_paths {
            let found = state.files.get(path);
            match (before.get(path), after.get(path)) {
                _ if self.oracle.ignores(path) || is_outside(path) => {}
                (Some(Item::Dir), None) => {}
                (old @ Some(_), new) if found != old && found != new => return Verdict::Corrupt,
                (old, new) if old == new => {}
                (_, None) => {
                    removals += 1;
                    removals_done += usize::from(found.is_none());
                }
                (old, new) => {
                    has_additions = true;
                    has_changed_file_new |= old.is_some() && found == new;
                    is_unfinished |= found != new;
                }
            }
        }

        let has_lost_old_data = removals_done > 0 || has_changed_file_new;
        let is_old = is_unfinished || !has_additions && removals > 0 && removals_done == 0;
        if has_lost_old_data && is_unfinished {
            Verdict::Corrupt
        } else if is_old && state.exited {
            Verdict::Undone
        } else {
            Verdict::Ok
        }
    }
}

fn accepts_after_then(assert: &Assert, then: &Then, state: &CrashState) -> bool {
    let mut files = state.files.clone();
    let Some(output) = then.run(&mut files) else {
        return false;
    };
    assert.accepts(&files, &(state.printed.clone() + &output), state.exited)
}
