//! A real directory that is kept equal to an image, at the cost of what differs from the last one.
//!
//! Only the paths in which the two images differ, or that a command has touched, are looked at. A file
//! that stays at its path is patched page by page.
//!
//! A tmpfs lists names in the order in which they were made, which would betray the earlier states. So
//! names are always made in one order: those of the starting files first, and by name within each kind.
//! When a name is added, those that belong after it are renamed away and back.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use super::watcher::{Touched, Watcher};
use crate::real_files::{CHUNK_BYTES, differing_ranges, failed, remove_tree, set_mode, set_mtime};
use crate::{Content, Image, Ino, Kind, NoVerdict, PAGE_BYTES};

/// A name that no program uses.
const PARKING_NAME: &str = ".crashgate-parked-7f3a9c1e";

pub struct Mirror {
    top: PathBuf,
    watcher: Watcher,
    /// What we last wrote, and which starting files set its order; `None` if that did not finish.
    shown: Option<(Image, Arc<Image>)>,
    /// What commands have done since.
    touched: Touched,
}

impl Mirror {
    pub fn new(top: PathBuf) -> Self {
        Self {
            top,
            watcher: Watcher::new(),
            shown: None,
            touched: Touched::default(),
        }
    }

    pub fn shown(&self) -> &Image {
        &self.shown.as_ref().expect("a state is shown").0
    }

    /// Makes the directory hold `state`. The names that `start` has come first in every listing.
    pub fn show(
        &mut self,
        state: &Image,
        start: Arc<Image>,
        cancel: &AtomicBool,
    ) -> Result<(), NoVerdict> {
        self.watcher.collect(&mut self.touched);
        let touched = std::mem::take(&mut self.touched);
        let is_known =
            |(_, earlier): &(Image, _)| Arc::ptr_eq(earlier, &start) && !touched.is_unknown;
        let (before, plan) = match self.shown.take().filter(is_known) {
            Some((shown, _)) => {
                let plan = Plan::between(&shown, state, touched);
                (shown, plan)
            }
            None => {
                self.empty()?;
                (Image::default(), Plan::from_nothing(state))
            }
        };
        let mut update = Update {
            top: &self.top,
            watcher: &mut self.watcher,
            before: &before,
            state,
            start: &start,
            plan: &plan,
            first_names: HashMap::default(),
            cancel,
        };
        if !plan.suspects.is_empty() {
            update.directory(Path::new(""), [Ino::ROOT; 2], Some(Ino::ROOT))?;
            self.watcher.discard();
        }
        self.shown = Some((state.clone(), start));
        Ok(())
    }

    /// Leaves the next state to be written from nothing, and forgets what commands have opened in this one.
    pub fn forget(&mut self) {
        self.shown = None;
    }

    /// The top itself stays, since it may be mounted somewhere.
    fn empty(&mut self) -> io::Result<()> {
        set_mode(&self.top, 0o700)?;
        for entry in fs::read_dir(&self.top)? {
            remove_tree(&entry?.path())?;
        }
        self.watcher.watch(&self.top, Path::new(""), true);
        Ok(())
    }

    /// Runs `look`, whose reads are not to count as those of a command.
    pub fn unobserved<T>(&mut self, look: impl FnOnce(&Self) -> T) -> T {
        self.watcher.collect(&mut self.touched);
        let result = look(self);
        self.watcher.discard();
        result
    }

    /// Whether commands may have changed the files, if only for a moment.
    pub fn has_changed(&mut self) -> bool {
        self.unobserved(|mirror| {
            let touched = &mirror.touched;
            touched.is_unknown
                || !touched.replaced.is_empty()
                || !touched.written.is_empty()
                || !touched.writable.iter().all(|path| mirror.is_as_shown(path))
        })
    }

    fn is_as_shown(&self, path: &Path) -> bool {
        let shown = self.shown();
        let compare = || {
            let content = shown[shown.exactly(path)?].content()?;
            let file = File::open(self.top.join(path)).ok()?;
            differing_ranges(&file, content.len() as u64, content).ok()
        };
        compare().is_some_and(|ranges| ranges.is_empty())
    }

    /// The inodes of the shown state that commands have opened or changed; `None` if any may have been.
    pub fn opened(&mut self) -> Option<Vec<Ino>> {
        self.watcher.collect(&mut self.touched);
        let Touched {
            is_unknown,
            replaced,
            written,
            writable,
            read,
        } = &self.touched;
        let Some((shown, _)) = &self.shown else {
            return Some(Vec::new());
        };
        let paths = [replaced, written, writable, read].into_iter().flatten();
        (!is_unknown).then(|| paths.filter_map(|path| shown.exactly(path)).collect())
    }

    pub fn paths_read(&mut self) -> Option<BTreeSet<PathBuf>> {
        self.watcher.collect(&mut self.touched);
        (!self.touched.is_unknown).then(|| self.touched.read.clone())
    }
}

