//! The oracles: whether a state shows the old data, the new data, or neither.

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use globset::{Glob, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::files_oracle;
use super::outcome::{Failure, Harm};
use super::reading::{self, Mask, Reading};
use crate::sandbox::{Sandbox, Sandboxes};
use crate::{Content, Digest, Exit, Image, Mark, NoVerdict, Program, Trace};

/// Each hang costs a whole timeout, and a few are enough for a finding.
const HANGS_MAX: usize = 4;

/// How the user wants states judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Oracles {
    pub read: Option<String>,
    pub assert: Option<String>,
    pub then: Option<String>,
    pub ignore: Vec<String>,
    pub ignore_path: Vec<String>,
    pub timeout: Duration,
    /// Variables for every command.
    pub environment: Vec<(String, String)>,
}

impl Oracles {
    pub fn validate(&self) -> Result<(), NoVerdict> {
        if self.then.is_some() && self.read.is_none() {
            return Err(NoVerdict::Unjudgeable("--then needs --read".into()));
        }
        Mask::new(&self.ignore).and(self.ignored_paths()).map(drop)
    }

    pub fn ignored_paths(&self) -> Result<IgnoredPaths, NoVerdict> {
        let refuse = |cause| NoVerdict::Unjudgeable(format!("bad --ignore-path pattern: {cause}"));
        let mut globs = GlobSetBuilder::new();
        // SQLite rebuilds its shared-memory index whenever it is the first to open a database.
        for pattern in self.ignore_path.iter().map(String::as_str).chain(["*-shm"]) {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let anywhere = if pattern.contains('/') { "" } else { "**/" };
            globs.add(Glob::new(&format!("{anywhere}{pattern}")).map_err(refuse)?);
        }
        Ok(IgnoredPaths(globs.build().map_err(refuse)?))
    }

    /// Gives a program the time limit and the variables that all commands share.
    pub fn prepare(&self, program: Program, _cancel: &Arc<AtomicBool>) -> Program {
        let program = Program {
            timeout: Some(self.timeout),
            ..program
        };
        self.environment
            .iter()
            .fold(program, |program, (name, value)| program.env(name, value))
    }
}

/// Paths that are not data.
#[derive(Clone)]
pub(super) struct IgnoredPaths(GlobSet);

impl IgnoredPaths {
    pub fn contains(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.0.is_match(path))
    }
}

/// What the world had been told by the time of a crash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Promise {
    pub stdout: Content,
    /// Whether the program had exited 0.
    pub exited: bool,
}

impl Promise {
    pub fn at(trace: &Trace, point: usize) -> Self {
        let (mut stdout, mut exited) = (Vec::new(), false);
        for mark in trace.marks(point) {
            match mark {
                Mark::Output(text) => stdout.extend_from_slice(text),
                Mark::Exit(code) => exited = *code == 0,
                _ => {}
            }
        }
        Self {
            stdout: stdout.into(),
            exited,
        }
    }
}

/// What a state looks like to an all-or-nothing oracle. The text is the symptom.
#[derive(Clone)]
pub(super) enum Showing {
    Old(String),
    /// Also when the old data cannot be told from the new.
    New,
    /// The read succeeds, but prints neither.
    Other(String),
    Neither(String),
}

/// What `--read` showed and, if there is a `--then`, what that and a second read showed.
#[derive(Clone, PartialEq)]
struct Observation {
    first: Reading,
    then: Option<(Exit, Reading)>,
}

pub(super) struct Judge<'a> {
    oracles: &'a Oracles,
    sandboxes: &'a Sandboxes,
    cancel: &'a Arc<AtomicBool>,
    pub before: Image,
    pub after: Image,
    pub ignored: IgnoredPaths,
    changed: Arc<[PathBuf]>,
    mask: Mask,
    /// What `--read` shows before and after the program.
    expected: Option<[Observation; 2]>,
    showings: Memo<Digest, Showing>,
    /// By state, stdout and whether the program had exited; `None` where `--assert` accepts.
    objections: Memo<(Digest, Digest, bool), Option<String>>,
    hangs: AtomicUsize,
}

impl<'a> Judge<'a> {
    /// Learns what the old and the new state look like, and refuses oracles that cannot judge.
    pub fn new(
        oracles: &'a Oracles,
        sandboxes: &'a Sandboxes,
        cancel: &'a Arc<AtomicBool>,
        [before, after]: [Image; 2],
    ) -> Result<Self, NoVerdict> {
        let changed = after
            .changes_from(&before)
            .into_iter()
            .map(|change| change.path)
            .collect();
        let (ignored, mask) = (oracles.ignored_paths()?, Mask::new(&oracles.ignore)?);
        let (showings, objections, hangs) = Default::default();
        let mut judge = Self {
            oracles,
            sandboxes,
            cancel,
            before,
            after,
            ignored,
            changed,
            mask,
            expected: None,
            showings,
            objections,
            hangs,
        };
        let mut learnt = judge.learn();
        if matches!(learnt, Err(NoVerdict::Unjudgeable(_))) && !judge.mask.is_empty() {
            // People write a pattern for the part that varies, or for the line that holds it.
            judge.mask.whole_lines = true;
            learnt = judge.learn();
        }
        learnt.map(|()| judge)
    }

