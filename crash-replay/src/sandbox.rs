//! Private copies of a directory, in which commands meet crash states.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::image::real::failed;
use crate::platform::{self, Namespace, Watcher};
use crate::recording::Site;
use crate::script::Script;
use crate::{
    Exit, Faults, Image, Ino, Kind, NoVerdict, Program, RECORDED_BYTES_MAX, Recording, Run,
};

/// How sandboxes are made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// The user's directory, as a canonical path. Commands that name it reach the copy.
    pub original: Option<PathBuf>,
    /// How many states may be open at once. Without namespaces there is one.
    pub count: usize,
    /// Whether to use namespaces where the host has them.
    pub namespaces: bool,
    /// Whether each state gets a loopback network of its own, where namespaces exist. Servers need it.
    pub own_network: bool,
    /// Paths outside the copy that commands may really change.
    pub allow_write: Vec<PathBuf>,
    /// Once set, whatever runs is ended, with [`NoVerdict::Cancelled`].
    pub cancel: Arc<AtomicBool>,
}

/// What keeps commands away from the user's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Isolation {
    /// Private mounts. Commands run at full speed, side by side.
    Namespace,
    /// The tracer, which redirects or refuses each call that names a path. One state is open at a time.
    Tracer,
}

/// Where and how the commands of a check ran. It displays as `on tmpfs, in a namespace`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Containment {
    /// What kept them away from the user's files.
    pub mode: Isolation,
    /// The file system that held the copies, such as `tmpfs` or `ext4`.
    pub file_system: String,
    /// Why no namespace was used, if one was wanted.
    pub fallback_reason: Option<String>,
}

impl std::fmt::Display for Containment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mode = match self.mode {
            Isolation::Namespace => "in a namespace",
            Isolation::Tracer => "with no namespace",
        };
        write!(f, "on {}, {mode}", self.file_system)
    }
}

/// Sandboxes that all show their files at one path, so that a command cannot tell them apart.
pub(crate) struct Sandboxes {
    idle: Mutex<Vec<Sandbox>>,
    returned: Condvar,
    /// How many commands can run at once.
    pub count: usize,
    scratch: TempDir,
    containment: Containment,
}

/// Where to write crash states: `$TMPDIR` if it is set, or else a tmpfs with the room, or else `/tmp`.
pub fn scratch_dir(bytes_needed: u64) -> PathBuf {
    let in_memory = std::env::var_os("TMPDIR")
        .is_none()
        .then(|| platform::memory_backed_dir(bytes_needed));
    in_memory.flatten().unwrap_or_else(std::env::temp_dir)
}

impl Sandboxes {
    /// Up to `count` sandboxes for copies of `original`, which holds `files`. Without a namespace there is one.
    pub fn new(settings: Settings, files: &Image) -> Result<Self, NoVerdict> {
        let original = settings.original.as_deref();
        let count = settings.count;
        let namespace = settings.namespaces;
        if !platform::SUPPORTED {
            return Err(NoVerdict::Unsupported);
        }
        let bytes: u64 = files
            .files()
            .iter()
            .map(|(_, content)| content.len() as u64)
            .sum();
        let room = (bytes + RECORDED_BYTES_MAX) * count as u64;
        let parent = scratch_dir(room);
        let parent = parent.canonicalize().map_err(failed("use", &parent))?;
        if let Some(original) = original.filter(|original| parent.starts_with(original)) {
            return Err(NoVerdict::Unjudgeable(format!(
                "the copies of {} would lie inside it; set TMPDIR to a folder outside",
                original.display()
            )));
        }
        let scratch =
            TempDir::with_prefix_in("crashgate-", &parent).map_err(failed("write in", &parent))?;
        let plain = scratch.path().join("data");
        fs::create_dir(&plain)?;
        let seen = original.unwrap_or(&plain);
        let mut idle = Vec::new();
        for number in (0..count).take_while(|_| namespace) {
            let real = scratch.path().join(number.to_string());
            fs::create_dir(&real)?;
            let Ok(namespace) = Namespace::showing(&real, seen) else {
                break;
            };
            idle.push(Sandbox::new(real, seen.into(), Some(namespace), original));
        }
        if idle.is_empty() {
            idle.push(Sandbox::new(plain.clone(), plain, None, original));
        }
        for sandbox in &mut idle {
            sandbox.cancel = settings.cancel.clone();
        }
        let mode = if idle[0].namespace.is_some() {
            Isolation::Namespace
        } else {
            Isolation::Tracer
        };
        let file_system = if parent.starts_with("/dev/shm") {
            "tmpfs"
        } else {
            "an unknown file system"
        };
        Ok(Self {
            containment: Containment {
                mode,
                file_system: file_system.into(),
                fallback_reason: None,
            },
            count: idle.len(),
            idle: Mutex::new(idle),
            returned: Condvar::new(),
            scratch,
        })
    }