/// Which paths an update must look at.
#[derive(Default)]
struct Plan {
    /// For each directory to be visited, the names in it. It holds the parents of all that it holds. The keys are
    /// plain bytes, since comparing two paths by their parts is slow in a deep tree.
    suspects: HashMap<OsString, BTreeSet<OsString>>,
    /// Paths that are to be removed and made again, whatever is there.
    replaced: BTreeSet<PathBuf>,
    /// Files whose bytes a command may have changed.
    edited: BTreeSet<PathBuf>,
}

impl Plan {
    fn from_nothing(state: &Image) -> Self {
        let names = state
            .entries(Ino::ROOT)
            .map(|(name, _)| name.to_os_string());
        Self {
            suspects: HashMap::from_iter([(OsString::new(), names.collect())]),
            ..Self::default()
        }
    }

    fn between(shown: &Image, state: &Image, touched: Touched) -> Self {
        let mut plan = Self {
            suspects: HashMap::default(),
            replaced: touched.replaced,
            edited: &touched.written | &touched.writable,
        };
        let changes = state.changes_and_times_from(shown);
        let mut paths: Vec<_> = plan.replaced.iter().chain(&plan.edited).cloned().collect();
        let is_linked =
            |image: &Image, ino: Option<Ino>| ino.is_some_and(|ino| image[ino].names().len() > 1);
        for change in changes {
            if is_linked(shown, change.before) || is_linked(state, change.after) {
                paths.push(change.path);
            } else {
                plan.suspect(&change.path);
            }
        }
        let of_root = |image: &Image| (image.header(Ino::ROOT).key(), image[Ino::ROOT].mtime);
        if of_root(shown) != of_root(state) {
            paths.push(PathBuf::new());
        }
        while let Some(path) = paths.pop() {
            // The names of one file are made together, or they would no longer be one file.
            let is_replaced = plan.replaced.contains(&path) && path.parent().is_some();
            for image in [shown, state] {
                let names = hard_links(image, &path, is_replaced);
                paths.extend(names.filter(|name| plan.replaced.insert(name.clone())));
            }
            plan.suspect(&path);
        }
        plan
    }

    fn suspect(&mut self, path: &Path) {
        self.suspects.entry(OsString::new()).or_default();
        for path in path.ancestors() {
            let Some((parent, name)) = path.parent().zip(path.file_name()) else {
                break;
            };
            // What is above a known one is known too.
            if !self
                .suspects
                .entry(parent.into())
                .or_default()
                .insert(name.into())
            {
                break;
            }
        }
    }
}

/// All names of the file at `path` if it has several, and likewise of the files `below` it.
fn hard_links<'a>(
    image: &'a Image,
    path: &Path,
    below: bool,
) -> impl Iterator<Item = PathBuf> + 'a {
    let mut inodes = Vec::from_iter(image.exactly(path));
    if below && let Some(&dir) = inodes.first() {
        inodes.extend(image.walk_below(dir, path).into_iter().map(|(_, ino)| ino));
    }
    let linked = inodes
        .into_iter()
        .filter(|ino| image[*ino].names().len() > 1);
    linked.flat_map(|ino| image.paths(ino))
}

/// One pass that turns the directory from `before` into `state`.
struct Update<'a> {
    top: &'a Path,
    watcher: &'a mut Watcher,
    before: &'a Image,
    state: &'a Image,
    start: &'a Image,
    plan: &'a Plan,
    /// Where each file with several names has been made.
    first_names: HashMap<Ino, PathBuf>,
    cancel: &'a AtomicBool,
}

