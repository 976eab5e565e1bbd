//! Names the kind of race that a failing run shows, with the usual fix, and draws the run.
//!
//! The verdict never depends on this. A kind is a pattern in the calls, and the fix is only a suggestion.

use super::footprint::Footprint;
use super::letter;
use super::order::{Order, Row};
use super::turn::{Call, Ending, Played, Turn, Verb, preemptions};

/// Of a long stretch of one actor's calls, this many are shown at each end.
const STRETCH_END_ROWS: usize = 5;

const HOLD_A_LOCK: &str = "hold one kernel lock (flock) from before the read until after the write, in every \
                           writer, on a file or directory that is never removed or replaced";

/// What is wrong with a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wrong {
    /// It never ends.
    Hang,
    /// The data that it leaves.
    Data,
    /// Only what a command printed, or how it ended.
    Output,
}

pub(crate) struct Explanation {
    pub summary: String,
    pub fix: String,
    /// With no commands and no results yet.
    pub order: Order,
}

struct Pattern {
    summary: String,
    fix: &'static str,
    /// Positions of turns, and their parts in it.
    notes: Vec<(usize, String)>,
}

struct Run<'a> {
    turns: &'a [Turn],
    /// Of each actor.
    names: Vec<String>,
    commands: &'a [usize],
}

pub(crate) fn explain(played: &Played, wrong: Wrong) -> Explanation {
    let run = Run {
        turns: &played.turns,
        names: names(&played.commands),
        commands: &played.commands,
    };
    let pattern = match wrong {
        Wrong::Hang => Some(run.deadlock(played.is_deadlocked)),
        _ => (run.two_lock_holders())
            .or_else(|| run.dropped_lock())
            .or_else(|| run.shared_temporary()),
    };
    let pattern = pattern
        .or_else(|| run.torn_read().filter(|_| wrong == Wrong::Output))
        .or_else(|| run.lost_update())
        .unwrap_or_else(|| Pattern {
            summary: "this order gives a result that no serial order does".into(),
            fix: HOLD_A_LOCK,
            notes: Vec::new(),
        });
    Explanation {
        order: run.draw(&pattern.notes),
        summary: pattern.summary,
        fix: pattern.fix.into(),
    }
}

/// `A`, or `A1` and `A2` if the command has several actors.
fn names(commands: &[usize]) -> Vec<String> {
    let name = |(actor, command): (usize, &usize)| {
        let among = |actors: &[usize]| actors.iter().filter(|it| *it == command).count();
        match among(commands) {
            1 => letter(*command).into(),
            _ => format!("{}{}", letter(*command), among(&commands[..=actor])),
        }
    };
    commands.iter().enumerate().map(name).collect()
}

impl Call {
    fn has_succeeded(&self) -> bool {
        matches!(self.ending, Ending::Done | Ending::Partly | Ending::Waits)
    }

    fn changes(&self, path: &str) -> bool {
        let is_source = self.path == path;
        let is_destination = self.destination.as_deref() == Some(path);
        self.has_succeeded()
            && match self.verb {
                Verb::Create
                | Verb::CreateNew
                | Verb::Write
                | Verb::Store
                | Verb::Truncate
                | Verb::Remove => is_source,
                Verb::Rename => is_source || is_destination,
                Verb::Link => is_destination,
                _ => false,
            }
    }

    fn is_look(&self) -> bool {
        matches!(self.verb, Verb::Open | Verb::Read | Verb::Map | Verb::Stat)
    }

    /// The path of the exclusive lock that it takes: a kernel lock, or a name that only one can make.
    fn lock_taken(&self) -> Option<&str> {
        let made = self.destination.as_deref().unwrap_or(&self.path);
        match self.verb {
            _ if !self.has_succeeded() => None,
            Verb::Lock(kind) if kind.is_exclusive => Some(&self.path),
            Verb::CreateNew | Verb::Link if made.to_lowercase().contains("lock") => Some(made),
            _ => None,
        }
    }