    /// Which mode and file system are in use.
    pub fn describe(&self) -> Containment {
        self.containment.clone()
    }

    /// A message that names the writes outside the copy that have been refused so far, if any were.
    pub fn refused_writes(&self) -> Option<String> {
        None
    }

    /// Runs `work` in a sandbox that shows `state`, waiting for one to be free.
    pub fn with<T>(
        &self,
        state: &Image,
        work: impl FnOnce(&Sandbox) -> Result<T, NoVerdict>,
    ) -> Result<T, NoVerdict> {
        let lock = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = self.returned.wait_while(lock(), |idle| idle.is_empty());
        let mut sandbox = idle
            .unwrap_or_else(PoisonError::into_inner)
            .pop()
            .expect("waited for one");
        let result = sandbox
            .show(state)
            .map_err(NoVerdict::from)
            .and_then(|()| work(&sandbox));
        lock().push(sandbox);
        self.returned.notify_one();
        result
    }
}

impl Drop for Sandboxes {
    fn drop(&mut self) {
        // `TempDir` alone gives up at a read-only directory.
        let _ = remove(self.scratch.path());
    }
}

pub(crate) struct Sandbox {
    real: PathBuf,
    seen: PathBuf,
    namespace: Option<Namespace>,
    original: Option<PathBuf>,
    watcher: Watcher,
    cancel: Arc<AtomicBool>,
    /// What we last wrote; `None` if that did not finish.
    shown: Option<Image>,
}

impl Sandbox {
    fn new(
        real: PathBuf,
        seen: PathBuf,
        namespace: Option<Namespace>,
        original: Option<&Path>,
    ) -> Self {
        Self {
            real,
            seen,
            namespace,
            original: original.map(Into::into),
            watcher: Watcher::new(),
            cancel: Arc::default(),
            shown: None,
        }
    }

