//! Locks that expire by their age, which must not grow older while the check runs.
//!
//! Such a lock is shown as old as `--restart-after` says, whenever its state is judged. Every other file keeps the
//! time that it really got, since a program may have stored that time, or may compare it with another file's.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::WholeRun;
use super::glance::{Glance, Glancer};
use crate::diagnose::{TraceLabels, sync_targets};
use crate::{Image, Name, NoVerdict, OpKind, Timestamp};

/// No lock lasts this long.
const EXPIRED: Duration = Duration::from_secs(400 * 24 * 60 * 60);
/// So many removals of differently named files are tried, each of which may be the release of a lock.
const RELEASES_TRIED_MAX: usize = 4;
/// In a state whose age matters, so many files are tried one by one.
const SUSPECTS_TRIED_MAX: usize = 12;

/// The files whose age an oracle looks at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Locks {
    paths: BTreeSet<Name>,
    /// When the program made its first call. The whole run counts as that moment, so that a verdict does not
    /// depend on how fast it ran.
    began: Timestamp,
}

impl Locks {
    /// The files as a command would find them if the crash had been this long ago.
    pub fn aged(&self, files: &Image, since_crash: Duration) -> Image {
        let now = Timestamp::now();
        let delay_ns = now.ns() - since_crash.as_nanos() as i128 - self.began.ns();
        let mut aged = files.clone();
        for ino in self
            .paths
            .iter()
            .filter_map(|path| files.exactly(Path::new(&**path)))
        {
            let mtime = files[ino].mtime;
            // A time that is still to come says when the lock expires, and not when it was taken.
            let at_crash = if mtime > now {
                mtime
            } else {
                mtime.min(self.began)
            };
            aged.set_mtime(ino, at_crash.plus_ns(delay_ns));
        }
        aged
    }

    /// Adds the locks of a later run.
    pub fn extend(&mut self, later: Self) {
        if self.paths.is_empty() {
            self.began = later.began;
        }
        self.paths.extend(later.paths);
    }

    fn of<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, began: Timestamp) -> Self {
        Self {
            paths: paths.into_iter().map(Name::new).collect(),
            began,
        }
    }
}

pub fn learn(
    glancer: &Glancer,
    clean: &WholeRun,
    restart_after: Duration,
) -> Result<Locks, NoVerdict> {
    let labels = TraceLabels::new(clean.trace);
    let experiment = Experiment {
        glancer,
        clean,
        began: clean
            .trace
            .ops
            .first()
            .map(|op| op.time)
            .unwrap_or_default(),
    };
    let mut points = points_with_a_lock_held(&labels);
    if !restart_after.is_zero() {
        // A lease may never be released, and only expire.
        points.insert(clean.trace.ops.len());
    } else if !glancer.ends_in_time() {
        points.clear();
    }
    let mut found = BTreeSet::new();
    for point in points {
        let more = experiment.locks_at(point, &found)?;
        found.extend(more);
    }
    if restart_after.is_zero() {
        for path in found.clone() {
            if experiment.is_compared_with_a_stored_time(&path)? {
                found.remove(&path);
            }
        }
    }
    // Each lock of a run may have a number of its own in its name.
    let stems: BTreeSet<_> = found.iter().map(|path| without_digits(path)).collect();
    let named = (0..clean.trace.ops.len()).filter_map(|index| labels.path(index));
    let is_alike =
        |path: &&Path| clean.after.exactly(path).is_none() && stems.contains(&without_digits(path));
    found.extend(named.filter(is_alike).map(PathBuf::from));
    Ok(Locks::of(&found, experiment.began))
}

