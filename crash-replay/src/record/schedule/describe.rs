//! What a stopped call would touch, and what a person would call it.
//!
//! A footprint is worked out from the files as they are just before the call, so a call that must fail, such as the
//! creation of a name that exists, only reads.

use std::collections::BTreeMap;
use std::path::Path;

use libc::{O_CREAT, O_EXCL, O_PATH, O_TRUNC};

use crate::race::{self, Footprint, LockKind, Mode, Resource, Verb};
use crate::record::builder::{TraceBuilder, identity};
use crate::record::call::{Action, Call, LockChange, LockRequest, Target};
use crate::record::tracee::Tracee;
use crate::text::shown_path;
use crate::{Entry, Ino};

/// A call that must wait for a turn.
#[derive(Clone, Default)]
pub struct Described {
    pub call: race::Call,
    pub footprint: Footprint,
    /// Whether its path is one of the starting files', and so cannot be a name that was made up for this run.
    pub has_stable_path: bool,
    /// The real file that it locks.
    pub locks: Option<(u64, u64)>,
    /// Whether it stays in the kernel until it has its lock.
    pub may_wait: bool,
}

impl Described {
    /// Whether it changes the file's bytes by a call, which must wait for a write that is under way.
    pub fn changes(&self, ino: Ino) -> bool {
        use Verb::{Create, Touch, Truncate, Write};
        matches!(self.call.verb, Create | Touch | Truncate | Write)
            && self.footprint.has(Resource::Content(ino), Mode::Write)
    }
}

/// What one command holds that makes its other calls touch more than they name.
#[derive(Default)]
pub struct Holdings {
    /// By real file, all the locks that it has ever asked for. Closing that file may release any of them.
    pub locks: BTreeMap<(u64, u64), Footprint>,
    /// Its shared mappings, through which it may read or write in any turn.
    pub mapped: Footprint,
}

pub struct Describer<'a> {
    pub tracee: Tracee,
    pub builder: &'a TraceBuilder<'a>,
    pub holdings: &'a Holdings,
    /// The last path that each file was seen to have.
    pub names: &'a mut BTreeMap<Ino, String>,
    pub described: Described,
}

/// Where a call's path or descriptor leads.
#[derive(Default)]
struct Found {
    ino: Option<Ino>,
    /// The last name of a path, if its directory exists.
    entry: Option<Entry>,
    path: String,
}

