//! What a process remembers between updates. None of it is trusted without a look at the disk.

use std::collections::{BTreeMap, HashMap};

use super::log::Index;
use super::manifest::Entry;

type LogId = (String, usize);

#[derive(Default)]
pub(super) struct Memory {
    /// Each with the number of the use that last touched it.
    indexes: HashMap<LogId, (u64, Index)>,
    by_last_use: BTreeMap<u64, LogId>,
    uses: u64,
    rows: usize,
    /// Works whose last update by this process succeeded, each with the logs that it left. Their folders are
    /// durable and swept, and so are those logs.
    pub tidy_works: HashMap<String, Vec<Option<Entry>>>,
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
        self.uses += 1;
        self.rows += index.positions.len();
        self.by_last_use.insert(self.uses, (work.to_owned(), log));
        self.indexes
            .insert((work.to_owned(), log), (self.uses, index));
        while self.rows > rows_max
            && let Some((_, (work, log))) = self.by_last_use.pop_first()
        {
            self.take_index(&work, log);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Batch;
    use crate::rows::Store;

    #[test]
    fn the_least_recently_used_indexes_are_evicted_to_fit_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path()).caching(4);
        // Each of these works has one row, in its sessions log, for each session.
        for (work, sessions, expected) in [
            (1, 2, "1"),
            (2, 2, "12"),
            (1, 2, "12"),
            (3, 1, "13"),
            (4, 1, "134"),
            (5, 5, "134"),
            (6, 4, "6"),
        ] {
            let id = format!("{work}1111111-2222-4333-8444-555555555555");
            let record =
                |n| format!(r#"{{"version":1,"type":"work","workId":"{id}","sessionId":"{n}"}}"#);
            store
                .clone()
                .committing_every(9)
                .apply(&Batch::from_lines((0..sessions).map(record)))
                .unwrap();
            let mut cached: Vec<_> = store
                .memory()
                .indexes
                .keys()
                .map(|(id, _)| id[..1].to_owned())
                .collect();
            cached.sort();
            assert_eq!(cached.concat(), expected);
        }
    }
}
