//! Planted bugs, which prove that the suites can fail.
//!
//! None lives in a store's code, which therefore ships as it was checked. A bug is a layer under the
//! store, an edit of its trace, or a switch that the layout reads.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crashgate_vfs::{Action, File, KernelLock, Layer, Open, Rename, Sharing, Stat, Step, Vfs};

use crate::layout::Layout;
use crate::mount::STORE;
use crate::report::{Property, Suite};

/// Begins the name of a bug that drops one sync.
pub(crate) const DROP_PREFIX: &str = "drop:";
/// Begins the name of a bug that drops the lock on one path.
pub(crate) const DROP_LOCK_PREFIX: &str = "drop-lock:";
const NO_SYNC: &str = "no-sync";
pub(crate) const NO_WRITE: &str = "no-write";
pub(crate) const EXIT_0: &str = "exit-0-after-an-error";
pub(crate) const DROP_FLAGS: &str = "drop-flags";
/// The name of the check that types the program's commands.
pub(crate) const COMMANDS_CHECK: &str = "the binary's commands, with their flags";
/// Ends the name of a lease that only one process knows of.
pub(crate) const PRIVATE_LEASE_SUFFIX: &str = ".private";

type Wrap = Arc<dyn Fn(Arc<dyn Vfs>) -> Arc<dyn Vfs> + Send + Sync>;

/// A bug that the gate switches on, and must then catch.
#[derive(Clone)]
pub struct PlantedBug {
    pub(crate) name: String,
    pub(crate) about: String,
    /// The suite that should catch it.
    pub(crate) suite: Suite,
    /// A violation of any other property does not catch it.
    pub(crate) breaks: &'static [Property],
    /// True if nobody promised that the store needs what this drops. Its survival is then only noted.
    pub(crate) may_survive: bool,
    /// The one check that has to catch it, if not just any of its suite will do.
    pub(crate) check: Option<&'static str>,
    wrap: Option<Wrap>,
}

impl PlantedBug {
    /// A bug that the layout switches on when [`Env::planted_bug`](crate::Env::planted_bug) names it.
    pub fn in_layout(name: &str, suite: Suite, about: &str) -> PlantedBug {
        PlantedBug {
            name: name.into(),
            about: about.into(),
            suite,
            breaks: &[Property::Kept],
            may_survive: false,
            check: None,
            wrap: None,
        }
    }

    /// A bug in a layer under the store. Each process gets a layer of its own from `make`.
    pub fn in_layer<L: Layer>(
        name: &str,
        suite: Suite,
        about: &str,
        make: impl Fn() -> L + Send + Sync + 'static,
    ) -> PlantedBug {
        PlantedBug {
            wrap: Some(Arc::new(move |vfs| make().over(vfs))),
            ..PlantedBug::in_layout(name, suite, about)
        }
    }

    /// The same bug, which the check of this name has to catch. That shows that this very check can fail.
    pub fn for_check(self, name: &'static str) -> PlantedBug {
        PlantedBug {
            check: Some(name),
            ..self
        }
    }

    /// The same bug, which only a violation of one of these properties catches. The default is Kept alone.
    pub fn breaking(self, breaks: &'static [Property]) -> PlantedBug {
        PlantedBug { breaks, ..self }
    }

    /// A bug that skips the syncs of the named steps that `is_dropped` accepts.
    pub fn dropping_syncs(
        name: &str,
        about: &str,
        is_dropped: impl Fn(Step) -> bool + Clone + Send + Sync + 'static,
    ) -> PlantedBug {
        PlantedBug::in_layer(name, Suite::Crash, about, move || DropSyncs {
            is_dropped: is_dropped.clone(),
            last: LastStep::default(),
        })
    }

