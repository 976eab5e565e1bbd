//! What an oracle makes of a state, and of a whole run.

use std::collections::BTreeSet;

use super::history::{Event, History, Inode, paths};
use super::states::CrashState;
use crate::commands::{Assert, Outcome, Read, Then};
use crate::files::{Files, Item};
use crate::oracle::Oracle;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ok,
    Undone,
    Corrupt,
}

pub struct Judge<'a> {
    history: &'a History,
    oracle: &'a Oracle,
    start: CrashState,
    finish: CrashState,
    /// The states whose reads are legal, oldest first: the start, each acknowledgement, the finish.
    legal: Vec<CrashState>,
}

impl<'a> Judge<'a> {
    pub fn new(history: &'a History, oracle: &'a Oracle) -> Self {
        let state = |time: usize, exited| CrashState {
            printed: history.snapshots[time].printed.clone(),
            exited,
            files: history.snapshots[time].files(),
        };
        let start = state(0, false);
        let finish = state(history.end(), true);
        let mut legal = vec![start.clone()];
        if let Some(read) = oracle.read.as_ref().filter(|_| oracle.ack) {
            let acks = (1..=history.end()).filter(|time| history.prints(*time));
            let acknowledged = acks.map(|time| state(time, false));
            legal.extend(acknowledged.filter(|state| read.run(&state.files).is_some()));
        }
        legal.push(finish.clone());
        Self {
            history,
            oracle,
            start,
            finish,
            legal,
        }
    }

    pub fn worst(&self, states: &BTreeSet<CrashState>) -> Verdict {
        let verdicts = states.iter().map(|state| self.verdict(state));
        verdicts.max().expect("every model has a state")
    }

    pub fn verdict(&self, state: &CrashState) -> Verdict {
        if !self.oracle.has_commands() {
            return self.by_bytes(state);
        }
        if !self.assert_accepts(state) {
            return Verdict::Corrupt;
        }
        match &self.oracle.read {
            Some(read) => self.by_read(read, state),
            None => Verdict::Ok,
        }
    }

    pub fn is_finding(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Ok => false,
            Verdict::Undone => !self.oracle.allow_undone,
            Verdict::Corrupt => true,
        }
    }

    /// Why `check` must give no verdict, whatever the crash states are.
    pub fn refusal(&self) -> Option<&'static str> {
        let read = self.oracle.read.as_ref();
        let changes_something = |time| {
            let inodes = 0..self.history.last().items.len();
            let mut files = inodes.map(|inode| self.history.file(inode));
            !self.history.changed_entries(time).is_empty()
                || files.any(|file| file.resizes(time) || !file.written(time).is_empty())
        };
        if !(1..=self.history.end()).any(changes_something) {
            Some("the program writes nothing")
        } else if read.is_some_and(|read| read.run(&self.finish.files).is_none()) {
            Some("the read fails on the finished files")
        } else if !self.assert_accepts(&self.start) || !self.assert_accepts(&self.finish) {
            Some("the assert fails with no crash")
        } else {
            None
        }
    }

    /// Whether the run is a finding even with no crash.
    pub fn fails_without_crash(&self) -> bool {
        let Some(read) = &self.oracle.read else {
            return false;
        };
        let results: Vec<Outcome> = self.legal.iter().map(|it| read.run(&it.files)).collect();
        let (last, earlier) = results.split_last().unwrap();
        let breaks_unchanged = self.oracle.unchanged && *last != earlier[0];
        // An acknowledgement that shows nothing new, while a write comes after the last one, was
        // printed before its write.
        let has_empty_ack = earlier.windows(2).any(|pair| pair[0] == pair[1]);
        breaks_unchanged || has_empty_ack && earlier.last() != Some(last)
    }

    /// Whether the oracle accepts the finished files however they are spoiled.
    pub fn is_blind(&self) -> bool {
        if !self.oracle.has_commands() {
            return false;
        }
        // To bring the starting files back spoils the work of any program, and a program that only
        // removes files leaves nothing else of its own to spoil.
        let touched = self.touched_paths();
        let only_removes = touched.is_empty();
        let undone = CrashState {
            files: self.start.files.clone(),
            ..self.finish.clone()
        };
        if self.verdict(&undone) != Verdict::Ok {
            return false;
        }
        let mut targets = vec![touched];
        if only_removes || self.oracle.assert.is_some() {
            targets.push(self.finish.files.keys().cloned().collect());
        }
        type Spoiler = fn(&[u8]) -> Option<Vec<u8>>;
        let spoilers: [Spoiler; 3] = [
            |_| Some(Vec::new()),
            |bytes| Some(vec![b'#'; bytes.len().max(1)]),
            |_| None,
        ];
        let accepts_spoiled = |paths: &Vec<String>, spoil: Spoiler| {
            let mut probe = self.finish.clone();
            for path in paths {
                let Some(bytes) = self.finish.files[path].bytes() else {
                    continue;
                };
                match spoil(bytes) {
                    Some(bytes) => probe.files.insert(path.clone(), Item::File(bytes.into())),
                    None => probe.files.remove(path),
                };
            }
            self.verdict(&probe) == Verdict::Ok
        };
        targets
            .iter()
            .all(|paths| spoilers.iter().all(|spoil| accepts_spoiled(paths, *spoil)))
    }

    /// The finished files that the program wrote, synced, named or took a name from.
    fn touched_paths(&self) -> Vec<String> {
        let history = self.history;
        let touches = |inode: Inode, time: usize| {
            let file = history.file(inode);
            let syncs =
                matches!(history.events[time], Event::Synced { inode: it, .. } if it == inode);
            let writes = file.resizes(time) || !file.written(time).is_empty();
            syncs || writes || history.changes_names_of(inode, time)
        };
        let mut finished = paths(&history.last().names);
        finished.retain(|(path, inode)| {
            let is_file = self.finish.files[path] != Item::Dir;
            is_file && (1..=history.end()).any(|time| touches(*inode, time))
        });
        finished.into_iter().map(|(path, _)| path).collect()
    }

    fn assert_accepts(&self, state: &CrashState) -> bool {
        let Some(assert) = &self.oracle.assert else {
            return true;
        };
        let then = self.oracle.then.as_ref();
        assert.accepts(&state.files, &state.printed, state.exited)
            && then.is_none_or(|then| accepts_after_then(assert, then, state))
    }

    fn by_read(&self, read: &Read, state: &CrashState) -> Verdict {
        let result = read.run(&state.files);
        let shows_same = |legal: &CrashState| read.run(&legal.files) == result;
        let Some(shown) = self.legal.iter().rposition(shows_same) else {
            return Verdict::Corrupt;
        };
        if let Some(then) = &self.oracle.then {
            let go_on = |mut files: Files| (then.run(&mut files), read.run(&files));
            let succeeds = |files: &Files| matches!(go_on(files.clone()), (Some(_), Some(_)));
            // The files at an acknowledgement are no excuse for a lock that the start did not have.
            let is_blocked = succeeds(&self.start.files) && !succeeds(&state.files);
            if is_blocked || go_on(state.files.clone()) != go_on(self.legal[shown].files.clone()) {
                return Verdict::Corrupt;
            }
        }
        // An acknowledgement at which the read fails has no result, but still outdates earlier ones.
        let shown = &self.legal[shown];
        let is_before_ack = self.oracle.ack && shown.printed.len() < state.printed.len();
        if is_before_ack || state.exited && !shown.exited {
            Verdict::Undone
        } else {
            Verdict::Ok
        }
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
                _ if self.oracle.ignores(path) => {}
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