    fn site(&self) -> Site<'_> {
        Site {
            real: &self.real,
            seen: &self.seen,
            namespace: self.namespace.as_ref(),
            original: self.original.as_deref(),
        }
    }

    fn prepare(&self, program: &Program) -> Program {
        Program {
            cancel: self.cancel.clone(),
            ..program.clone()
        }
    }

    /// Runs a script. Scripts that run in one visit share the files and the private places.
    pub fn run(&self, script: &Script) -> Result<Run, NoVerdict> {
        if script.server.is_some() {
            return Err(NoVerdict::Unjudgeable("servers cannot be run yet".into()));
        }
        let started = std::time::Instant::now();
        let mut run = Run::default();
        for command in &script.commands {
            run.outputs
                .push(platform::run(&self.site(), &self.prepare(command))?);
            if matches!(run.last_output().exit, Exit::TimedOut | Exit::Flooded) {
                break;
            }
        }
        run.elapsed = started.elapsed();
        Ok(run)
    }

    /// Whether what has run since the state was shown may have changed the data, if only for a moment.
    pub fn has_changed(&self) -> bool {
        true
    }

    /// The files that commands have opened or read since the state was shown; `None` if any may have been.
    pub fn paths_read(&self) -> Option<BTreeSet<PathBuf>> {
        None
    }

    /// The files as they are now, to be the start of the check. Later states take their owners from them.
    pub fn load_start(&self) -> Result<Image, NoVerdict> {
        Ok(Image::load(&self.real)?)
    }

    /// Records a program. Nothing else may have run since the state was shown.
    pub fn record(&self, script: &Script, faults: Faults) -> Result<Recording, NoVerdict> {
        let (None, [program]) = (&script.server, &script.commands[..]) else {
            return Err(NoVerdict::Unjudgeable(
                "only one command can be recorded yet".into(),
            ));
        };
        let started = std::time::Instant::now();
        let mut recording = platform::record(
            &self.site(),
            self.shown.clone().expect("a state is shown"),
            &self.prepare(program),
            faults,
        )?;
        recording.run.elapsed = started.elapsed();
        Ok(recording)
    }

    /// Where we find the files.
    pub fn real(&self) -> &Path {
        &self.real
    }

    /// Writes a file of this sandbox's own, outside the data directory.
    pub fn write_aside(&self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        let path = self.real.with_extension(name);
        fs::write(&path, bytes).map_err(failed("write", &path))?;
        Ok(path)
    }

    /// Makes the directory hold `state`, rewriting only what differs or what a command touched.
    fn show(&mut self, state: &Image) -> io::Result<()> {
        let stale = match (self.shown.take(), self.watcher.take_changes()) {
            (Some(shown), Some(mut stale)) => {
                stale.extend(
                    state
                        .changes_from(&shown)
                        .into_iter()
                        .map(|change| change.path),
                );
                with_hard_links(stale, [&shown, state])
            }
            _ => {
                fs::create_dir_all(&self.real)?;
                make_writable(&self.real)?;
                self.watcher.watch(&self.real, Path::new(""));
                let present = fs::read_dir(&self.real)?
                    .map(|entry| entry.map(|entry| entry.file_name().into()));
                let wanted = state
                    .entries(Ino::ROOT)
                    .map(|(name, _)| Ok(PathBuf::from(&**name)));
                present.chain(wanted).collect::<io::Result<_>>()?
            }
        };
        let tops = stale
            .iter()
            .filter(|path| !path.ancestors().skip(1).any(|above| stale.contains(above)));
        let parents: BTreeSet<_> = tops
            .clone()
            .filter_map(|top| top.parent())
            .chain([Path::new("")])
            .collect();
        parents
            .iter()
            .try_for_each(|parent| make_writable(&self.real.join(parent)))?;
        tops.clone()
            .try_for_each(|top| remove(&self.real.join(top)))?;
        let fresh: Vec<_> = tops.flat_map(|top| subtree(state, top)).collect();
        state.write_paths(&self.real, &fresh, &mut Default::default())?;
        for parent in parents.iter().rev() {
            state[state.lookup(parent)?]
                .set_attributes(&fs::File::open(self.real.join(parent))?)?;
        }
        for (path, _) in fresh
            .iter()
            .filter(|(_, ino)| state[*ino].kind() == Kind::Dir)
        {
            self.watcher.watch(&self.real, path);
        }
        // Those were our own changes.
        self.watcher.take_changes();
        self.shown = Some(state.clone());
        Ok(())
    }
}

/// The path and all that lies below it, if the image has it. No symbolic link is followed on the way.
fn subtree(image: &Image, path: &Path) -> Vec<(PathBuf, Ino)> {
    let Some(ino) = image.exactly(path) else {
        return Vec::new();
    };
    [(path.into(), ino)]
        .into_iter()
        .chain(image.walk_below(ino, path))
        .collect()
}

/// The names of one file are rewritten together, or they would no longer be one file.
fn with_hard_links(mut stale: BTreeSet<PathBuf>, images: [&Image; 2]) -> BTreeSet<PathBuf> {
    let mut unvisited: Vec<_> = stale.iter().cloned().collect();
    while let Some(path) = unvisited.pop() {
        for image in images {
            let linked = subtree(image, &path)
                .into_iter()
                .filter(|(_, ino)| image[*ino].names().len() > 1);
            let names = linked.flat_map(|(_, ino)| image.paths(ino));
            unvisited.extend(names.filter(|name| stale.insert(name.clone())));
        }
    }
    stale
}

fn make_writable(dir: &Path) -> io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700)).map_err(failed("prepare", dir))
}

/// Removes whatever is at `path`, read-only directories included.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            make_writable(path)?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }
        Ok(_) => fs::remove_file(path),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(cause),
    }
    .map_err(failed("remove", path))
}
