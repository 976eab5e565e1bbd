//! Learning which paths commands have changed or read, without looking at the others.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

const OF_DIRECTORIES: WatchFlags = WatchFlags::ALL_EVENTS.difference(WatchFlags::OPEN);
/// A new hard link lets a file change under another name. Only the file's own watch hears of the link.
const OF_FILES: WatchFlags = WatchFlags::ATTRIB;

const REPLACING: ReadFlags = ReadFlags::CREATE
    .union(ReadFlags::DELETE)
    .union(ReadFlags::MOVED_FROM)
    .union(ReadFlags::MOVED_TO)
    .union(ReadFlags::ATTRIB);

/// What commands have done to a directory. Paths are relative to it.
#[derive(Default)]
pub struct Touched {
    /// Whether events were lost, so that anything may have happened.
    pub is_unknown: bool,
    /// Made, removed, moved, linked, or given other attributes.
    pub replaced: BTreeSet<PathBuf>,
    /// Written by a call, or given another time.
    pub written: BTreeSet<PathBuf>,
    /// Opened for writing. Stores through a mapping raise no other event.
    pub writable: BTreeSet<PathBuf>,
    pub read: BTreeSet<PathBuf>,
}

pub struct Watcher {
    /// Absent once the host has refused us an instance or a watch.
    inotify: Option<OwnedFd>,
    paths: HashMap<i32, PathBuf>,
}

impl Watcher {
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            paths: HashMap::default(),
        }
    }

    /// Watches a file, or the entries of a directory. `path` is relative to `top`.
    pub fn watch(&mut self, top: &Path, path: &Path, is_dir: bool) {
        let Some(inotify) = &self.inotify else {
            return;
        };
        let events = if is_dir { OF_DIRECTORIES } else { OF_FILES };
        match inotify::add_watch(inotify, top.join(path), events) {
            Ok(watch) => drop(self.paths.insert(watch, path.into())),
            Err(_) => self.inotify = None,
        }
    }

    /// Adds what has happened since the last call to `touched`.
    pub fn collect(&mut self, touched: &mut Touched) {
        let Some(inotify) = &self.inotify else {
            touched.is_unknown = true;
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(inotify, &mut buffer);
        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(errno) => {
                    touched.is_unknown |= errno != Errno::AGAIN;
                    return;
                }
            };
            let what = event.events();
            touched.is_unknown |= what.contains(ReadFlags::QUEUE_OVERFLOW);
            if what.contains(ReadFlags::IGNORED) {
                self.paths.remove(&event.wd());
            } else if let Some(watched) = self.paths.get(&event.wd()) {
                let mut path = watched.clone();
                path.extend(
                    event
                        .file_name()
                        .map(|name| OsStr::from_bytes(name.to_bytes())),
                );
                touched.add(what, path);
            }
        }
    }

    /// Forgets what has happened since the last call, since we did it ourselves.
    pub fn discard(&mut self) {
        self.collect(&mut Touched::default());
    }
}

impl Touched {
    fn add(&mut self, what: ReadFlags, path: PathBuf) {
        if what.intersects(REPLACING) {
            self.replaced.insert(path);
        } else if what.contains(ReadFlags::MODIFY) {
            self.written.insert(path);
        } else if what.contains(ReadFlags::CLOSE_WRITE) {
            self.writable.insert(path);
        } else if what.intersects(ReadFlags::ACCESS | ReadFlags::CLOSE_NOWRITE)
            && !what.contains(ReadFlags::ISDIR)
        {
            self.read.insert(path);
        }
    }
}
