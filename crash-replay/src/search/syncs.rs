//! What each sync promises, stamped on the versions that it covers.
//!
//! Every model keeps what POSIX promises. A journal keeps more, since it must commit all that came before what
//! the sync covers. The log of btrfs keeps some things for certain, and others perhaps.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::history::{CellId, Committed, Effect, History, Inode, NEVER, Place, Stamp, Version};
use crate::{Image, Ino, OpKind, PAGE_BYTES};

#[derive(Default)]
pub(super) struct Syncs {
    committed: Committed,
    /// The inodes that btrfs may have in its log.
    logged: HashSet<Ino>,
    /// The pages of each file that no sync has covered. A sync thus costs what it writes, as a real one does.
    dirty: HashMap<Ino, BTreeSet<u64>>,
}

impl Syncs {
    /// Accounts for the operation that was just added to `history`.
    pub fn apply(&mut self, history: &mut History, kind: &OpKind, live: &Image) {
        match kind {
            OpKind::Sync {
                ino,
                data_only,
                range,
            } => {
                self.sync_contents(
                    history,
                    *ino,
                    range.clone().unwrap_or(0..u64::MAX),
                    *data_only,
                );
                self.sync_own_names(history, *ino, *data_only, !live[*ino].names().is_empty());
                self.log_bystanders(history, *ino);
            }
            OpKind::SyncAll => {
                for ino in history.inodes.keys().copied().collect::<Vec<_>>() {
                    self.sync_contents(history, ino, 0..u64::MAX, false);
                }
                let Committed {
                    with_data,
                    metadata,
                    by_sync_all,
                } = &mut self.committed;
                for prefix in [with_data, metadata, by_sync_all] {
                    *prefix = history.start_of_sync().max(*prefix);
                }
            }
            OpKind::SyncFailed { ino } => {
                let now = history.now();
                for cell in history.inodes[ino].pages.values() {
                    let cell = &mut history.cells[*cell];
                    let dirty = cell.floor(Stamp::Synced, now) + 1;
                    for version in &mut cell.versions[dirty..] {
                        version.failed_at = version.failed_at.min(now);
                    }
                }
            }
            _ => {
                self.note_dirty_pages(history);
                self.log_name_changes(history);
            }
        }
        history.committed.push(self.committed);
    }

    fn note_dirty_pages(&mut self, history: &History) {
        for effect in &history.effects[history.now() - 1] {
            let cell = &history.cells[effect.cell];
            if let Place::Page(index) = cell.place {
                self.dirty.entry(cell.owner).or_default().insert(index);
            }
        }
    }

    /// The part that POSIX promises: a file's bytes and size, or a directory's entries.
    fn sync_contents(
        &mut self,
        history: &mut History,
        ino: Ino,
        bytes: Range<u64>,
        data_only: bool,
    ) {
        let inode = &history.inodes[&ino];
        let start = history.start_of_sync();
        let newest = |cell: &CellId| Effect {
            cell: *cell,
            version: history.cells[*cell].at(start),
        };
        let pages = bytes.start / PAGE_BYTES..bytes.end.max(bytes.start).div_ceil(PAGE_BYTES);
        let dirty = self.dirty.entry(ino).or_default();
        let in_range = dirty.range(pages).map(|index| newest(&inode.pages[index]));
        // Linux has marked a page clean whose sync failed, so this one passes it by.
        let (failed, mut covered): (Vec<_>, Vec<_>) =
            in_range.partition(|page| history.version(*page).failed_at != NEVER);
        // A page that was written again while the sync ran stays dirty.
        let is_clean = |page: &&Effect| **page == history.newest(page.cell);
        for page in covered.iter().filter(is_clean) {
            dirty.remove(&history.cells[page.cell].page_index());
        }
        covered.extend(inode.names.iter().map(newest));
        covered.extend((!data_only).then(|| newest(&inode.header)));

        // The size need only reach the end of what was written out, but never predates a truncate.
        let mut size = newest(&inode.size);
        let sizes = &history.cells[size.cell].versions;
        let ends_unwritten = |len: u64| {
            let last_page = inode.pages.get(&((len - 1) / PAGE_BYTES));
            len <= bytes.start
                || last_page.is_some_and(|cell| failed.iter().any(|it| it.cell == *cell))
        };
        while !sizes[size.version].is_metadata()
            && (sizes[size.version - 1].size() >= bytes.end
                || ends_unwritten(sizes[size.version].size()))
        {
            size.version -= 1;
        }
        covered.push(size);

        for effect in covered {
            self.commit(history, effect);
            for stamp in [Stamp::Synced, Stamp::Logged, Stamp::Loggable] {
                history.stamp(effect, stamp);
            }
        }
    }