    fn learn(&mut self) -> Result<(), NoVerdict> {
        let Some(read) = &self.oracles.read else {
            return Ok(());
        };
        let refuse = |why| Err(NoVerdict::Unjudgeable(why));
        let (new, then_failure) = self.observe(read, &self.after)?;
        if !new.first.exit.success() {
            return refuse(format!(
                "--read fails after a whole run, with no crash: it {}",
                new.first.failure()
            ));
        } else if let Some(failure) = then_failure {
            return refuse(format!(
                "--then fails after a whole run, with no crash: {failure}"
            ));
        }
        let (old, _) = self.observe(read, &self.before)?;
        if matches!(old.first.exit, Exit::TimedOut | Exit::Flooded) {
            return refuse(format!("--read {} on the starting files", old.first.exit));
        }
        self.expected = Some([old, new]);
        self.confirm_repeatable()
    }

    /// Reads the old and the new state again. A clock in the output may take a second to show.
    pub fn confirm_repeatable(&self) -> Result<(), NoVerdict> {
        let (Some(read), Some(expected)) = (&self.oracles.read, &self.expected) else {
            return Ok(());
        };
        for (image, first) in [(&self.after, &expected[1]), (&self.before, &expected[0])] {
            let why = match (first, self.observe(read, image)?.0) {
                (first, again) if *first == again => continue,
                (
                    Observation {
                        then: Some((_, first)),
                        ..
                    },
                    Observation {
                        then: Some((_, again)),
                        ..
                    },
                ) if *first != again => first.unrepeatable(&again),
                (first, again) => first.first.unrepeatable(&again.first),
            };
            return Err(NoVerdict::Unjudgeable(format!(
                "--read is not repeatable on the same files; {why}"
            )));
        }
        Ok(())
    }

    /// Refuses an `--assert` that rejects the program's start or its finished work.
    pub fn confirm_assert(&self, finished: &Promise) -> Result<(), NoVerdict> {
        let ends = [
            (&self.after, finished, "after a whole run"),
            (&self.before, &Promise::default(), "on the starting files"),
        ];
        for (image, promise, when) in ends {
            if let Some(symptom) = self.object(image, promise)? {
                return Err(NoVerdict::Unjudgeable(format!(
                    "--assert fails {when}, with no crash: {symptom}"
                )));
            }
        }
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        let blind = match &self.expected {
            Some([old, new]) if old == new => Some(
                "--read shows the same before and after the program, so a lost update would pass",
            ),
            None if self.oracles.assert.is_none()
                && matches!(self.compare_files(&self.before), Showing::New) =>
            {
                Some("no file gains new bytes, so the files before the program count as its result")
            }
            _ => None,
        };
        let widened = self.mask.whole_lines.then_some(
            "leaving out what --ignore matches was not enough, so those whole lines are left out",
        );
        blind.into_iter().chain(widened).map(Into::into).collect()
    }

    /// Whether so many commands have hung that no more states should be judged.
    pub fn has_given_up(&self) -> bool {
        self.hangs.load(Ordering::Relaxed) >= HANGS_MAX
    }

    pub fn digest(&self, image: &Image) -> Digest {
        image.digest_without(|path| self.ignored.contains(path))
    }

    /// The verdict on a state, if no command has to run for it.
    pub fn recall(&self, digest: Digest, promise: &Promise) -> Option<Option<Failure>> {
        let showing = if self.is_all_or_nothing() {
            self.showings.get(&digest)?
        } else {
            Showing::New
        };
        let needs_assert =
            self.oracles.assert.is_some() && matches!(showing, Showing::Old(_) | Showing::New);
        let objection = if needs_assert {
            self.objections
                .get(&(digest, promise.stdout.digest(), promise.exited))?
        } else {
            None
        };
        Some(verdict(showing, objection, promise))
    }

    /// The verdict on the state that has this digest.
    pub fn judge(
        &self,
        digest: Digest,
        promise: &Promise,
        image: &Image,
    ) -> Result<Option<Failure>, NoVerdict> {
        let showing = self.showings.get_or(digest, || self.show(image))?;
        let key = (digest, promise.stdout.digest(), promise.exited);
        let objection = match showing {
            Showing::Other(_) | Showing::Neither(_) => None,
            _ => self
                .objections
                .get_or(key, || self.object(image, promise))?,
        };
        Ok(verdict(showing, objection, promise))
    }

