//! A run of a program in memory, with a whole copy of the file system after each step.
//!
//! A *time* is a number of steps done, so the step "at" time 1 is the first, and time 0 is the start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::files::{Files, Item};
use crate::places::{MAIN_FILE, SECOND_NAME};
use crate::program::Step;

pub const PAGE: usize = 4096;

pub type Inode = usize;
/// A name in a directory.
pub type Entry = (Inode, String);
pub type Names = BTreeMap<Entry, Inode>;

const ROOT: Inode = 0;

/// The file system after a step.
#[derive(Clone)]
pub struct Snapshot {
    pub names: Names,
    /// By inode. Those that have lost their names stay.
    pub items: Vec<Item>,
    pub printed: String,
    /// What a second thread is syncing.
    syncing: Option<Inode>,
}

/// What a step did that two snapshots do not tell.
#[derive(Clone)]
pub enum Event {
    Wrote(Inode, Range<usize>),
    Renamed { from: Entry, to: Entry },
    Synced { inode: Inode, data_only: bool },
    SyncedAll,
    Other,
}

#[derive(Clone)]
pub struct History {
    /// By time.
    pub snapshots: Vec<Snapshot>,
    /// By time.
    pub events: Vec<Event>,
}

/// The path of everything that can be reached from the root.
pub fn paths(names: &Names) -> Vec<(String, Inode)> {
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), ROOT)];
    while let Some((prefix, dir)) = pending.pop() {
        for ((_, name), &inode) in names.iter().filter(|((parent, _), _)| *parent == dir) {
            found.push((format!("{prefix}{name}"), inode));
            pending.push((format!("{prefix}{name}/"), inode));
        }
    }
    found
}

impl Snapshot {
    pub fn files(&self) -> Files {
        let with_item = |(path, inode): (String, Inode)| (path, self.items[inode].clone());
        paths(&self.names).into_iter().map(with_item).collect()
    }

    fn entry(&self, path: &str) -> Option<Entry> {
        let (dir, name) = path.rsplit_once('/').unwrap_or((".", path));
        Some((self.inode(dir)?, name.into()))
    }

    pub fn inode(&self, path: &str) -> Option<Inode> {
        match path {
            "." => Some(ROOT),
            _ => self.names.get(&self.entry(path)?).copied(),
        }
    }

    pub fn bytes(&self, path: &str) -> Option<&[u8]> {
        self.items[self.inode(path)?].bytes()
    }

    fn has_entries(&self, inode: Inode) -> bool {
        self.names.keys().any(|(dir, _)| *dir == inode)
    }

    fn link(&mut self, path: &str, inode: Inode) -> Option<Event> {
        let replaced = self.names.insert(self.entry(path)?, inode);
        replaced.is_none().then_some(Event::Other)
    }

    fn create(&mut self, path: &str, item: Item) -> Option<Event> {
        self.items.push(item);
        self.link(path, self.items.len() - 1)
    }

    fn write(&mut self, path: &str, offset: usize, data: &[u8]) -> Option<Event> {
        let inode = self.inode(path)?;
        let range = offset..offset + data.len();
        let mut bytes = self.bytes(path)?.to_vec();
        bytes.resize(bytes.len().max(range.end), 0);
        bytes[range.clone()].copy_from_slice(data);
        self.items[inode] = Item::File(bytes.into());
        Some(Event::Wrote(inode, range))
    }

    fn truncate(&mut self, path: &str, len: usize) -> Option<Event> {
        let inode = self.inode(path)?;
        let mut bytes = self.bytes(path)?.to_vec();
        if bytes.len() == len {
            return None;
        }
        bytes.resize(len, 0);
        self.items[inode] = Item::File(bytes.into());
        Some(Event::Other)
    }

    fn rename(&mut self, from: &str, to: &str) -> Option<Event> {
        let from = self.entry(from)?;
        let to = self.entry(to)?;
        let inode = *self.names.get(&from)?;
        let replaced = self.names.insert(to.clone(), inode);
        if replaced.is_some_and(|other| other == inode || self.has_entries(other)) {
            return None;
        }
        self.names.remove(&from);
        Some(Event::Renamed { from, to })
    }