    fn in_words(&self) -> String {
        let verb = match self.verb {
            Verb::Start => return "start".into(),
            Verb::Pause => return "wait, while the others are held".into(),
            Verb::Open => "open",
            Verb::Create | Verb::CreateNew => "create",
            Verb::Read => "read",
            Verb::List => "list",
            Verb::Stat => "stat",
            Verb::Map => "map",
            Verb::Write => "write",
            Verb::Store => "store into",
            Verb::Truncate => "truncate",
            Verb::Touch => "touch",
            Verb::Rename => "rename",
            Verb::Link => "link",
            Verb::Remove => "remove",
            Verb::Lock(kind) if kind.is_exclusive => "lock",
            Verb::Lock(_) => "lock shared",
            Verb::Unlock => "unlock",
            Verb::TestLock => "test the lock on",
            Verb::Close => "close",
        };
        let destination = self.destination.as_ref().map(|path| format!(" → {path}"));
        let ending = match (self.ending, self.verb) {
            (Ending::Done, _) => "",
            (Ending::Missing, _) => " (missing)",
            (Ending::Taken, Verb::Lock(_)) => " (busy)",
            (Ending::Taken, _) => " (exists)",
            (Ending::Failed, _) => " (fails)",
            (Ending::Partly, _) => " (its first part)",
            (Ending::Waits, _) => " (waits)",
        };
        format!(
            "{verb} {}{}{ending}",
            self.path,
            destination.unwrap_or_default()
        )
    }
}

