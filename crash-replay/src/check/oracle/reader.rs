//! Running `--read` on a state, and `--then` and the read again.

use super::reading::{Mask, Reading, server_failure};
use crate::check::commands::{Commands, has_hung};
use crate::{Exit, Image, NoVerdict, Output, Program};

#[derive(Clone)]
pub(in crate::check) struct Reader<'a> {
    pub commands: &'a Commands<'a>,
    line: &'a str,
    mask: Mask,
}

/// What the commands showed on one state.
#[derive(Clone)]
pub(in crate::check) struct Observation {
    pub first: Reading,
    /// Of `--then`, and of the read after it.
    pub(super) then: Option<[Reading; 2]>,
    /// Why the server let the commands down, if it did.
    pub(super) server_failure: Option<String>,
    pub(super) has_hung: bool,
    pub(super) has_recovered: bool,
}

impl Observation {
    pub fn is_readable(&self) -> bool {
        self.server_failure.is_none() && self.first.exit.success()
    }

    /// How the server or the first read failed.
    pub(super) fn failure(&self) -> String {
        let of_read = || format!("read {}", self.first.failure());
        self.server_failure.clone().unwrap_or_else(of_read)
    }

    /// How `--then` or the read after it failed, if one did.
    pub(super) fn then_failure(&self) -> Option<String> {
        let mut named = ["it", "the next read"].into_iter().zip(self.then.as_ref()?);
        let (name, failed) = named.find(|(_, reading)| !reading.exit.success())?;
        Some(format!("{name} {}", failed.failure()))
    }

    /// How `--then` ended, and the read after it.
    pub fn after_then(&self) -> Option<(Exit, Reading)> {
        let [write, second] = self.then.as_ref()?;
        Some((write.exit, second.clone()))
    }

    /// The read after a `--then` that went well.
    pub(super) fn second(&self) -> Option<&Reading> {
        let [_, second] = self.then.as_ref()?;
        self.then_failure().is_none().then_some(second)
    }
}

impl<'a> Reader<'a> {
    pub fn new(commands: &'a Commands, line: &'a str) -> Result<Self, NoVerdict> {
        let mask = Mask::new(&commands.spec.ignore)?;
        Ok(Self {
            commands,
            line,
            mask,
        })
    }

    pub fn program(&self) -> Program {
        self.commands.shell(self.line)
    }

    pub fn reading(&self, output: &Output) -> Reading {
        Reading::new(output.clone(), &self.mask)
    }

    /// Reads a state and, if `writes_next` and there is a `--then`, runs that and reads again.
    pub fn observe(&self, files: &Image, writes_next: bool) -> Result<Observation, NoVerdict> {
        let commands = self.commands;
        let then = commands.spec.then.as_deref().filter(|_| writes_next);
        let mut programs = vec![self.program()];
        if let Some(then) = then {
            programs.extend([commands.shell(then), self.program()]);
        }
        let visit = commands.with(files, |sandbox| commands.run(sandbox, programs))?;
        let run = &visit.run;
        // A command that never started, since the one before it hung, is as good as that one.
        let reading =
            |position: usize| self.reading(run.outputs.get(position).unwrap_or(run.last_output()));
        Ok(Observation {
            first: reading(0),
            then: then.map(|_| [reading(1), reading(2)]),
            server_failure: run.server_failure.as_ref().map(server_failure),
            has_hung: has_hung(run),
            has_recovered: visit.has_recovered,
        })
    }
}