    fn remove(&mut self, path: &str) -> Option<Event> {
        let inode = self.names.remove(&self.entry(path)?)?;
        (!self.has_entries(inode)).then_some(Event::Other)
    }

    fn sync(&self, path: &str, data_only: bool) -> Option<Event> {
        let inode = self.inode(path)?;
        Some(Event::Synced { inode, data_only })
    }

    /// Returns `None`, and leaves the snapshot unusable, if the call would fail or do nothing.
    fn apply(&mut self, step: &Step) -> Option<Event> {
        match step {
            Step::Create(path) => self.create(path, Item::File([].into())),
            Step::Mkdir(path) => self.create(path, Item::Dir),
            Step::Append(path, data) => self.write(path, self.bytes(path)?.len(), &data.bytes()),
            Step::WriteAt(path, offset, data) => self.write(path, *offset, &data.bytes()),
            Step::Truncate(path, len) => self.truncate(path, *len),
            Step::Rename(from, to) => self.rename(from, to),
            Step::Link(from, to) => self.link(to, self.inode(from)?),
            Step::Unlink(path) | Step::Rmdir(path) => self.remove(path),
            Step::Fsync(path) => self.sync(path, false),
            Step::Fdatasync(path) => self.sync(path, true),
            Step::Syncfs => Some(Event::SyncedAll),
            // A slow disk can keep the sync from returning until the program waits for it.
            Step::FsyncOnThread(path) => {
                let earlier = self.syncing.replace(self.inode(path)?);
                earlier.is_none().then_some(Event::Other)
            }
            Step::Join => Some(Event::Synced {
                inode: self.syncing.take()?,
                data_only: false,
            }),
            Step::Print(line) => {
                self.printed += &format!("{line}\n");
                Some(Event::Other)
            }
        }
    }
}

impl History {
    pub fn new(start: &Files) -> Self {
        let mut snapshot = Snapshot {
            names: Names::new(),
            items: vec![Item::Dir],
            printed: String::new(),
            syncing: None,
        };
        for (path, item) in start {
            let created = match snapshot.inode(MAIN_FILE) {
                Some(main) if path == SECOND_NAME => snapshot.link(path, main),
                _ => snapshot.create(path, item.clone()),
            };
            assert!(created.is_some(), "{path} has no directory");
        }
        Self {
            snapshots: vec![snapshot],
            events: vec![Event::Other],
        }
    }

    /// Adds a step, unless it would fail or do nothing. Says whether it was added.
    pub fn push(&mut self, step: &Step) -> bool {
        let mut next = self.last().clone();
        let Some(event) = next.apply(step) else {
            return false;
        };
        self.snapshots.push(next);
        self.events.push(event);
        true
    }

    /// The time of the last step.
    pub fn end(&self) -> usize {
        self.snapshots.len() - 1
    }

    pub fn last(&self) -> &Snapshot {
        &self.snapshots[self.end()]
    }

    /// Whether there is a step at `time`, and it prints.
    pub fn prints(&self, time: usize) -> bool {
        let printed = |time: usize| &self.snapshots[time].printed;
        (1..=self.end()).contains(&time) && printed(time) != printed(time - 1)
    }

    /// The entries that the step at `time` added, removed or pointed elsewhere.
    pub fn changed_entries(&self, time: usize) -> BTreeSet<&Entry> {
        let before = &self.snapshots[time - 1].names;
        let after = &self.snapshots[time].names;
        let entries = before.keys().chain(after.keys());
        entries
            .filter(|entry| before.get(entry) != after.get(entry))
            .collect()
    }

    /// Whether the step at `time` gave `inode` a name or took one from it.
    pub fn changes_names_of(&self, inode: Inode, time: usize) -> bool {
        let around = &self.snapshots[time - 1..=time];
        let names_it = |entry| around.iter().any(|it| it.names.get(entry) == Some(&inode));
        self.changed_entries(time).into_iter().any(names_it)
    }

