//! The sandboxes of one check. All show their files at one path, so a command cannot tell them apart.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::layout::{Folders, Layout};
use super::single::{Sandbox, Shared};
use super::{leftovers, port};
use crate::poison::lock;
use crate::real_files::failed;
use crate::record::{Places, host};
use crate::sandbox::Opened;
use crate::sandbox::settings::{Containment, Isolation, Settings};
use crate::scratch_dir;
use crate::{Image, Ino, NoVerdict, RECORDED_BYTES_MAX};

pub(crate) struct Sandboxes {
    idle: Mutex<Vec<Sandbox>>,
    returned: Condvar,
    /// How many states can be open at once.
    pub count: usize,
    shared: Arc<Shared>,
    containment: Containment,
    /// Last, so that the folders go after the namespaces that have them mounted.
    _layout: Layout,
}

impl Sandboxes {
    /// Sandboxes for states that descend from `files`.
    pub fn new(settings: Settings, files: &Image) -> Result<Self, NoVerdict> {
        host::check()?;
        let layout = Layout::new(&scratch_parent(&settings, files)?)?;
        let seen = layout.seen_folders()?;
        let original = &settings.original;
        let shared = Arc::new(Shared {
            start: Mutex::new(Arc::new(files.clone())),
            refusals: Mutex::default(),
            strays: Mutex::default(),
            ignored_outside: settings.ignored_outside.clone(),
            opened: Opened::nothing(),
            shows_identities: AtomicBool::new(false),
            hides_tmpfs: !original.as_deref().is_some_and(is_on_tmpfs),
            cancel: settings.cancel.clone(),
            aside: seen.aside.clone(),
            takes_stacks: settings.takes_stacks,
        });
        let places = |data: &PathBuf| {
            Places::confined(data.clone(), original.clone(), &settings.allow_write)
        };

        let mut containment = Containment {
            mode: Isolation::Namespace,
            file_system: layout.file_system()?,
            fallback_reason: None,
        };
        let mut sandboxes = Vec::new();
        if settings.namespaces {
            let places = places(original.as_ref().unwrap_or(&seen.data))?;
            match in_namespaces(&settings, &layout, &shared, &places) {
                Ok(made) => sandboxes = made,
                Err(reason) => containment.fallback_reason = Some(reason.to_string()),
            }
        }
        if sandboxes.is_empty() {
            containment.mode = Isolation::Tracer;
            let places = places(&seen.data)?;
            sandboxes.push(Sandbox::under_tracer(
                shared.clone(),
                seen,
                places,
                layout.private(),
            ));
        }
        Ok(Self {
            count: sandboxes.len(),
            idle: Mutex::new(sandboxes),
            returned: Condvar::new(),
            shared,
            containment,
            _layout: layout,
        })
    }

    /// Which mode and file system are in use.
    pub fn describe(&self) -> Containment {
        self.containment.clone()
    }

    /// A message that names the writes outside the copy that have been refused so far, if any were.
    pub fn refused_writes(&self) -> Option<String> {
        lock(&self.shared.refusals).message()
    }

    /// Whether every command is told the inode numbers and the device of the original, which takes the tracer. A
    /// command that is recorded always is.
    pub fn show_identities(&self, are_shown: bool) {
        self.shared
            .shows_identities
            .store(are_shown, Ordering::Relaxed);
    }

    /// The files that commands have opened or changed in any state, `--setup` aside; `None` if any may have been.
    pub fn opened(&self) -> Option<BTreeSet<Ino>> {
        self.shared.opened.inodes()
    }

    /// Runs `work` in a sandbox that shows `state`, waiting for one to be free.
    pub fn with<T>(
        &self,
        state: &Image,
        work: impl FnOnce(&Sandbox) -> Result<T, NoVerdict>,
    ) -> Result<T, NoVerdict> {
        self.with_made(|| state.clone(), work)
    }

    /// As [`with`](Self::with), for a state that depends on the time. It is made once a sandbox is free.
    pub fn with_made<T>(
        &self,
        state: impl FnOnce() -> Image,
        work: impl FnOnce(&Sandbox) -> Result<T, NoVerdict>,
    ) -> Result<T, NoVerdict> {
        let idle = self
            .returned
            .wait_while(lock(&self.idle), |idle| idle.is_empty());
        let sandbox = idle.unwrap_or_else(PoisonError::into_inner).pop();
        let mut sandbox = sandbox.expect("waited for one");
        let result = sandbox.show(&state()).and_then(|()| work(&sandbox));
        sandbox.note_opened();
        lock(&self.idle).push(sandbox);
        self.returned.notify_one();
        result
    }
}

fn is_on_tmpfs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|status| status.f_type == libc::TMPFS_MAGIC)
}

fn scratch_parent(settings: &Settings, files: &Image) -> Result<PathBuf, NoVerdict> {
    // Before the room is measured, since they take some.
    for parent in BTreeSet::from([scratch_dir(0), std::env::temp_dir()]) {
        leftovers::sweep(&parent);
    }
    let room_for_each = files.bytes() + RECORDED_BYTES_MAX;
    let parent = scratch_dir(room_for_each.saturating_mul(settings.count as u64));
    let parent = parent.canonicalize().map_err(failed("use", &parent))?;
    match &settings.original {
        Some(original) if parent.starts_with(original) => Err(NoVerdict::Unjudgeable(format!(
            "the copies of {} would lie inside it; set TMPDIR to a folder outside",
            original.display()
        ))),
        _ => Ok(parent),
    }
}

/// As many as the settings ask for, or as the host allows. Fails if it allows none.
fn in_namespaces(
    settings: &Settings,
    layout: &Layout,
    shared: &Arc<Shared>,
    places: &Places,
) -> io::Result<Vec<Sandbox>> {
    // One number for all states, since a server may store it or print it.
    let own_port = settings.own_network.then(port::pick);
    let make = |folders: Folders| {
        Sandbox::in_namespace(
            shared.clone(),
            folders,
            places.clone(),
            &layout.private(),
            own_port,
        )
    };
    let first = make(layout.sandbox_folders(0)?)?;
    let others =
        (1..settings.count).map_while(|number| layout.sandbox_folders(number).and_then(make).ok());
    Ok([first].into_iter().chain(others).collect())
}
