//! Running the user's commands on some files only to see whether they answer as they do on others.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::check::commands::Commands;
use crate::check::oracle::{Mask, Reading, assert_command};
use crate::check::promise::Promise;
use crate::check::workers::Workers;
use crate::sandbox::Opened;
use crate::{Digest, Exit, Image, NoVerdict, Program, Trace};

/// A command that waits this much longer than on the finished files is taken to be waiting for a lock.
const PATIENCE_FACTOR: u32 = 10;
const PATIENCE_MIN: Duration = Duration::from_secs(2);

/// What the commands answered: how each ended and, for a read, what it printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Glance {
    answers: Vec<(Exit, Option<Digest>)>,
    has_server_failed: bool,
}

/// Some files, and the crash point of the clean run whose promise goes with them.
pub type Moment = (Image, usize);

pub struct Glancer<'a> {
    commands: &'a Commands<'a>,
    workers: &'a Workers,
    trace: &'a Trace,
    /// The write that follows the read.
    then: Option<Program>,
    mask: Mask,
    time_limit: Duration,
    /// In some glance. What the sandboxes know includes the program's own run, which may have touched every file.
    pub opened: Opened,
    /// On the starting and on the finished files, as they are.
    at_start: Glance,
    pub at_end: Glance,
}

impl<'a> Glancer<'a> {
    pub fn new(
        commands: &'a Commands,
        workers: &'a Workers,
        trace: &'a Trace,
        then: Option<Program>,
    ) -> Result<Self, NoVerdict> {
        let mut glancer = Self {
            commands,
            workers,
            trace,
            then,
            mask: Mask::new(&commands.spec.ignore)?,
            time_limit: commands.time_limit(),
            opened: Opened::nothing(),
            at_start: Glance::default(),
            at_end: Glance::default(),
        };
        let ends = [(trace.start.clone(), 0), (trace.end()?, trace.ops.len())];
        let started = std::time::Instant::now();
        [glancer.at_start, glancer.at_end] = glancer.glances(ends)?;
        let patience = PATIENCE_MIN.max(started.elapsed() * PATIENCE_FACTOR);
        glancer.time_limit = glancer.time_limit.min(patience);
        Ok(glancer)
    }

    /// Whether the commands got through the finished files. If not, the oracles will say why, and trying more
    /// would only wait longer.
    pub fn ends_in_time(&self) -> bool {
        let mut answers = self.at_end.answers.iter();
        !answers.any(|(exit, _)| exit.is_at_limit())
    }

    /// Whether the commands answer otherwise on these versions of the starting and the finished files.
    pub fn tells_from_the_ends(&self, [start, end]: [Image; 2]) -> Result<bool, NoVerdict> {
        if !self.ends_in_time() {
            return Ok(false);
        }
        let [at_start, at_end] = self.glances([(start, 0), (end, self.trace.ops.len())])?;
        Ok(at_start != self.at_start || at_end != self.at_end)
    }

    /// Whether the commands answer otherwise on the two images of some pair, as if after the whole run.
    pub fn tells_any_apart(
        &self,
        pairs: impl Iterator<Item = [Image; 2]>,
    ) -> Result<bool, NoVerdict> {
        for pair in pairs.take_while(|_| self.ends_in_time()) {
            let [first, second] = self.glances(pair.map(|files| (files, self.trace.ops.len())))?;
            if first != second {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn glances<const COUNT: usize>(
        &self,
        moments: [Moment; COUNT],
    ) -> Result<[Glance; COUNT], NoVerdict> {
        let mut glances = Vec::new();
        let work = |moment| self.glance(&moment);
        self.workers.in_order(moments.into_iter(), work, |glance| {
            glances.push(glance);
            ControlFlow::Continue(())
        })?;
        Ok(glances.try_into().expect("one for each moment"))
    }

    pub fn glance(&self, (files, point): &Moment) -> Result<Glance, NoVerdict> {
        let commands = self.commands;
        let spec = commands.spec;
        let promise = Promise::default().followed_by(self.trace.marks(*point));
        commands.with(files, |sandbox| {
            let read = spec.read.as_deref().map(|line| commands.shell(line));
            let mut programs = Vec::new();
            programs.extend(read.clone().map(|read| (read, true)));
            if let Some(line) = &spec.assert {
                let assert =
                    assert_command(commands, line, sandbox, &promise.stdout, promise.exited)?;
                programs.push((assert, false));
            }
            if let Some(then) = &self.then {
                programs.push((then.clone(), false));
                programs.extend(read.map(|read| (read, true)));
            }
            let limited = programs
                .iter()
                .map(|(it, _)| it.clone().timeout(self.time_limit));
            let mut script = commands.script(limited.collect());
            if let Some(server) = &mut script.server {
                server.program = server.program.clone().timeout(self.time_limit);
            }
            let run = sandbox.run(&script)?;
            self.opened.add(sandbox.opened());
            let answers = run
                .outputs
                .into_iter()
                .zip(&programs)
                .map(|(output, (_, is_read))| {
                    let reading = Reading::new(output, &self.mask);
                    // A message of failure may quote a time, an age or a process id.
                    let counts = *is_read && reading.exit.success();
                    (reading.exit, counts.then(|| reading.digest()))
                });
            Ok(Glance {
                answers: answers.collect(),
                has_server_failed: run.server_failure.is_some(),
            })
        })
    }
}
