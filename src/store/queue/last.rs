//! Where the last row of each key lies.

use std::ops::Range;

use hashbrown::HashTable;

/// A row that has a key.
pub(super) struct KeyedRow {
    /// In the file.
    pub range: Range<u64>,
    /// Where its key ends among those of its part, and the next row's starts.
    pub key_end: usize,
    /// Of its key. Whoever reads the row works it out, while the key is in that core's cache.
    pub hash: u64,
}

struct Entry {
    key: Box<[u8]>,
    row: Range<u64>,
}

#[derive(Default)]
pub(super) struct LastOfKey {
    entries: HashTable<Entry>,
}

impl LastOfKey {
    /// Notes rows in file order. `hash` is what made their hashes.
    pub(super) fn add(
        &mut self,
        keys: &[u8],
        rows: &[KeyedRow],
        hash: impl Fn(&[u8]) -> u64,
        group_len: usize,
    ) {
        let mut key_start = 0;
        for group in rows.chunks(group_len) {
            // Touching the entries first, with nothing that waits for them, is a portable prefetch.
            for row in group {
                let entry = self.entries.find(row.hash, |_| true);
                std::hint::black_box(entry.map(|it| [it.key[0], it.key[it.key.len() - 1]]));
            }
            for row in group {
                let key = &keys[key_start..row.key_end];
                key_start = row.key_end;
                match self.entries.find_mut(row.hash, |entry| *entry.key == *key) {
                    Some(entry) => entry.row = row.range.clone(),
                    None => {
                        let entry = Entry {
                            key: key.into(),
                            row: row.range.clone(),
                        };
                        self.entries
                            .insert_unique(row.hash, entry, |entry| hash(&entry.key));
                    }
                }
            }
        }
    }

    pub(super) fn into_ranges(self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.entries.into_iter().map(|entry| entry.row)
    }
}
