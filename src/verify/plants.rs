//! Planted bugs, which prove that the suites can fail. None of them lives in the store's code.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::subject::Subject;
use crate::report::Suite;
use crate::store::disk::{
    Action, File, KernelLock, Open, Sharing, Stat, Step, TEMPORARY_SUFFIX, Vfs,
};
use crashgate_vfs::Layer;

/// Begins the name of a bug that drops the syncs of one step.
const DROP_PREFIX: &str = "drop:";

type Wrap = Arc<dyn Fn(Arc<dyn Vfs>) -> Arc<dyn Vfs> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Plant {
    pub name: String,
    pub about: String,
    /// The suite that should catch it.
    pub suite: Suite,
    wrap: Option<Wrap>,
}

impl Plant {
    /// A bug that the subject switches on when it finds this name in [`Site::plant`](super::stage::Site).
    pub(crate) fn in_subject(name: &str, suite: Suite, about: &str) -> Plant {
        Plant {
            name: name.into(),
            about: about.into(),
            suite,
            wrap: None,
        }
    }

    /// A bug in a layer under the store. Each process gets a layer of its own.
    pub(crate) fn in_layer<L: Layer>(
        name: &str,
        suite: Suite,
        about: &str,
        make: impl Fn() -> L + Send + Sync + 'static,
    ) -> Plant {
        Plant {
            wrap: Some(Arc::new(move |vfs| make().over(vfs))),
            ..Plant::in_subject(name, suite, about)
        }
    }

    /// A bug that skips the syncs of the steps that `dropped` accepts.
    pub(crate) fn dropping_syncs(
        name: &str,
        about: &str,
        dropped: impl Fn(Step) -> bool + Clone + Send + Sync + 'static,
    ) -> Plant {
        Plant::in_layer(name, Suite::Crash, about, move || DropSyncs {
            dropped: dropped.clone(),
            last: LastStep::default(),
        })
    }

    pub(super) fn dropping_step(step: &str) -> Plant {
        let (name, step) = (format!("{DROP_PREFIX}{step}"), step.to_owned());
        Plant::dropping_syncs(&name, "This one sync is skipped.", move |taken| {
            taken.to_string() == step
        })
    }

    /// The step whose sync this bug drops, if that is all it does.
    pub(super) fn dropped_step(&self) -> Option<&str> {
        self.name.strip_prefix(DROP_PREFIX)
    }

    pub(super) fn named<S: Subject>(name: &str) -> Option<Plant> {
        let dropped = name.strip_prefix(DROP_PREFIX).map(Plant::dropping_step);
        dropped.or_else(|| S::plants().into_iter().find(|plant| plant.name == name))
    }

    pub(super) fn wrap(&self, vfs: Arc<dyn Vfs>) -> Arc<dyn Vfs> {
        self.wrap.iter().fold(vfs, |vfs, wrap| wrap(vfs))
    }

    /// The bugs that any store on `Disk` can have.
    pub(crate) fn of_the_disk() -> Vec<Plant> {
        let unlocked = |name, about, kernel, lease| {
            Plant::in_layer(name, Suite::Locks, about, move || Unlocked {
                kernel,
                lease,
            })
        };
        vec![
            Plant::dropping_syncs("no-file-sync", "No file is ever synced.", |step| {
                step.action == Action::SyncFile
            }),
            Plant::dropping_syncs("no-dir-sync", "No directory is ever synced.", |step| {
                step.action == Action::SyncDir
            }),
            unlocked(
                "no-lock",
                "Both the kernel lock and the lease are skipped.",
                true,
                true,
            ),
            unlocked("no-kernel-lock", "The kernel lock is skipped.", true, false),
            unlocked("no-lease", "The lease is skipped.", false, true),
            Plant::in_layer(
                "swallow-errors",
                Suite::Faults,
                "Failed writes, syncs and renames count as done.",
                || SwallowErrors,
            ),
            Plant::in_layer(
                "rewrite-in-place",
                Suite::Crash,
                "A file is cut and refilled, not renamed over.",
                || RewriteInPlace,
            ),
        ]
    }

    pub(crate) fn losing_a_row() -> Plant {
        Plant::in_layer(
            "lose-row",
            Suite::Model,
            "A rewrite leaves out its first line.",
            || LoseRow,
        )
    }
}

/// The step that a process announced last, which is the one that its next call belongs to.
#[derive(Default)]
pub(crate) struct LastStep(Mutex<Option<Step>>);

