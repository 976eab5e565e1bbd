//! What a process remembers between updates. None of it is trusted without a look at the disk.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::log::Index;

type LogId = (String, usize);

#[derive(Default)]
pub(super) struct Memory {
    /// Each with the number of the use that last touched it.
    indexes: HashMap<LogId, (u64, Index)>,
    by_last_use: BTreeMap<u64, LogId>,
    uses: u64,
    rows: usize,
    /// Works whose last update by this process succeeded: their folders are durable, and swept.
    pub tidy_works: HashSet<String>,
    /// When each work's cost report was last written.
    pub reported_ms: HashMap<String, i64>,
}

impl Memory {
    /// An index is out of the cache while in use, so an update that fails leaves none behind.
    pub(super) fn take_index(&mut self, work: &str, log: usize) -> Option<Index> {
        let (last_use, index) = self.indexes.remove(&(work.to_owned(), log))?;
        self.by_last_use.remove(&last_use);
        self.rows -= index.positions.len();
        Some(index)
    }

    /// Keeps `index`, and evicts the least recently used until at most `rows_max` positions are left.
    pub(super) fn keep_index(&mut self, work: &str, log: usize, index: Index, rows_max: usize) {
        self.take_index(work, log);
        if index.positions.len() > rows_max {
            return;
        }
        (self.uses, self.rows) = (self.uses + 1, self.rows + index.positions.len());
        self.by_last_use.insert(self.uses, (work.to_owned(), log));
        self.indexes.insert((work.to_owned(), log), (self.uses, index));
        while self.rows > rows_max
            && let Some((_, (work, log))) = self.by_last_use.pop_first()
        {
            self.take_index(&work, log);
        }
    }
}
