//! Turns the operations of a trace into the versions of a [`History`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use foldhash::{HashMap, HashMapExt};

use super::history::{
    Cell, CellId, Committed, Effect, History, Inode, Place, Stamp, Value, Version,
};
use super::options::SideFiles;
use super::syncs::Syncs;
use crate::image::Header;
use crate::syscall::SyscallKind;
use crate::{
    Digest, Entry, Image, Ino, InvalidTrace, Kind, ModelSet, Node, OpKind, PAGE_BYTES, Trace,
};

impl History {
    pub fn new(
        trace: &Trace,
        models: ModelSet,
        side_files: Option<SideFiles>,
    ) -> Result<Self, InvalidTrace> {
        let mut history = Self {
            trace: trace.clone(),
            side_files,
            models,
            cells: Vec::new(),
            inodes: HashMap::new(),
            headers: Vec::new(),
            name_cells: HashMap::new(),
            effects: Vec::with_capacity(trace.ops.len()),
            stops: vec![0..0; trace.ops.len()],
            committed: vec![Committed::default()],
            sites: Default::default(),
        };
        let mut live = trace.start.clone();
        let mut syncs = Syncs::default();
        history.inode(Ino::ROOT);
        for (index, op) in trace.ops.iter().enumerate() {
            live.apply(op)
                .map_err(|cause| InvalidTrace { index, cause })?;
            history.effects.push(Vec::new());
            history.add_effects(&op.kind, &live);
            history.add_times(&op.kind, &live);
            syncs.apply(&mut history, &op.kind, &live);
        }
        if history.side_files.is_some() {
            history.find_data_names(Ino::ROOT, Path::new(""), &mut Vec::new());
        }
        Ok(history)
    }

    /// The crash point after the operation being added.
    pub fn now(&self) -> usize {
        self.effects.len()
    }

    fn add_cell(&mut self, owner: Ino, place: Place, value: Value) -> CellId {
        // Most cells get one more version, and a list that grows by itself would make room for four.
        let mut versions = Vec::with_capacity(2);
        versions.push(Version::new(0, value));
        self.cells.push(Cell {
            owner,
            place,
            versions,
            was_cut: false,
            was_overwritten: false,
        });
        self.cells.len() - 1
    }

    fn add_header(&mut self, header: Header) -> Value {
        let key = header.key();
        self.headers.push((header, key));
        Value::Header(self.headers.len() - 1)
    }

    /// Gives an inode the header that the running program now sees.
    fn push_header(&mut self, ino: Ino, live: &Image) {
        let cell = self.inode(ino).header;
        let header = self.add_header(live.header(ino));
        self.push(cell, header);
    }

    fn add_inode(&mut self, ino: Ino, first: Node, header: Header) {
        let header = self.add_header(header);
        let len = first.content().map_or(0, |content| content.len() as u64);
        let untouched = match first.content() {
            Some(content) => content.digest().minus(Digest::of_len(len)),
            None => first.body_digest(),
        };
        let inode = Inode {
            header: self.add_cell(ino, Place::Header, header),
            size: self.add_cell(ino, Place::Size, Value::SetSize(len)),
            pages: BTreeMap::new(),
            shortest: len,
            untouched,
            names: Vec::new(),
            naming: Vec::new(),
            created: None,
            aliased: first.names().len() > 1,
            preallocated: false,
            times: vec![(0, first.mtime)],
            first,
        };
        self.inodes.insert(ino, inode);
    }

    /// An inode, brought in from the start image on first use with every name that leads to it.
    pub fn inode(&mut self, ino: Ino) -> &mut Inode {
        if !self.inodes.contains_key(&ino) {
            let first = self.trace.start[ino].clone();
            self.add_inode(ino, first.clone(), self.trace.start.header(ino));
            for entry in first.names() {
                self.name_cell(entry);
            }
        }
        self.inodes.get_mut(&ino).expect("just added")
    }