impl Update<'_> {
    /// `dir` is the inode `was` before, `ino` in the state, and `at_start` among the starting files.
    fn directory(
        &mut self,
        dir: &Path,
        [was, ino]: [Ino; 2],
        at_start: Option<Ino>,
    ) -> Result<(), NoVerdict> {
        let real_dir = self.top.join(dir);
        set_mode(&real_dir, 0o700)?;
        let mut missing = BTreeSet::new();
        for name in self
            .plan
            .suspects
            .get(dir.as_os_str())
            .into_iter()
            .flatten()
        {
            let path = dir.join(name);
            let is_intact = !self.plan.replaced.contains(&path);
            let old = self.before.child(was, name).filter(|_| is_intact);
            let new = self.state.child(ino, name);
            let kinds = old
                .zip(new)
                .map(|(old, new)| (self.before[old].kind(), self.state[new].kind()));
            match old.zip(new).zip(kinds) {
                Some(((old, new), (Kind::Dir, Kind::Dir))) => {
                    self.directory(&path, [old, new], self.start_child(at_start, name))?;
                }
                Some(((old, new), (Kind::File, Kind::File)))
                    if self.differs_only_in_time(&path, [old, new]) =>
                {
                    let real = self.top.join(&path);
                    set_mtime(&real, self.state[new].mtime)
                        .map_err(failed("set the time of", &real))?;
                }
                Some(((old, new), (Kind::File, Kind::File))) => {
                    let nodes = [&self.before[old], &self.state[new]];
                    let [old, content] = nodes.map(|it| it.content().expect("a file"));
                    let real = self.top.join(&path);
                    self.patch(&path, old, content)
                        .map_err(failed("write", &real))?;
                    self.set_attributes(&path, new)?;
                }
                _ => {
                    remove_tree(&self.top.join(&path))?;
                    missing.extend(new.map(|_| name.as_os_str()));
                }
            }
            self.check_cancel()?;
        }
        if !missing.is_empty() {
            let entries = self.entries_in_order(ino, at_start).into_iter();
            for (name, child) in entries.skip_while(|(name, _)| !missing.contains(name.as_os_str()))
            {
                if missing.contains(name.as_os_str()) {
                    self.create(&dir.join(&name), child, self.start_child(at_start, &name))?;
                } else {
                    move_to_end(&real_dir, &name)?;
                }
            }
        }
        self.set_attributes(dir, ino)
    }

    fn differs_only_in_time(&self, path: &Path, [old, new]: [Ino; 2]) -> bool {
        let (old, new) = (&self.before[old], &self.state[new]);
        (old.mode, &old.attributes) == (new.mode, &new.attributes)
            && old.mtime != new.mtime
            && !self.plan.edited.contains(path)
            && old.body == new.body
    }

    fn start_child(&self, dir_at_start: Option<Ino>, name: &OsStr) -> Option<Ino> {
        self.start.child(dir_at_start?, name)
    }

    fn entries_in_order(&self, ino: Ino, at_start: Option<Ino>) -> Vec<(OsString, Ino)> {
        let entries = self.state.entries(ino);
        let mut entries: Vec<_> = entries
            .map(|(name, ino)| (name.to_os_string(), ino))
            .collect();
        // The sort is stable, and they come in order of name.
        entries.sort_by_cached_key(|(name, _)| self.start_child(at_start, name).is_none());
        entries
    }

    fn create(&mut self, path: &Path, ino: Ino, at_start: Option<Ino>) -> Result<(), NoVerdict> {
        self.check_cancel()?;
        let node = &self.state[ino];
        let real = self.top.join(path);
        if let Some(first) = self.first_names.get(&ino) {
            return Ok(fs::hard_link(first, &real).map_err(failed("link", &real))?);
        }
        node.create(&real)?;
        if node.names().len() > 1 {
            self.first_names.insert(ino, real);
        }
        if matches!(node.kind(), Kind::File | Kind::Dir) {
            self.watcher.watch(self.top, path, node.kind() == Kind::Dir);
        }
        for (name, child) in self.entries_in_order(ino, at_start) {
            self.create(&path.join(&name), child, self.start_child(at_start, &name))?;
        }
        // Last, since filling a directory changes its time and may need permissions that it will not keep.
        self.set_attributes(path, ino)
    }

    fn set_attributes(&self, path: &Path, ino: Ino) -> Result<(), NoVerdict> {
        let real = self.top.join(path);
        let node = &self.state[ino];
        // First, since a change of owner clears the set-id bits, and the mode may forbid writing.
        node.attributes.write(&real)?;
        Ok(node.set_mode_and_time(&real)?)
    }

    /// Turns the file's bytes from `old` into `new`.
    fn patch(&self, path: &Path, old: &Content, new: &Content) -> io::Result<()> {
        let real = self.top.join(path);
        set_mode(&real, 0o600)?;
        let file = File::options().read(true).write(true).open(real)?;
        let len = new.len() as u64;
        file.set_len(len)?;
        let ranges = if self.plan.edited.contains(path) {
            differing_ranges(&file, len, new)?
        } else {
            byte_ranges(new.pages_differing_from(old), len)
        };
        for range in ranges {
            for start in range.clone().step_by(CHUNK_BYTES as usize) {
                let chunk = new.bytes(start..range.end.min(start + CHUNK_BYTES));
                file.write_all_at(&chunk, start)?;
            }
        }
        Ok(())
    }

    fn check_cancel(&self) -> Result<(), NoVerdict> {
        if self.cancel.load(Ordering::Relaxed) {
            return Err(NoVerdict::Cancelled);
        }
        Ok(())
    }
}

/// The bytes of these pages that lie below `len`, with neighbours joined.
fn byte_ranges(pages: impl Iterator<Item = u64>, len: u64) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let starts = pages.map(|index| index * PAGE_BYTES);
    for start in starts.take_while(|start| *start < len) {
        let end = len.min(start + PAGE_BYTES);
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    ranges
}

/// Makes `name` the newest entry of `dir`.
fn move_to_end(dir: &Path, name: &OsStr) -> io::Result<()> {
    let path = dir.join(name);
    let parked = dir.join(PARKING_NAME);
    let moved = fs::rename(&path, &parked).and_then(|()| fs::rename(&parked, &path));
    moved.map_err(failed("rename", &path))
}
