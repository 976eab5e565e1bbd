//! What a run of the commands came to, and whether that equals what another run came to.

use std::collections::BTreeSet;

use crate::check::oracle::{Mask, Reading};
use crate::race::letter;
use crate::{Digest, Exit, Image, Output};

/// What the oracles make of the files that a run leaves.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Data {
    /// What `--read` shows.
    pub read: Option<Reading>,
    /// How `--then` ends on them, and what the read shows after that.
    pub after_then: Option<(Exit, Reading)>,
    /// Why `--assert` refuses them, if it does.
    pub objection: Option<String>,
    /// Of all the files, if no command judges them.
    pub digest: Option<Digest>,
}

impl Data {
    /// Whether the read succeeds and `--assert` holds.
    pub fn is_accepted(&self) -> bool {
        self.objection.is_none() && self.read.as_ref().is_none_or(|it| it.exit.success())
    }

    /// ``after --then, read prints `a` ``, or how `--then` fails.
    pub fn next_write_in_words(&self) -> Option<String> {
        let (exit, second) = self.after_then.as_ref()?;
        Some(match exit.success() {
            true => format!("after --then, read {}", second.brief()),
            false => format!("--then {exit}"),
        })
    }
}

#[derive(Clone)]
pub(super) struct RunResult {
    pub files: Image,
    pub data: Data,
    /// By command; `None` for one that was left out.
    pub outputs: Vec<Option<Reading>>,
    /// The commands whose output matches `--busy`.
    pub busy: BTreeSet<usize>,
    /// The commands that failed after they were refused a lock.
    pub refused: BTreeSet<usize>,
}

/// Where threads race, their lines may come in any order: printing takes no turn.
pub(super) fn reading_of(mut output: Output, mask: &Mask, threads: bool) -> Reading {
    if threads {
        let mut lines: Vec<&[u8]> = output.stdout.split_inclusive(|it| *it == b'\n').collect();
        lines.sort_unstable();
        output.stdout = lines.concat();
    }
    Reading::new(output, mask)
}

impl RunResult {
    pub fn has_failed(&self, command: usize) -> bool {
        self.outputs[command]
            .as_ref()
            .is_some_and(|it| !it.exit.success())
    }

    /// Whether a command has given way to another. It may then fail, and must have had no effect.
    pub fn has_given_way(&self, command: usize) -> bool {
        self.busy.contains(&command) || self.refused.contains(&command)
    }

    /// Whether a command ends in the same way in both.
    pub fn ends_alike(&self, other: &Self, command: usize) -> bool {
        // Messages of failure often hold a process id or a time.
        let wording = |reading: &Reading| reading.failure().replace(char::is_numeric, "");
        let is_as_busy = self.busy.contains(&command) == other.busy.contains(&command);
        match (&self.outputs[command], &other.outputs[command]) {
            (Some(ours), Some(theirs)) if !ours.exit.success() => {
                is_as_busy && ours.exit == theirs.exit && wording(ours) == wording(theirs)
            }
            (ours, theirs) => is_as_busy && ours == theirs,
        }
    }

    /// The first command that ends otherwise in `legal`, and is not left out of that for having given way here.
    pub fn wrong_output(&self, legal: &Self) -> Option<usize> {
        let is_excused = |command| self.has_given_way(command) && legal.outputs[command].is_none();
        (0..self.outputs.len()).find(|it| !is_excused(*it) && !self.ends_alike(legal, *it))
    }

    /// Whether `legal` has the same data, and no command has a [wrong output](Self::wrong_output) beside it.
    pub fn is_explained_by(&self, legal: &Self) -> bool {
        self.data == legal.data && self.wrong_output(legal).is_none()
    }

    /// Whether both have the same data, and each command ends in the same way.
    pub fn is_like(&self, other: &Self) -> bool {
        self.data == other.data && (0..self.outputs.len()).all(|it| self.ends_alike(other, it))
    }

    /// Why two runs that should be alike are not.
    pub fn unrepeatable(&self, again: &Self) -> String {
        let reads = self.data.read.as_ref().zip(again.data.read.as_ref());
        let of_read = reads.map(|pair| ("--read".to_string(), pair));
        let seconds = self
            .data
            .after_then
            .as_ref()
            .zip(again.data.after_then.as_ref());
        let of_second =
            seconds.map(|(ours, theirs)| ("the read after --then".into(), (&ours.1, &theirs.1)));
        let outputs = self.outputs.iter().zip(&again.outputs).enumerate();
        let of_commands = outputs.filter_map(|(command, (first, second))| {
            let name = format!("the output of {}", letter(command));
            Some((name, first.as_ref().zip(second.as_ref())?))
        });
        let mut pairs = of_read.into_iter().chain(of_second).chain(of_commands);
        match pairs.find(|(_, (first, second))| first != second) {
            Some((name, (first, second))) => format!("in {name}, {}", first.unrepeatable(second)),
            None => {
                "the files differ; give --read, or leave out what varies with --ignore-path".into()
            }
        }
    }

    /// In one line. `file` is the one to quote if no command has read the data.
    pub fn in_words(&self, file: Option<&str>) -> String {
        let mut parts = Vec::new();
        parts.extend(
            self.data
                .read
                .as_ref()
                .map(|it| format!("read {}", it.brief())),
        );
        parts.extend(self.data.next_write_in_words());
        parts.extend(self.data.objection.clone());
        if let Some(path) = file.filter(|_| self.data.digest.is_some()) {
            parts.push(match self.files.file(path) {
                Some(content) => format!("{path} holds {}", Reading::excerpt(content)),
                None => format!("{path} is missing"),
            });
        }
        for (command, output) in self.outputs.iter().enumerate() {
            let telling = output.as_ref().filter(|it| !it.is_silent_success());
            parts.extend(telling.map(|it| format!("{} {}", letter(command), it.brief())));
        }
        if parts.is_empty() {
            return "all is well".into();
        }
        parts.join("; ")
    }
}
