//! Where the last row of each key lies.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;

struct Entry {
    /// In `keys`.
    key: Range<usize>,
    row: Range<u64>,
}

#[derive(Default)]
pub(super) struct LastOfKey {
    entries: HashTable<Entry>,
    keys: Vec<u8>,
    hasher: foldhash::fast::RandomState,
}

impl LastOfKey {
    /// Notes rows in file order. Each comes with the end of its key in `keys`, where the next one's starts.
    pub(super) fn add(&mut self, keys: &[u8], rows: &[(Range<u64>, usize)], group_len: usize) {
        let mut start = 0;
        let mut hashed = Vec::with_capacity(group_len);
        for group in rows.chunks(group_len) {
            hashed.clear();
            hashed.extend(group.iter().map(|&(_, end)| {
                let key = &keys[std::mem::replace(&mut start, end)..end];
                (self.hasher.hash_one(key), key)
            }));
            // Touching the entries first, with nothing that waits for them, is a portable prefetch.
            for (hash, _) in &hashed {
                let entry = self.entries.find(*hash, |_| true);
                std::hint::black_box(
                    entry.map(|it| [it.key.start, it.key.end - 1].map(|at| self.keys[at])),
                );
            }
            for (&(hash, key), (row, _)) in hashed.iter().zip(group) {
                self.set(hash, key, row.clone());
            }
        }
    }

    fn set(&mut self, hash: u64, key: &[u8], row: Range<u64>) {
        match self
            .entries
            .find_mut(hash, |entry| self.keys[entry.key.clone()] == *key)
        {
            Some(entry) => entry.row = row,
            None => {
                let entry = Entry {
                    key: self.keys.len()..self.keys.len() + key.len(),
                    row,
                };
                self.keys.extend_from_slice(key);
                self.entries.insert_unique(hash, entry, |entry| {
                    self.hasher.hash_one(&self.keys[entry.key.clone()])
                });
            }
        }
    }

    pub(super) fn into_ranges(self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.entries.into_iter().map(|entry| entry.row)
    }
}