    fn name_cell(&mut self, entry: &Entry) -> CellId {
        if let Some(cell) = self.name_cells.get(entry) {
            return *cell;
        }
        let occupant = self.trace.start.child(entry.dir, &entry.name);
        let place = Place::Name {
            entry: entry.clone(),
            side: self.side_files.is_some(),
        };
        let cell = self.add_cell(entry.dir, place, Value::Name(occupant));
        self.name_cells.insert(entry.clone(), cell);
        self.inode(entry.dir).names.push(cell);
        if let Some(occupant) = occupant {
            self.inode(occupant);
        }
        cell
    }

    fn page_cell(&mut self, ino: Ino, index: u64) -> CellId {
        let inode = self.inode(ino);
        if let Some(cell) = inode.pages.get(&index) {
            return *cell;
        }
        let start = inode
            .first
            .content()
            .expect("only files have pages")
            .page(index);
        let allocated = index * PAGE_BYTES < inode.shortest;
        inode.untouched = inode.untouched.minus(Digest::of_page(&start, index));
        let cell = self.add_cell(ino, Place::Page(index), Value::StartPage { allocated });
        self.inode(ino).pages.insert(index, cell);
        cell
    }

    fn latest(&self, cell: CellId) -> &Version {
        self.cells[cell]
            .versions
            .last()
            .expect("every cell has a start")
    }

    fn push(&mut self, cell: CellId, value: Value) -> Effect {
        let version = Version::new(self.now(), value);
        let effect = Effect {
            cell,
            version: self.cells[cell].versions.len(),
        };
        self.cells[cell].versions.push(version);
        self.effects
            .last_mut()
            .expect("an operation is being added")
            .push(effect);
        effect
    }

    pub fn version_mut(&mut self, effect: Effect) -> &mut Version {
        &mut self.cells[effect.cell].versions[effect.version]
    }

    fn occupant(&mut self, entry: &Entry) -> Option<Ino> {
        let cell = self.name_cell(entry);
        self.latest(cell).ino()
    }

    /// Points an entry at an inode, or empties it.
    fn rebind(&mut self, entry: &Entry, target: Option<Ino>) -> Effect {
        let previous = self.occupant(entry);
        let effect = self.push(self.name_cells[entry], Value::Name(target));
        for ino in previous.into_iter().chain(target) {
            self.inode(ino).naming.push(effect);
        }
        effect
    }

    /// As [`rebind`](Self::rebind), where what the entry named is not moving elsewhere.
    fn overwrite(&mut self, entry: &Entry, target: Option<Ino>) -> Effect {
        let cell = self.name_cell(entry);
        if let Version {
            implied_by: Some(departure),
            implies: None,
            ..
        } = *self.latest(cell)
        {
            self.version_mut(departure).implies_until = self.now();
        }
        self.rebind(entry, target)
    }

    /// Ties two effects, so that the first cannot persist without the second.
    fn imply(&mut self, cause: Effect, consequence: Effect) {
        self.version_mut(cause).implies = Some(consequence);
        self.version_mut(consequence).implied_by = Some(cause);
    }

    fn create(&mut self, ino: Ino, at: Option<&Entry>, live: &Image) {
        self.add_inode(ino, live[ino].clone(), live.header(ino));
        self.inode(ino).created = at.map(|at| self.rebind(at, Some(ino)));
    }

    /// A rename or an exchange. The file that leaves `from` is never without a name.
    fn relocate(&mut self, from: &Entry, to: &Entry, exchange: bool) {
        let (moved, displaced) = (self.occupant(from), self.occupant(to));
        let Some(ino) = moved.filter(|_| moved != displaced) else {
            return;
        };
        let arrival = if exchange {
            self.rebind(to, moved)
        } else {
            self.overwrite(to, moved)
        };
        let departure = self.rebind(from, displaced.filter(|_| exchange));
        self.imply(departure, arrival);
        // Between directories, the sync of one can persist the new name while the other keeps the old.
        let inode = self.inode(ino);
        if exchange || from.dir == to.dir || inode.first.kind() == Kind::Dir {
            self.imply(arrival, departure);
        } else {
            inode.aliased = true;
        }
    }