impl Describer<'_> {
    /// `None` if the order of the call cannot matter. `ino` is what the recorder found its first file to be.
    pub fn describe(mut self, call: &Call, ino: Option<Ino>) -> Option<Described> {
        if let Action::Store(ino) = call.action {
            self.described.call.verb = Verb::Store;
            self.described.call.path = self.name_of(ino);
            self.described.footprint.merge(&self.holdings.mapped);
            self.touch(Resource::Content(ino), Mode::Write);
            return Some(self.described);
        }
        let file = call.files.first()?;
        self.described.call.verb = match &call.action {
            Action::Lock(request) => self.lock(file, request)?,
            Action::Close => self.close(file)?,
            Action::Sync { .. } | Action::SyncAll | Action::StartWriteback => return None,
            action => {
                // A copy reads its source, wherever the bytes go.
                let source = match action {
                    Action::Write(request) => request
                        .source
                        .as_ref()
                        .and_then(|it| self.read_source(it.fd)),
                    _ => None,
                };
                let ino = match action {
                    Action::Map { .. } => self.inode(file),
                    _ => ino,
                };
                match (self.find(file, ino), source) {
                    (Some(found), _) => self.on_data(call, found)?,
                    (None, source) => {
                        self.described.call.path = source?;
                        Verb::Read
                    }
                }
            }
        };
        self.described.footprint.merge(&self.holdings.mapped);
        Some(self.described)
    }

    fn touch(&mut self, resource: Resource, mode: Mode) {
        self.described.footprint.add(resource, mode);
    }

    fn inode(&self, file: &Target) -> Option<Ino> {
        let real = self.tracee.metadata(file).ok()?;
        self.builder.inode(self.tracee, file, &real)
    }

    fn name_of(&mut self, ino: Ino) -> String {
        let name = self.names.entry(ino).or_insert("an unnamed file".into());
        if let Some(path) = self.builder.image.paths(ino).pop() {
            *name = shown_path(&path);
        }
        name.clone()
    }

    fn read_source(&mut self, fd: i32) -> Option<String> {
        let ino = self.inode(&Target::Descriptor(fd))?;
        self.touch(Resource::Content(ino), Mode::Read);
        Some(self.name_of(ino))
    }

    /// `None` outside the data.
    fn find(&mut self, file: &Target, ino: Option<Ino>) -> Option<Found> {
        let Target::Path(argument) = file else {
            return ino.map(|ino| Found {
                ino: Some(ino),
                entry: None,
                path: self.name_of(ino),
            });
        };
        let links = argument.links.iter();
        let links = links.filter_map(|link| self.builder.relative_path(link));
        let through_link = links.map(|link| self.walk(link)).last();
        match self.builder.relative(file) {
            Some(path) => Some(self.walk(path)),
            None => through_link.map(|link| Found {
                path: link.path,
                ..Found::default()
            }),
        }
    }

    /// Reads each name on the way.
    fn walk(&mut self, path: &Path) -> Found {
        let mut found = Found {
            ino: Some(Ino::ROOT),
            entry: None,
            path: shown_path(path),
        };
        for name in path {
            found.entry = found.ino.map(|dir| Entry::new(dir, name));
            found.ino = found
                .ino
                .and_then(|dir| self.builder.image.child(dir, name));
            if let Some(entry) = found.entry.clone() {
                self.touch(Resource::Name(entry), Mode::Read);
            }
        }
        if let Some(ino) = found.ino {
            self.names.insert(ino, found.path.clone());
        }
        found
    }

    fn rebind(&mut self, found: &Found) {
        if let Some(entry) = &found.entry {
            self.touch(Resource::Name(entry.clone()), Mode::Write);
            self.touch(Resource::Listing(entry.dir), Mode::Amend);
        }
        if let Some(ino) = found.ino {
            self.touch(Resource::Attributes(ino), Mode::Write);
            // Only an empty directory can be removed or replaced.
            self.touch(Resource::Listing(ino), Mode::Read);
        }
    }

    fn touch_file(&mut self, found: &Found, part: fn(Ino) -> Resource, mode: Mode) {
        if let Some(ino) = found.ino {
            self.touch(part(ino), mode);
        }
    }

    fn on_data(&mut self, call: &Call, found: Found) -> Option<Verb> {
        let exists = found.ino.is_some();
        let is_root = found.ino == Some(Ino::ROOT);
        let verb = match call.action {
            // Shells and interpreters do this as they start, and nothing can move the top directory.
            Action::Open { .. } | Action::Stat | Action::TestWritable | Action::Visit
                if is_root =>
            {
                return None;
            }
            Action::Open { flags } => self.open(&found, flags),
            Action::Make { .. } | Action::Bind { .. } => {
                if !exists {
                    self.rebind(&found);
                }
                Verb::CreateNew
            }
            Action::Remove => {
                if exists {
                    self.rebind(&found);
                }
                Verb::Remove
            }
            Action::Link | Action::Rename { .. } => self.link_or_rename(call, &found)?,
            Action::Write(_) | Action::Clone | Action::Allocate { .. } => {
                self.touch_file(&found, Resource::Content, Mode::Write);
                Verb::Write
            }
            Action::Truncate { .. } => {
                self.touch_file(&found, Resource::Content, Mode::Write);
                Verb::Truncate
            }
            Action::SetAttribute | Action::SetTime => {
                self.touch_file(&found, Resource::Attributes, Mode::Write);
                self.touch_file(&found, Resource::Content, Mode::Write);
                Verb::Touch
            }
            Action::Read | Action::Visit => {
                self.touch_file(&found, Resource::Content, Mode::Read);
                Verb::Read
            }
            Action::Map { .. } => {
                // A mapping that is read-only today can be made writable, if its descriptor allows.
                let can_write = matches!(call.files[0], Target::Descriptor(fd)
                    if self.tracee.cursor(fd).is_ok_and(|it| it.flags & libc::O_ACCMODE == libc::O_RDWR));
                let mode = if can_write { Mode::Write } else { Mode::Read };
                self.touch_file(&found, Resource::Content, mode);
                Verb::Map
            }
            Action::List => {
                self.touch_file(&found, Resource::Listing, Mode::Read);
                Verb::List
            }
            _ => {
                for part in [Resource::Content, Resource::Attributes, Resource::Listing] {
                    self.touch_file(&found, part, Mode::Read);
                }
                Verb::Stat
            }
        };
        let start = self.builder.start();
        self.described.has_stable_path = is_root || start.exactly(found.path.as_ref()).is_some();
        self.described.call.path = found.path;
        Some(verb)
    }

    fn open(&mut self, found: &Found, flags: i32) -> Verb {
        let has = |flag| flags & flag != 0 && flags & O_PATH == 0;
        let creates = has(O_CREAT) && found.ino.is_none();
        if creates {
            self.rebind(found);
        }
        if has(O_CREAT) && has(O_EXCL) {
            return Verb::CreateNew;
        }
        self.touch_file(found, Resource::Attributes, Mode::Read);
        if has(O_TRUNC) {
            self.touch_file(found, Resource::Content, Mode::Write);
        }
        if creates || has(O_TRUNC) {
            Verb::Create
        } else {
            Verb::Open
        }
    }

    fn link_or_rename(&mut self, call: &Call, source: &Found) -> Option<Verb> {
        let destination = self.find(&call.files[1], None)?;
        let is_link = matches!(call.action, Action::Link);
        if source.ino.is_some() && !is_link {
            self.rebind(source);
            self.rebind(&destination);
        } else if source.ino.is_some() && destination.ino.is_none() {
            self.touch_file(source, Resource::Attributes, Mode::Write);
            self.rebind(&destination);
        }
        self.described.call.destination = Some(destination.path);
        Some(if is_link { Verb::Link } else { Verb::Rename })
    }

    /// A lock takes a turn wherever its file is, since it may guard the data from outside.
    fn name_locked_file(&mut self, file: &Target) -> Option<(u64, u64)> {
        let real = self.tracee.metadata(file).ok()?;
        self.described.call.path = match self.builder.inode(self.tracee, file, &real) {
            Some(ino) => self.name_of(ino),
            None => shown_path(&self.tracee.path_of(file).ok()?),
        };
        Some(identity(&real))
    }

    fn lock(&mut self, file: &Target, request: &LockRequest) -> Option<Verb> {
        let file = self.name_locked_file(file)?;
        let resource = Resource::Lock {
            file,
            bytes: request.bytes.clone(),
        };
        // Shared locks commute, unless one replaces or releases an exclusive lock, and so lets others in.
        let mut as_shared = Footprint::default();
        as_shared.add(resource.clone(), Mode::Amend);
        let earlier = self.holdings.locks.get(&file);
        let mode = match request.change {
            LockChange::Test => Mode::Read,
            LockChange::Exclusive => Mode::Write,
            _ if earlier.is_some_and(|it| it.conflicts_with(&as_shared)) => Mode::Write,
            _ => Mode::Amend,
        };
        self.touch(resource, mode);
        self.described.locks = (mode != Mode::Read).then_some(file);
        self.described.may_wait = request.waits;
        Some(match request.change {
            LockChange::Test => Verb::TestLock,
            LockChange::Release => Verb::Unlock,
            change => Verb::Lock(LockKind {
                is_exclusive: change == LockChange::Exclusive,
                is_per_process: request.is_per_process,
            }),
        })
    }

    fn close(&mut self, file: &Target) -> Option<Verb> {
        if self.holdings.locks.is_empty() {
            return None;
        }
        let real = identity(&self.tracee.metadata(file).ok()?);
        self.described
            .footprint
            .merge(self.holdings.locks.get(&real)?);
        self.name_locked_file(file)?;
        Some(Verb::Close)
    }
}