    /// Real file systems also persist the way to an inode. `fdatasync` stops at its creation.
    fn sync_own_names(&mut self, history: &mut History, ino: Ino, data_only: bool, named: bool) {
        let inode = &history.inodes[&ino];
        let mut effects = if data_only {
            Vec::from_iter(inode.created)
        } else {
            inode.naming.clone()
        };
        let start = history.start_of_sync();
        effects.retain(|effect| history.version(*effect).since <= start);
        for effect in effects {
            self.commit(history, effect);
            if named {
                history.log_with_new_parents(effect);
            }
        }
    }

    /// What else a sync may put in the btrfs log: all of the inode, and if it was linked, renamed or unlinked,
    /// every entry of the directories where that happened, with the attributes of what they name.
    fn log_bystanders(&mut self, history: &mut History, ino: Ino) {
        let inode = &history.inodes[&ino];
        let mut whole = vec![ino];
        if inode
            .naming
            .iter()
            .any(|effect| Some(*effect) != inode.created)
        {
            whole.extend(
                inode
                    .naming
                    .iter()
                    .map(|effect| history.cells[effect.cell].owner),
            );
        }
        let newest = |cell: &CellId| history.newest(*cell);
        let mut effects: Vec<Effect> = whole
            .iter()
            .flat_map(|dir| &history.inodes[dir].names)
            .map(newest)
            .collect();
        whole.extend(
            effects
                .iter()
                .filter_map(|effect| history.version(*effect).ino()),
        );
        effects.extend(&inode.naming);
        for logged in whole {
            let Inode { header, size, .. } = &history.inodes[&logged];
            let set = history.cells[*size]
                .versions
                .iter()
                .rposition(Version::is_metadata)
                .unwrap_or(0);
            effects.extend([
                newest(header),
                Effect {
                    cell: *size,
                    version: set,
                },
            ]);
            self.logged.insert(logged);
        }
        for effect in effects {
            history.stamp(effect, Stamp::Loggable);
        }
    }

    /// btrfs keeps its log up to date when a logged inode gains or loses a name, or a logged directory loses an
    /// entry. All inodes share the log, so the next sync by any program makes that durable.
    fn log_name_changes(&mut self, history: &mut History) {
        let mut involved = Vec::new();
        for effect in &history.effects[history.now() - 1] {
            let cell = &history.cells[effect.cell];
            let [before, after] =
                [effect.version - 1, effect.version].map(|at| cell.versions[at].ino());
            involved.extend(
                [before, after, before.map(|_| cell.owner)]
                    .into_iter()
                    .flatten(),
            );
        }
        involved.retain(|ino| self.logged.contains(ino));
        for ino in involved {
            self.log_bystanders(history, ino);
        }
    }

    /// Moves the journals up to what `effect` needs.
    fn commit(&mut self, history: &History, effect: Effect) {
        let version = history.version(effect);
        self.committed.with_data = self.committed.with_data.max(version.since);
        self.committed.metadata = self.committed.metadata.max(version.needs);
    }
}

impl History {
    /// The crash point at which the sync began that is being added.
    fn start_of_sync(&self) -> usize {
        self.trace.start_of_sync(self.now() - 1)
    }

    fn newest(&self, cell: CellId) -> Effect {
        Effect {
            cell,
            version: self.cells[cell].versions.len() - 1,
        }
    }

    /// Logs a change of name and, while it still stands, the creation of the directories that it lies in.
    fn log_with_new_parents(&mut self, effect: Effect) {
        let stands = |history: &Self, effect: Effect| {
            history.version(effect).ino().is_some()
                && effect.version + 1 == history.cells[effect.cell].versions.len()
        };
        let mut next = Some(effect);
        while let Some(effect) = next {
            self.stamp(effect, Stamp::Logged);
            self.stamp(effect, Stamp::Loggable);
            let parent = self.inodes[&self.cells[effect.cell].owner].created;
            next = parent.filter(|parent| stands(self, effect) && stands(self, *parent));
        }
    }

    /// Stamps an effect, and all that it cannot persist without.
    fn stamp(&mut self, effect: Effect, stamp: Stamp) {
        let now = self.now();
        let mut pending = vec![effect];
        while let Some(Effect { cell, version }) = pending.pop() {
            let cell = &mut self.cells[cell];
            let newest_first = cell.versions[..=version].iter_mut().rev();
            for version in
                newest_first.take_while(|version| version.stamped_at[stamp as usize] == NEVER)
            {
                version.stamped_at[stamp as usize] = now;
                pending.extend(version.implies.filter(|_| now < version.implies_until));
                if version.ino().is_some() && matches!(stamp, Stamp::Loggable) {
                    pending.extend(self.inodes[&cell.owner].created);
                }
            }
        }
    }
}