    fn len(&mut self, ino: Ino) -> u64 {
        let size = self.inode(ino).size;
        self.latest(size).size()
    }

    fn set_len(&mut self, ino: Ino, len: u64) {
        let before = self.len(ino);
        if len != before {
            self.push(self.inodes[&ino].size, Value::SetSize(len));
        }
        if len > before {
            self.regrow(ino, before);
        } else if len < before {
            for index in self.pages_with_bytes(ino, len..before) {
                let from = len.saturating_sub(index * PAGE_BYTES);
                self.push_page(ino, index, Value::Cut { from });
            }
            let inode = self.inode(ino);
            inode.shortest = inode.shortest.min(len);
        }
    }

    /// The pages of a range that the file had at its start or has written since, in order. A log that reserves
    /// its length has thousands more, all holes, and every state would have to visit them.
    fn pages_with_bytes(&mut self, ino: Ino, range: Range<u64>) -> BTreeSet<u64> {
        let inode = self.inode(ino);
        let pages_of = |bytes: Range<u64>| bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES);
        let pages = pages_of(range);
        let start = inode.first.content().expect("only files have pages");
        let runs = start.runs(pages.start * PAGE_BYTES..pages.end * PAGE_BYTES);
        let at_start = runs.flat_map(|(offset, run)| pages_of(offset..offset + run.len() as u64));
        let since = inode.pages.range(pages).map(|(index, _)| *index);
        at_start.chain(since).collect()
    }

    /// Notes that the file grows past a truncate inside its last page.
    fn regrow(&mut self, ino: Ino, len_before: u64) {
        let index = len_before / PAGE_BYTES;
        if self.inodes[&ino]
            .pages
            .get(&index)
            .is_some_and(|cell| self.latest(*cell).is_cut_inside())
        {
            self.push_page(ino, index, Value::Regrown);
        }
    }

    fn push_page(&mut self, ino: Ino, index: u64, value: Value) {
        let cell = self.page_cell(ino, index);
        let previous = self.latest(cell);
        let block_needs = previous.needs;
        let has_block = previous.has_block();
        // A truncate has nothing to do in a hole.
        if !has_block && !matches!(value, Value::Written { .. }) {
            return;
        }
        let effect = self.push(cell, value);
        // An overwrite needs no more of the journal than the write that allocated its block.
        if has_block && self.version(effect).has_block() {
            self.version_mut(effect).needs = block_needs;
        }
        self.cells[cell].was_cut |= matches!(value, Value::Cut { .. });
    }

    fn write(&mut self, ino: Ino, offset: u64, end: u64, live: &Image) {
        let len_before = self.len(ino);
        let pages = offset / PAGE_BYTES..end.div_ceil(PAGE_BYTES);
        for index in pages.clone() {
            self.push_page(ino, index, Value::Written { len_before });
            let cell = self.page_cell(ino, index);
            self.cells[cell].was_overwritten |= offset.max(index * PAGE_BYTES) < len_before;
        }
        if end > len_before {
            self.regrow(ino, len_before);
            // Writeback may record the size at any page edge on the way.
            let edges = (len_before / PAGE_BYTES + 1..pages.end).map(|index| index * PAGE_BYTES);
            for len in edges.chain([end]) {
                self.push(self.inodes[&ino].size, Value::GrownSize(len));
            }
        }
        let index = self.now() - 1;
        let stops = pages.start + 1..pages.end;
        // Only the copying of bytes looks for a fatal signal between two pages.
        if let SyscallKind::Remap { hole_end } = self.trace.ops[index].syscall.kind {
            hole_end.inspect(|end| self.punch(ino, *end));
        } else if !stops.is_empty() && live.paths(ino).iter().any(|path| !self.is_side(path)) {
            self.stops[index] = stops;
        }
    }

    /// Before ext4 punches a hole in bytes that were appended, it journals a size that reaches the hole's end.
    fn punch(&mut self, ino: Ino, hole_end: u64) {
        let len = self.len(ino);
        let size = self.inodes[&ino].size;
        let cell = &self.cells[size];
        let synced = cell.floor(Stamp::Synced, self.now());
        let set = cell.versions.iter().rposition(Version::is_metadata);
        let least_len = cell.versions[synced.max(set.unwrap_or(0))].size();
        if (least_len + 1..len).contains(&hole_end) {
            self.push(size, Value::PunchedSize(hole_end));
            self.push(size, Value::PunchedSize(len));
        }
    }

    fn add_effects(&mut self, kind: &OpKind, live: &Image) {
        match kind {
            OpKind::Create { ino, at, .. } => self.create(*ino, at.as_ref(), live),
            OpKind::Mkdir { ino, at, .. }
            | OpKind::Symlink { ino, at, .. }
            | OpKind::Mknod { ino, at, .. } => self.create(*ino, Some(at), live),
            OpKind::Link { ino, at } => {
                self.inode(*ino).aliased = true;
                self.rebind(at, Some(*ino));
            }
            OpKind::Unlink { at } | OpKind::Rmdir { at } => _ = self.overwrite(at, None),
            OpKind::Rename { from, to } => self.relocate(from, to, false),
            OpKind::Exchange { a, b } => self.relocate(a, b, true),
            OpKind::Truncate { ino, len } => self.set_len(*ino, *len),
            OpKind::Fallocate { ino, .. } => {
                self.inode(*ino).preallocated = true;
                self.set_len(
                    *ino,
                    live[*ino]
                        .content()
                        .map_or(0, |content| content.len() as u64),
                );
            }
            OpKind::Chmod { ino, .. } | OpKind::SetAttributes { ino, .. } => {
                self.push_header(*ino, live)
            }
            OpKind::Write { data, .. } if data.is_empty() => {}
            OpKind::Write { ino, offset, data } => {
                self.write(*ino, *offset, offset + data.len() as u64, live)
            }
            OpKind::Touch { ino, .. } | OpKind::Sync { ino, .. } | OpKind::SyncFailed { ino } => {
                _ = self.inode(*ino)
            }
            OpKind::SyncAll | OpKind::Mark(_) => {}
        }
    }

    fn add_times(&mut self, kind: &OpKind, live: &Image) {
        let now = self.now();
        let touched = if let OpKind::Touch { ino, .. } = kind {
            Some(*ino)
        } else {
            None
        };
        let owners = self.effects[now - 1]
            .iter()
            .map(|effect| self.cells[effect.cell].owner);
        let mut owners: Vec<Ino> = owners.chain(touched).collect();
        owners.dedup();
        for ino in owners {
            let times = &mut self.inodes.get_mut(&ino).expect("owners are known").times;
            if times
                .last()
                .is_some_and(|(_, last)| *last != live[ino].mtime)
            {
                times.push((now, live[ino].mtime));
                if live.header(ino).date.is_some() {
                    self.push_header(ino, live);
                }
            }
        }
    }

    /// Clears `side` on the names in `dir` that may lead to data, trying every path that a directory has had.
    /// Returns whether there was one.
    fn find_data_names(&mut self, dir: Ino, path: &Path, above: &mut Vec<Ino>) -> bool {
        let mut holds_data = false;
        above.push(dir);
        for cell in self.inodes[&dir].names.clone() {
            let path = path.join(&*self.cells[cell].entry().name);
            let mut dirs: Vec<Ino> = self.cells[cell]
                .versions
                .iter()
                .filter_map(Version::ino)
                .collect();
            dirs.retain(|ino| self.inodes[ino].first.kind() == Kind::Dir && !above.contains(ino));
            let mut is_data = !self.is_side(&path);
            for ino in dirs {
                is_data |= self.find_data_names(ino, &path, above);
                is_data = is_data
                    || self
                        .trace
                        .start
                        .walk_below(ino, &path)
                        .iter()
                        .any(|it| !self.is_side(&it.0));
            }
            if let Place::Name { side, .. } = &mut self.cells[cell].place {
                *side &= !is_data;
            }
            holds_data |= is_data;
        }
        above.pop();
        holds_data
    }
}