    /// The bugs that any store on a [`Vfs`] can have, if it names its syncs, takes both a kernel lock
    /// and a lease, and replaces files by renaming.
    pub fn of_the_disk<L: Layout>() -> Vec<PlantedBug> {
        let unlocked = |name, about, skips_kernel_lock, lease_suffix| {
            PlantedBug::in_layer(name, Suite::Locks, about, move || Unlocked {
                skips_kernel_lock,
                lease_suffix,
            })
        };
        let both = "Both the kernel lock and the lease are skipped.";
        vec![
            PlantedBug::dropping_syncs("no-file-sync", "No file is ever synced.", |step| {
                step.action == Action::SyncFile
            }),
            PlantedBug::dropping_syncs("no-dir-sync", "No directory is ever synced.", |step| {
                step.action == Action::SyncDir
            }),
            unlocked("no-lock", both, true, L::LEASE_SUFFIX),
            unlocked("no-kernel-lock", "The kernel lock is skipped.", true, None),
            unlocked("no-lease", "The lease is skipped.", false, L::LEASE_SUFFIX),
            PlantedBug::in_layer(
                "swallow-errors",
                Suite::Faults,
                "Failed writes, syncs and renames count as done.",
                || SwallowErrors,
            ),
            PlantedBug::in_layer(
                "rewrite-in-place",
                Suite::Crash,
                "A file is cut and refilled, not renamed over.",
                || RewriteInPlace,
            ),
        ]
    }

    /// Bugs of a command line. The gate stages them round the program, as it starts and as it ends.
    pub(crate) fn of_commands() -> [PlantedBug; 2] {
        [
            (EXIT_0, "A command exits 0 after an error."),
            (DROP_FLAGS, "A command ignores its flags."),
        ]
        .map(|(name, about)| PlantedBug::in_layout(name, Suite::Faults, about))
        .map(|bug| bug.for_check(COMMANDS_CHECK))
        .map(|bug| bug.breaking(&[Property::Kept, Property::Readable, Property::Convergent]))
    }

    /// The bug that skips the syncs of the one named step. The gate plants one for each sync of a scenario.
    pub fn dropping_step(step: &str) -> PlantedBug {
        let name = format!("{DROP_PREFIX}{step}");
        let step = step.to_owned();
        PlantedBug::dropping_syncs(&name, "This one sync is skipped.", move |taken| {
            taken.to_string() == step
        })
        // The sync after a removal loses nothing. Without it, files come back that are not canonical.
        .breaking(&[Property::Kept, Property::Convergent])
    }

    /// The bug that takes every sync out of a black box's trace.
    pub(crate) fn dropping_every_sync() -> PlantedBug {
        // A store with checksums may refuse to open, and so never show what it has lost.
        PlantedBug::in_layout(NO_SYNC, Suite::Crash, "Every sync is skipped.")
            .breaking(&[Property::Kept, Property::Readable])
    }

    pub(crate) fn drops_every_sync(&self) -> bool {
        self.name == NO_SYNC
    }

    /// The bug that keeps a black box from making any change. Only its read can tell.
    pub(crate) fn dropping_every_write() -> PlantedBug {
        let about = "Every operation is acknowledged, and none is made.";
        PlantedBug::in_layout(NO_WRITE, Suite::Crash, about)
    }

    /// A black box's bug of this name, which drops what the store was seen to do.
    pub(crate) fn seen(name: &str) -> Option<PlantedBug> {
        if name == NO_SYNC {
            return Some(PlantedBug::dropping_every_sync());
        }
        if name == NO_WRITE {
            return Some(PlantedBug::dropping_every_write());
        }
        let bug = if let Some(path) = name.strip_prefix(DROP_LOCK_PREFIX) {
            let path = Path::new(STORE).join(path);
            let make = move || DropLock(path.clone());
            PlantedBug::in_layer(name, Suite::Locks, "This one lock is skipped.", make)
        } else if name.starts_with(DROP_PREFIX) {
            PlantedBug::in_layout(name, Suite::Crash, "This one sync is skipped.")
        } else {
            return None;
        };
        Some(PlantedBug {
            may_survive: true,
            // Whatever goes wrong without it shows that the store needs it.
            breaks: &Property::ALL,
            ..bug
        })
    }