/// The crash points at which a lock is likeliest to be held: before it would be released, and amid the work.
fn points_with_a_lock_held(labels: &TraceLabels) -> BTreeSet<usize> {
    let changes_a_file = |index: &usize| !sync_targets(labels.op(*index)).is_empty();
    let changes: Vec<usize> = (0..labels.trace.ops.len()).filter(changes_a_file).collect();
    let mut stems = BTreeSet::new();
    let is_new_release = |index: &usize| {
        matches!(
            labels.op(*index),
            OpKind::Unlink { .. } | OpKind::Rmdir { .. }
        ) && stems.insert(labels.path(*index).map(without_digits))
    };
    let releases = changes.iter().copied().rev().filter(is_new_release);
    let mut points: BTreeSet<usize> = releases.take(RELEASES_TRIED_MAX).collect();
    // A lock that stays is taken and released by writing or renaming it, around work on another file.
    let first_file = changes.first().and_then(|index| labels.ino(*index));
    let other_work = changes
        .iter()
        .find(|index| labels.ino(**index) != first_file);
    if let Some(other_work) = other_work {
        points.extend([*other_work, changes[changes.len() / 2]]);
    }
    points
}

fn without_digits(path: &Path) -> Vec<u8> {
    let bytes = path.as_os_str().as_bytes().iter().copied();
    bytes.filter(|byte| !byte.is_ascii_digit()).collect()
}

struct Experiment<'a> {
    glancer: &'a Glancer<'a>,
    clean: &'a WholeRun<'a>,
    began: Timestamp,
}

impl Experiment<'_> {
    /// The files whose age changes what the commands answer at this crash point, besides those that are `known`.
    fn locks_at(&self, point: usize, known: &BTreeSet<PathBuf>) -> Result<Vec<PathBuf>, NoVerdict> {
        let files = self.clean.trace.image_at(point)?;
        let mut suspects: Vec<PathBuf> = files.walk().into_iter().map(|(path, _)| path).collect();
        // All grow old together, so an oracle that compares one file's time with another's sees no change.
        let every_file = Locks::of(&suspects, self.began);
        let expired = every_file.aged(&files, EXPIRED);
        let with_fresh = |paths: &[PathBuf]| {
            let mut mixed = expired.clone();
            let fresh = Locks::of(paths, self.began).aged(&files, Duration::ZERO);
            for ino in paths.iter().filter_map(|path| files.exactly(path)) {
                mixed.set_mtime(ino, fresh[ino].mtime);
            }
            (mixed, point)
        };
        suspects.retain(|path| !known.contains(path));
        let [when_expired, when_fresh] = self
            .glancer
            .glances([with_fresh(&[]), with_fresh(&suspects)])?;
        if when_fresh == when_expired
            || self.shows_times(&every_file, &files, point, &when_expired)?
        {
            return Ok(Vec::new());
        }

        let is_lasting = |path: &Path| self.clean.after.exactly(path).is_some();
        let is_untouched = |path: &Path| {
            files
                .exactly(path)
                .is_some_and(|ino| files[ino].mtime < self.began)
        };
        suspects.sort_by_cached_key(|path| (is_lasting(path), is_untouched(path)));
        let mut locks = Vec::new();
        for path in suspects.iter().take(SUSPECTS_TRIED_MAX) {
            if self
                .glancer
                .glance(&with_fresh(std::slice::from_ref(path)))?
                != when_expired
            {
                locks.push(path.clone());
            }
        }
        if locks.is_empty() {
            // It takes several files, or one that was not tried.
            locks.extend(suspects.into_iter().filter(|path| !is_lasting(path)));
        }
        Ok(locks)
    }

    /// Whether the commands print times. To a lock, two ages that are both long past are the same.
    fn shows_times(
        &self,
        every_file: &Locks,
        files: &Image,
        point: usize,
        when_expired: &Glance,
    ) -> Result<bool, NoVerdict> {
        let older = every_file.aged(files, 2 * EXPIRED + EXPIRED / 7);
        Ok(self.glancer.glance(&(older, point))? != *when_expired)
    }

    /// Whether making this file fresh changes what the finished files show. They hold no lock, so the oracle must
    /// be comparing its time with one that the program wrote down.
    fn is_compared_with_a_stored_time(&self, path: &PathBuf) -> Result<bool, NoVerdict> {
        let after = self.clean.after;
        if after.exactly(path).is_none() {
            return Ok(false);
        }
        let fresh = Locks::of([path], self.began).aged(after, Duration::ZERO);
        Ok(self.glancer.glance(&(fresh, self.clean.trace.ops.len()))? != self.glancer.at_end)
    }
}
