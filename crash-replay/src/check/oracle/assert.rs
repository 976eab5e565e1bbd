//! `--assert`: a command of the user's that is told what the program had promised, and exits 0 if the state honours it.

use super::reading::{failure, server_failure};
use super::{Observed, Oracle, OracleKind, References, Shown};
use crate::check::commands::{Commands, has_hung};
use crate::check::promise::Promise;
use crate::sandbox::Sandbox;
use crate::{Digest, Image, NoVerdict, Program, Run};

pub(in crate::check) struct AssertOracle<'a> {
    commands: &'a Commands<'a>,
    line: &'a str,
}

impl<'a> AssertOracle<'a> {
    /// Refuses a command that rejects the program's start or its finished work.
    pub fn new(
        commands: &'a Commands,
        line: &'a str,
        references: &References,
    ) -> Result<Self, NoVerdict> {
        let oracle = Self { commands, line };
        let Some(whole_promise) = references.promise else {
            return Ok(oracle);
        };
        let nothing = Promise::default();
        let mut clean_states = vec![(references.before, &nothing, "on the starting files")];
        // A server is killed in the end, so its last files are a crash state like any other.
        if commands.spec.serve.is_none() {
            clean_states.insert(0, (references.after, whole_promise, "after a whole run"));
        }
        for (files, promise, when) in clean_states {
            if let Shown::Refused(symptom) | Shown::Hung(symptom) =
                oracle.observe(files, promise)?.shown
            {
                let why = format!("--assert fails {when}, with no crash: {symptom}");
                return Err(NoVerdict::Unjudgeable(why));
            }
        }
        Ok(oracle)
    }

    fn command(
        &self,
        sandbox: &Sandbox,
        stdout: &[u8],
        exited: bool,
    ) -> Result<Program, NoVerdict> {
        assert_command(self.commands, self.line, sandbox, stdout, exited)
    }

    fn run_assert(&self, sandbox: &Sandbox, promise: &Promise) -> Result<Observed, NoVerdict> {
        let then = self
            .commands
            .spec
            .then
            .as_deref()
            .filter(|_| promise.awaits_next_write());
        let mut commands = vec![self.command(sandbox, &promise.stdout, promise.exited)?];
        commands.extend(then.map(|line| self.commands.shell(line)));
        let visit = self.commands.run(sandbox, commands)?;
        let mut objection = objection_to(&visit.run, &["assert", "assert holds, but --then"]);

        // What `--then` prints is an acknowledgement too, so the second assert is told of it.
        if let (None, [_, of_then]) = (&objection, &visit.run.outputs[..]) {
            let stdout = [&promise.stdout[..], &of_then.stdout].concat();
            let again = self.command(sandbox, &stdout, promise.exited)?;
            let run = self.commands.run(sandbox, vec![again])?.run;
            objection = objection_to(&run, &["assert holds, but after --then it"]);
        }
        Ok(Observed {
            shown: objection.unwrap_or(Shown::Holds),
            has_recovered: visit.has_recovered,
        })
    }
}

/// The command `line`, told what the program had printed and whether it had exited 0.
pub(in crate::check) fn assert_command(
    commands: &Commands,
    line: &str,
    sandbox: &Sandbox,
    stdout: &[u8],
    exited: bool,
) -> Result<Program, NoVerdict> {
    Ok(commands
        .shell(line)
        .env("CRASHGATE_STDOUT", sandbox.write_aside("stdout", stdout)?)
        .env("CRASHGATE_EXITED", if exited { "1" } else { "0" }))
}

/// The first thing that went wrong in a run, whose commands have these names.
fn objection_to(run: &Run, names: &[&str]) -> Option<Shown> {
    let mut named = names.iter().zip(&run.outputs);
    let of_command = named.find(|(_, output)| !output.exit.success());
    let of_command = of_command.map(|(name, output)| format!("{name} {}", failure(output)));
    let symptom = run
        .server_failure
        .as_ref()
        .map(server_failure)
        .or(of_command)?;
    Some(match has_hung(run) {
        true => Shown::Hung(symptom),
        false => Shown::Refused(symptom),
    })
}

impl Oracle for AssertOracle<'_> {
    fn kind(&self) -> OracleKind {
        OracleKind::Assert
    }

    fn observe(&self, files: &Image, promise: &Promise) -> Result<Observed, NoVerdict> {
        // It could not say whether it had noticed the damage or suffered from it.
        if promise.is_damaged {
            return Ok(Observed {
                shown: Shown::Holds,
                has_recovered: false,
            });
        }
        self.commands
            .with(files, |sandbox| self.run_assert(sandbox, promise))
    }

    fn sees(&self, promise: &Promise) -> Digest {
        let flags = [
            promise.exited,
            promise.awaits_next_write(),
            promise.is_damaged,
        ];
        promise
            .stdout
            .digest()
            .joined(Digest::of(&flags.map(u8::from), 0), 0)
    }

    fn opener(&self, sandbox: &Sandbox, promise: &Promise) -> Result<Option<Program>, NoVerdict> {
        self.command(sandbox, &promise.stdout, promise.exited)
            .map(Some)
    }
}