impl Run<'_> {
    fn name(&self, turn: usize) -> &str {
        &self.names[self.turns[turn].actor]
    }

    /// The positions after `turn` at which the same actor, or else another, makes such a call.
    fn later(
        &self,
        turn: usize,
        is_same_actor: bool,
        is_wanted: impl Fn(&Call) -> bool,
    ) -> impl Iterator<Item = usize> {
        let actor = self.turns[turn].actor;
        (turn + 1..self.turns.len()).filter(move |it| {
            (self.turns[*it].actor == actor) == is_same_actor && is_wanted(&self.turns[*it].call)
        })
    }

    fn deadlock(&self, is_deadlocked: bool) -> Pattern {
        let is_last = |turn: &usize| self.later(*turn, true, |_| true).next().is_none();
        let is_stuck =
            |turn: &usize| matches!(self.turns[*turn].call.ending, Ending::Waits | Ending::Taken);
        let stuck: Vec<usize> = (0..self.turns.len())
            .filter(is_stuck)
            .filter(is_last)
            .collect();
        let waits = stuck.iter().map(|turn| {
            format!(
                "{} waits for {}",
                self.name(*turn),
                self.turns[*turn].call.path
            )
        });
        let waits: Vec<String> = waits.collect();
        Pattern {
            summary: match (is_deadlocked, waits.is_empty()) {
                (true, false) => format!("deadlock: {}", waits.join(", and ")),
                (true, true) => "deadlock: all that are left wait or poll for ever".into(),
                (false, _) => "deadlock or hang: in this order, a command never ends".into(),
            },
            fix: "take the locks in one order everywhere, or use a single lock, and release it on every path",
            notes: stuck
                .iter()
                .map(|turn| (*turn, "for ever".into()))
                .collect(),
        }
    }

    fn two_lock_holders(&self) -> Option<Pattern> {
        (0..self.turns.len()).find_map(|first| {
            let call = &self.turns[first].call;
            let path = call.lock_taken()?;
            let lets_go = |it: &Call| {
                it.path == path
                    && matches!(it.verb, Verb::Unlock | Verb::Close | Verb::Remove | Verb::Rename)
            };
            // A process that ends lets go too, so the first holder must be seen at work after the second.
            let last = self.later(first, true, |_| true).last()?;
            let until = self.later(first, true, lets_go).next().unwrap_or(last);
            let takes_it = |it: &Call| it.lock_taken() == Some(path) && it.ending == Ending::Done;
            let second = self.later(first, false, takes_it).find(|it| *it < until)?;

            let removes_it = |it: &Call| it.path == path && it.changes(path) && lets_go(it);
            let removal = self.later(first, false, removes_it).find(|it| *it < second);
            let command_of = |turn: usize| self.commands[self.turns[turn].actor];
            let (why, fix) = match call.verb {
                Verb::Lock(kind) if kind.is_per_process && command_of(first) == command_of(second) => (
                    "since a lock of lockf or F_SETLK belongs to their whole process",
                    "use flock or F_OFD_SETLK on a descriptor of each thread's own, or add a mutex",
                ),
                Verb::Lock(_) if self.is_replaced(path, second) => (
                    "since the file was removed or replaced in between",
                    "never remove or replace a lock file; or, once it is locked, check that the path still names it",
                ),
                Verb::CreateNew | Verb::Link if removal.is_some() => (
                    "since it was broken while its holder was alive",
                    "use a kernel lock (flock), which ends with its holder and never needs breaking",
                ),
                _ => return None,
            };
            let mut notes = vec![
                (first, "takes the lock".into()),
                (second, "takes it too".into()),
            ];
            notes.extend(removal.map(|turn| (turn, format!("{} still holds it", self.name(first)))));
            Some(Pattern {
                summary: format!(
                    "two lock holders: {} and {} both hold {path}, {why}",
                    self.name(first),
                    self.name(second)
                ),
                fix,
                notes,
            })
        })
    }

    /// A process loses all its record locks on a file when it closes any descriptor of that file.
    fn dropped_lock(&self) -> Option<Pattern> {
        let closes = (0..self.turns.len()).filter(|it| self.turns[*it].call.verb == Verb::Close);
        closes.into_iter().find_map(|close| {
            let Turn { actor, call, .. } = &self.turns[close];
            let path = &call.path;
            let is_of_the_process = |it: &&Turn| self.commands[it.actor] == self.commands[*actor];
            let earlier = self.turns[..close].iter().filter(is_of_the_process);
            let calls = earlier.map(|it| &it.call);
            let verbs: Vec<Verb> = calls
                .filter(|it| it.path == *path && it.has_succeeded())
                .map(|it| it.verb)
                .collect();
            // What it closes is a second descriptor, which it opened while it held a lock through the first.
            let is_open = |it: &Verb| matches!(it, Verb::Open | Verb::Create);
            let (before_open, since_open) = verbs.split_at(verbs.iter().rposition(is_open)?);
            let is_record_lock = |it: &&Verb| matches!(it, Verb::Lock(kind) if kind.is_per_process);
            let since_close = before_open.rsplit(|it| *it == Verb::Close).next()?;
            let locks = since_close.iter().filter(is_record_lock).count();
            let unlocks = since_close.iter().filter(|it| **it == Verb::Unlock).count();
            if locks <= unlocks || since_open.contains(&Verb::Unlock) {
                return None;
            }
            let takes_it = |it: &Call| it.lock_taken() == Some(path) && it.ending == Ending::Done;
            let other = self.later(close, false, takes_it).next()?;
            Some(Pattern {
                summary: format!(
                    "dropped lock: {} closes a second descriptor of {path}, which ends its locks on that file",
                    self.name(close)
                ),
                fix: "never open and close a file on which the process, or a library in it, holds a lock of lockf \
                      or F_SETLK; read it before the lock is taken, or keep the descriptor open",
                notes: vec![
                    (close, "drops every lock that the process has on it".into()),
                    (other, "should have been refused".into()),
                ],
            })
        })
    }

    fn is_replaced(&self, path: &str, before: usize) -> bool {
        let mut calls = self.turns[..before].iter().map(|turn| &turn.call);
        calls.any(|call| matches!(call.verb, Verb::Remove | Verb::Rename) && call.changes(path))
    }

    fn shared_temporary(&self) -> Option<Pattern> {
        (0..self.turns.len()).find_map(|first| {
            let call = &self.turns[first].call;
            let path = &call.path;
            if call.verb != Verb::Create {
                return None;
            }
            let renames = |it: &Call| it.verb == Verb::Rename && it.changes(path) && it.path == *path;
            let rename = (first..self.turns.len()).find(|it| renames(&self.turns[*it].call))?;
            let creates = |it: &Call| it.verb == Verb::Create && it.path == *path;
            let second = self.later(first, false, creates).find(|it| *it < rename)?;
            Some(Pattern {
                summary: format!(
                    "shared temporary name: {} and {} both write {path}",
                    self.name(first),
                    self.name(second)
                ),
                fix: "give each writer a temporary name of its own (mkstemp), or hold a lock until after the rename",
                notes: vec![(second, format!("{} is still using it", self.name(first)))],
            })
        })
    }

    /// A look at a file between two changes that another actor makes to it, or such a change between two looks.
    fn torn_read(&self) -> Option<Pattern> {
        let (look, change) = (0..self.turns.len()).find_map(|first| {
            let call = &self.turns[first].call;
            let path = &call.path;
            let looks = |it: &Call| it.is_look() && it.path == *path;
            let changes = |it: &Call| it.changes(path);
            if changes(call) {
                let last = self.later(first, true, changes).last()?;
                let look = self.later(first, false, looks).find(|it| *it < last)?;
                Some((look, first))
            } else if call.verb == Verb::Read {
                let last = self.later(first, true, looks).last()?;
                let change = self.later(first, false, changes).find(|it| *it < last)?;
                self.later(first, true, changes)
                    .next()
                    .is_none()
                    .then_some((last, change))
            } else {
                None
            }
        })?;
        Some(Pattern {
            summary: format!(
                "torn read: {} looks at {} while {} is changing it",
                self.name(look),
                self.turns[look].call.path,
                self.name(change)
            ),
            fix: "publish the change with one rename over the old name, or have readers take the writer's lock, shared",
            notes: vec![(look, "sees it half done".into())],
        })
    }

    fn lost_update(&self) -> Option<Pattern> {
        // What was read says more than what was only opened or tested.
        let reads = (0..self.turns.len()).filter(|it| self.turns[*it].call.verb == Verb::Read);
        let looks = (0..self.turns.len()).filter(|it| self.turns[*it].call.is_look());
        reads.chain(looks).find_map(|look| {
            let path = &self.turns[look].call.path;
            let changes = |it: &Call| it.changes(path);
            let own = self.later(look, true, changes).next()?;
            let other = self.later(look, false, changes).take_while(|it| *it < own).last()?;
            Some(Pattern {
                summary: format!(
                    "lost update: {} changes {path} after {} has looked at it, and before {1} writes it",
                    self.name(other),
                    self.name(look)
                ),
                fix: HOLD_A_LOCK,
                notes: vec![
                    (other, format!("{} does not see this", self.name(look))),
                    (own, "rests on what it saw before".into()),
                ],
            })
        })
    }

    /// Libraries stat most files that they open, and `mv` tries other calls before it replaces a file.
    fn is_clutter(&self, position: usize) -> bool {
        let turn = &self.turns[position];
        let is_on_same_file = |other: &Turn| {
            let paths = [Some(&other.call.path), other.call.destination.as_ref()];
            other.actor == turn.actor && paths.contains(&Some(&turn.call.path))
        };
        let is_beside = |position: usize, verbs: &[Verb]| {
            let other = self.turns.get(position).filter(|it| is_on_same_file(it));
            other.is_some_and(|it| it.call.ending == Ending::Done && verbs.contains(&it.call.verb))
        };
        match (turn.call.verb, turn.call.ending) {
            (Verb::Rename, Ending::Taken) | (Verb::Open, Ending::Failed) => true,
            (Verb::Write, Ending::Partly) => is_beside(position + 1, &[Verb::Write]),
            (Verb::Stat, Ending::Done) => {
                is_beside(
                    position.wrapping_sub(1),
                    &[Verb::Open, Verb::Create, Verb::Read],
                ) || is_beside(position + 1, &[Verb::Open, Verb::Read, Verb::Rename])
            }
            _ => false,
        }
    }

    fn draw(&self, notes: &[(usize, String)]) -> Order {
        let mut touched = vec![Footprint::default(); self.names.len()];
        for turn in self.turns {
            touched[turn.actor].merge(&turn.touched);
        }
        let bears_on_another = |turn: &Turn| {
            let mut others = touched.iter().enumerate().filter(|it| it.0 != turn.actor);
            // A file that is replaced is never written, but reading it is what makes the race.
            let replaces_it =
                |it: &Turn| it.actor != turn.actor && it.call.changes(&turn.call.path);
            others.any(|(_, theirs)| theirs.conflicts_with(&turn.touched))
                || (turn.call.verb == Verb::Read && self.turns.iter().any(replaces_it))
        };
        let mut rows: Vec<Row> = Vec::new();
        for (position, turn) in self.turns.iter().enumerate() {
            let note = notes.iter().find(|(at, _)| *at == position);
            let row = Row {
                column: turn.actor,
                call: turn.call.in_words(),
                note: note.map(|(_, note)| note.clone()),
                sources: Vec::new(),
                caller: turn.caller.clone(),
            };
            let repeats = rows.last() == Some(&row);
            if note.is_some()
                || turn.pauses()
                || (!repeats && !self.is_clutter(position) && bears_on_another(turn))
            {
                rows.push(row);
            }
        }
        let stretches = rows.chunk_by(|one, next| one.column == next.column);
        let mut rows: Vec<Row> = stretches.flat_map(shortened).collect();

        let mut actors: Vec<usize> = rows.iter().map(|row| row.column).collect();
        actors.sort_by_key(|actor| (self.commands[*actor], *actor));
        actors.dedup();
        for row in &mut rows {
            row.column = actors
                .iter()
                .position(|it| *it == row.column)
                .expect("listed above");
        }
        Order {
            columns: actors
                .iter()
                .map(|actor| self.names[*actor].clone())
                .collect(),
            rows,
            preemptions: preemptions(self.turns),
            ..Order::default()
        }
    }
}

/// One actor's rows, without the middle of a long stretch. Rows that have a note stay.
fn shortened(stretch: &[Row]) -> Vec<Row> {
    let middle = STRETCH_END_ROWS..stretch.len().saturating_sub(STRETCH_END_ROWS);
    let is_hidden =
        |(position, row): &(usize, &Row)| middle.contains(position) && row.note.is_none();
    let numbered: Vec<_> = stretch.iter().enumerate().collect();
    let mut rows = Vec::new();
    for part in numbered.chunk_by(|one, next| is_hidden(one) && is_hidden(next)) {
        let mut row = part[0].1.clone();
        if part.len() > 1 {
            row.call = format!("… {} more calls", part.len());
        }
        rows.push(row);
    }
    rows
}
