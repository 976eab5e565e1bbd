//! Learning which paths a command changed, without looking at the others.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

/// Stores through a mapping raise no event, but closing the descriptor that allowed them does.
const CHANGES: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF);

pub struct Watcher {
    /// Absent once the host has refused us an instance or a watch.
    inotify: Option<OwnedFd>,
    dirs: HashMap<i32, PathBuf>,
}

impl Watcher {
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            dirs: HashMap::default(),
        }
    }

    /// Watches the entries of `dir`, which is relative to `root`.
    pub fn watch(&mut self, root: &Path, dir: &Path) {
        match self
            .inotify
            .as_ref()
            .map(|inotify| inotify::add_watch(inotify, root.join(dir), CHANGES))
        {
            Some(Ok(watch)) => drop(self.dirs.insert(watch, dir.into())),
            _ => self.inotify = None,
        }
    }

    /// The paths changed since the last call, or `None` if any may have been.
    pub fn take_changes(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = Reader::new(self.inotify.as_ref()?, &mut buffer);
        let (mut changed, mut is_known) = (BTreeSet::new(), true);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(errno) => return (errno == Errno::AGAIN && is_known).then_some(changed),
            };
            let is_gone = event
                .events()
                .intersects(ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF);
            match (self.dirs.get(&event.wd()), event.file_name()) {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => is_known = false,
                _ if event.events().contains(ReadFlags::IGNORED) => {
                    drop(self.dirs.remove(&event.wd()))
                }
                (Some(dir), Some(name)) => {
                    changed.insert(dir.join(OsStr::from_bytes(name.to_bytes())));
                }
                (Some(dir), None) if is_gone && dir.as_os_str().is_empty() => is_known = false,
                _ => {}
            }
        }
    }
}