    pub(crate) fn drops_seen_sync(&self, sync: &str) -> bool {
        self.drops_every_sync() || self.dropped_sync() == Some(sync)
    }

    /// The sync that this bug drops, if that is all it does.
    pub(crate) fn dropped_sync(&self) -> Option<&str> {
        self.name.strip_prefix(DROP_PREFIX)
    }

    pub(crate) fn wrap(&self, vfs: Arc<dyn Vfs>) -> Arc<dyn Vfs> {
        match &self.wrap {
            Some(wrap) => wrap(vfs),
            None => vfs,
        }
    }
}

/// For a layer that acts on one named step: the step that its process announced last, which is the
/// one that the next call belongs to.
#[derive(Default)]
pub struct LastStep(Mutex<Option<Step>>);

impl LastStep {
    /// The body of [`Layer::step`]: notes the step, and passes it on.
    pub fn announce(&self, below: &dyn Vfs, step: Step) -> bool {
        *self.0.lock().unwrap() = Some(step);
        below.step(step)
    }

    /// Whether there was a step, and `wanted` accepts it.
    pub fn is(&self, wanted: impl FnOnce(Step) -> bool) -> bool {
        self.0.lock().unwrap().is_some_and(wanted)
    }
}

struct DropSyncs<F> {
    is_dropped: F,
    last: LastStep,
}

impl<F: Fn(Step) -> bool + Send + Sync + 'static> Layer for DropSyncs<F> {
    fn step(&self, below: &dyn Vfs, step: Step) -> bool {
        self.last.announce(below, step)
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        if self.last.is(&self.is_dropped) {
            return Ok(());
        }
        below.sync_file(file)
    }

    fn sync_dir(&self, below: &dyn Vfs, dir: &Path) -> io::Result<()> {
        if self.last.is(&self.is_dropped) {
            return Ok(());
        }
        below.sync_dir(dir)
    }
}

/// Skips the lock on every path that ends in this one.
struct DropLock(PathBuf);

impl Layer for DropLock {
    fn lock(
        &self,
        below: &dyn Vfs,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        if path.ends_with(&self.0) {
            return Ok(Some(Box::new(())));
        }
        below.lock(path, sharing, patience)
    }
}

/// Skips the kernel lock, or gives the process a lease that nobody else sees, or both.
pub(crate) struct Unlocked {
    pub skips_kernel_lock: bool,
    /// How the names of the leases to hide end.
    pub lease_suffix: Option<&'static str>,
}

impl Unlocked {
    fn moved(&self, below: &dyn Vfs, path: &Path) -> PathBuf {
        match (path.to_str(), self.lease_suffix) {
            (Some(name), Some(suffix)) if name.ends_with(suffix) => {
                format!("{name}.{}{PRIVATE_LEASE_SUFFIX}", below.pid()).into()
            }
            _ => path.into(),
        }
    }
}

impl Layer for Unlocked {
    fn lock(
        &self,
        below: &dyn Vfs,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        if self.skips_kernel_lock {
            return Ok(Some(Box::new(())));
        }
        below.lock(path, sharing, patience)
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
    /// Makes the store fall back on the plain rename, whose error is swallowed.
    fn rename_with(&self, _: &dyn Vfs, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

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
    /// Makes the store fall back on the plain rename, which holds the bug.
    fn rename_with(&self, _: &dyn Vfs, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn rename(&self, below: &dyn Vfs, from: &Path, to: &Path) -> io::Result<()> {
        let Ok(target) = below.open(to, Open::Append) else {
            return below.rename(from, to);
        };
        let source = below.open(from, Open::Read)?;
        let mut bytes = vec![0; below.stat_file(&source)?.len as usize];
        below.read_at(&source, &mut bytes, 0)?;
        below.truncate(&target, 0)?;
        below.append(&target, &bytes)?;
        below.sync_file(&target)?;
        below.remove_file(from)
    }
}