    /// As [`judge`](Self::judge), trusting no earlier verdict.
    pub fn judge_afresh(
        &self,
        promise: &Promise,
        image: &Image,
    ) -> Result<Option<Failure>, NoVerdict> {
        Ok(verdict(
            self.show(image)?,
            self.object(image, promise)?,
            promise,
        ))
    }

    fn is_all_or_nothing(&self) -> bool {
        self.oracles.read.is_some() || self.oracles.assert.is_none()
    }

    fn compare_files(&self, image: &Image) -> Showing {
        files_oracle::judge([&self.before, &self.after], &self.changed, image, |path| {
            self.ignored.contains(path)
        })
    }

    fn show(&self, image: &Image) -> Result<Showing, NoVerdict> {
        let (Some(read), Some([old, new])) = (&self.oracles.read, &self.expected) else {
            return Ok(if self.is_all_or_nothing() {
                self.compare_files(image)
            } else {
                Showing::New
            });
        };
        let (seen, then_failure) = self.observe(read, image)?;
        let expected = [new, old]
            .into_iter()
            .find(|expected| expected.first == seen.first);
        Ok(
            match (expected.and_then(|it| it.then.as_ref()), &seen.then) {
                _ if seen == *new => Showing::New,
                _ if seen == *old => Showing::Old("read shows the old data".into()),
                (Some((_, expected)), Some((_, second))) => Showing::Neither(match then_failure {
                    Some(failure) => format!("read looks right, but after --then: {failure}"),
                    None => format!(
                        "read looks right, but after --then it {}",
                        second.contrast(expected)
                    ),
                }),
                _ if seen.first.exit.success() => {
                    Showing::Other(format!("read {}", seen.first.contrast(&new.first)))
                }
                _ => Showing::Neither(format!("read {}", seen.first.failure())),
            },
        )
    }

    fn run(&self, sandbox: &Sandbox, command: Program) -> Result<crate::Output, NoVerdict> {
        let command = Program {
            ..self.oracles.prepare(command, self.cancel)
        };
        let output = sandbox.run(&command.into())?.outputs.remove(0);
        self.hangs.fetch_add(
            usize::from(output.exit == Exit::TimedOut),
            Ordering::Relaxed,
        );
        Ok(output)
    }

    /// Also says how `--then` or the read after it failed, if one did.
    fn observe(
        &self,
        read: &str,
        image: &Image,
    ) -> Result<(Observation, Option<String>), NoVerdict> {
        self.sandboxes.with(image, |sandbox| {
            let run = |command| {
                self.run(sandbox, Program::shell(command))
                    .map(|output| Reading::new(output, &self.mask))
            };
            let first = run(read)?;
            let Some(then) = self
                .oracles
                .then
                .as_deref()
                .filter(|_| first.exit != Exit::TimedOut)
            else {
                return Ok((Observation { first, then: None }, None));
            };
            let (then, second) = (run(then)?, run(read)?);
            let failed = [("it", &then), ("the next read", &second)]
                .into_iter()
                .find(|(_, it)| !it.exit.success());
            let failure = failed.map(|(name, it)| format!("{name} {}", it.failure()));
            Ok((
                Observation {
                    first,
                    then: Some((then.exit, second)),
                },
                failure,
            ))
        })
    }

    fn object(&self, image: &Image, promise: &Promise) -> Result<Option<String>, NoVerdict> {
        let Some(assert) = &self.oracles.assert else {
            return Ok(None);
        };
        let output = self.sandboxes.with(image, |sandbox| {
            let command = Program::shell(assert)
                .env(
                    "CRASHGATE_STDOUT",
                    sandbox.write_aside("stdout", &promise.stdout)?,
                )
                .env("CRASHGATE_EXITED", if promise.exited { "1" } else { "0" });
            self.run(sandbox, command)
        })?;
        let describe = || {
            format!(
                "assert {}",
                reading::failure(output.exit, &output.stdout, &output.stderr)
            )
        };
        Ok((!output.exit.success()).then(describe))
    }
}

fn verdict(showing: Showing, objection: Option<String>, promise: &Promise) -> Option<Failure> {
    let is_readable = matches!(showing, Showing::Other(_));
    let (kind, symptom) = match (showing, objection) {
        (Showing::Other(symptom) | Showing::Neither(symptom), _) | (_, Some(symptom)) => {
            (Harm::Corrupt, symptom)
        }
        (Showing::Old(symptom), None) if promise.exited => (Harm::Undone, symptom),
        _ => return None,
    };
    Some(Failure {
        kind,
        symptom,
        is_readable,
    })
}

/// Results that threads share. Two threads may work out the same one.
struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(key)
            .cloned()
    }

    fn get_or(&self, key: K, work: impl FnOnce() -> Result<V, NoVerdict>) -> Result<V, NoVerdict> {
        if let Some(known) = self.get(&key) {
            return Ok(known);
        }
        let value = work()?;
        Ok(self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_insert(value)
            .clone())
    }
}