    /// The time of the last sync by `point` that covers the data of `inode`, or 0.
    pub fn last_sync(&self, inode: Inode, point: usize) -> usize {
        let covers = |time: &usize| match self.events[*time] {
            Event::Synced { inode: synced, .. } => synced == inode,
            Event::SyncedAll => true,
            _ => false,
        };
        (1..=point).rfind(covers).unwrap_or(0)
    }

    pub fn file(&self, inode: Inode) -> FileHistory<'_> {
        FileHistory {
            history: self,
            inode,
            created: self.snapshots.partition_point(|it| it.items.len() <= inode),
        }
    }
}

/// What happened to the bytes of one inode. A directory has none, and nor has a file not yet made.
#[derive(Clone, Copy)]
pub struct FileHistory<'a> {
    history: &'a History,
    inode: Inode,
    /// The time of its creation. Nothing earlier needs a look, which keeps long programs affordable.
    pub created: usize,
}

impl<'a> FileHistory<'a> {
    pub fn bytes(&self, time: usize) -> &'a [u8] {
        let item = self.history.snapshots[time].items.get(self.inode);
        item.and_then(Item::bytes).unwrap_or_default()
    }

    pub fn len(&self, time: usize) -> usize {
        self.bytes(time).len()
    }

    /// The bytes that the step at `time` wrote to this file.
    pub fn written(&self, time: usize) -> Range<usize> {
        match &self.history.events[time] {
            Event::Wrote(inode, range) if *inode == self.inode => range.clone(),
            _ => 0..0,
        }
    }

    /// The part of them that lies in `page`.
    pub fn written_in(&self, page: usize, time: usize) -> Range<usize> {
        let written = self.written(time);
        written.start.max(page * PAGE)..written.end.min((page + 1) * PAGE)
    }

    pub fn writes(&self, page: usize, time: usize) -> bool {
        !self.written_in(page, time).is_empty()
    }

    pub fn resizes(&self, time: usize) -> bool {
        time > 0 && self.len(time) != self.len(time - 1)
    }

    pub fn truncates(&self, time: usize) -> bool {
        self.resizes(time) && self.written(time).is_empty()
    }

    /// Whether the step at `time` truncated the whole of `page` away.
    pub fn frees(&self, page: usize, time: usize) -> bool {
        self.len(time) <= page * PAGE && self.len(time - 1) > page * PAGE
    }

    /// When `page` got the block that it has at `time`. A hole has none.
    pub fn allocated(&self, page: usize, time: usize) -> Option<usize> {
        let freed = (self.created + 1..=time).rfind(|at| self.frees(page, *at));
        if freed.is_none() && self.len(0) > page * PAGE {
            return Some(0);
        }
        (freed.unwrap_or(self.created)..=time).find(|at| self.writes(page, *at))
    }

    /// Whether the step at `time` truncated the file inside `page`, which has a block.
    pub fn cuts(&self, page: usize, time: usize) -> bool {
        let old_end = self.len(time - 1).min((page + 1) * PAGE);
        let is_inside = (page * PAGE + 1..old_end).contains(&self.len(time));
        is_inside && self.allocated(page, time).is_some()
    }

    /// Whether the step at `time` wrote `page`, freed its block, or grew the file right after a cut
    /// inside it, which zeroes the cut bytes.
    pub fn rewrites(&self, page: usize, time: usize) -> bool {
        let frees_block = self.frees(page, time) && self.allocated(page, time - 1).is_some();
        let previous = || (1..time).rfind(|at| self.resizes(*at) || self.writes(page, *at));
        let regrows =
            self.len(time) > self.len(time - 1) && previous().is_some_and(|at| self.cuts(page, at));
        self.writes(page, time) || frees_block || regrows
    }

    /// Whether the step at `time` made a new version of `page`.
    pub fn changes(&self, page: usize, time: usize) -> bool {
        self.cuts(page, time) || self.rewrites(page, time)
    }
}