impl LastStep {
    pub(crate) fn announce(&self, below: &dyn Vfs, step: Step) -> bool {
        *self.0.lock().unwrap() = Some(step);
        below.step(step)
    }

    pub(crate) fn is(&self, wanted: impl FnOnce(Step) -> bool) -> bool {
        self.0.lock().unwrap().is_some_and(wanted)
    }
}

struct DropSyncs<F> {
    dropped: F,
    last: LastStep,
}

impl<F: Fn(Step) -> bool + Send + Sync + 'static> Layer for DropSyncs<F> {
    fn step(&self, below: &dyn Vfs, step: Step) -> bool {
        self.last.announce(below, step)
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        if self.last.is(&self.dropped) {
            Ok(())
        } else {
            below.sync_file(file)
        }
    }

    fn sync_dir(&self, below: &dyn Vfs, dir: &Path) -> io::Result<()> {
        if self.last.is(&self.dropped) {
            Ok(())
        } else {
            below.sync_dir(dir)
        }
    }
}

/// Skips the kernel lock, or gives the process a lease that nobody else sees, or both.
pub(super) struct Unlocked {
    pub kernel: bool,
    pub lease: bool,
}

/// Ends the name of a lease that only one process knows of.
pub(super) const PRIVATE_LEASE_SUFFIX: &str = ".private";

impl Unlocked {
    fn moved(&self, below: &dyn Vfs, path: &Path) -> PathBuf {
        match path
            .to_str()
            .filter(|name| self.lease && name.ends_with(".lock"))
        {
            Some(name) => format!("{name}.{}{PRIVATE_LEASE_SUFFIX}", below.pid()).into(),
            None => path.into(),
        }
    }
}

impl Layer for Unlocked {
    fn lock(
        &self,
        below: &dyn Vfs,
        dir: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        if self.kernel {
            Ok(Some(Box::new(())))
        } else {
            below.lock(dir, sharing, patience)
        }
    }

    fn open(&self, below: &dyn Vfs, path: &Path, how: Open) -> io::Result<File> {
        below.open(&self.moved(below, path), how)
    }

    fn stat(&self, below: &dyn Vfs, path: &Path) -> io::Result<Stat> {
        below.stat(&self.moved(below, path))
    }

    fn create_dir(&self, below: &dyn Vfs, path: &Path, mode: u32) -> io::Result<()> {
        below.create_dir(&self.moved(below, path), mode)
    }

    fn remove_dir(&self, below: &dyn Vfs, path: &Path) -> io::Result<()> {
        below.remove_dir(&self.moved(below, path))
    }

    fn remove_file(&self, below: &dyn Vfs, path: &Path) -> io::Result<()> {
        below.remove_file(&self.moved(below, path))
    }

    fn touch(&self, below: &dyn Vfs, path: &Path) -> io::Result<()> {
        below.touch(&self.moved(below, path))
    }
}

struct SwallowErrors;

impl Layer for SwallowErrors {
    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        below.append(file, bytes).or(Ok(bytes.len()))
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        below.sync_file(file).or(Ok(()))
    }

    fn sync_dir(&self, below: &dyn Vfs, dir: &Path) -> io::Result<()> {
        below.sync_dir(dir).or(Ok(()))
    }

    fn rename(&self, below: &dyn Vfs, from: &Path, to: &Path) -> io::Result<()> {
        below.rename(from, to).or(Ok(()))
    }
}

struct RewriteInPlace;

impl Layer for RewriteInPlace {
    fn rename(&self, below: &dyn Vfs, from: &Path, to: &Path) -> io::Result<()> {
        let Ok(target) = below.open(to, Open::Append) else {
            return below.rename(from, to);
        };
        let mut bytes = vec![0; below.stat(from)?.len as usize];
        below.read_at(&below.open(from, Open::Read)?, &mut bytes, 0)?;
        below.truncate(&target, 0)?;
        below.append(&target, &bytes)?;
        below.sync_file(&target)?;
        below.remove_file(from)
    }
}

struct LoseRow;

impl Layer for LoseRow {
    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        let rewriting = file.path.to_string_lossy().ends_with(TEMPORARY_SUFFIX);
        let lost = memchr::memchr(b'\n', bytes)
            .map(|end| end + 1)
            .filter(|&len| rewriting && len < bytes.len())
            .unwrap_or(0);
        Ok(lost + below.append(file, &bytes[lost..])?)
    }
}
