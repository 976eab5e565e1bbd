//! Where a write is cut. Every byte would be another node, so one tear stands for each class.

use crate::{Content, Model, ModelSet, PAGE_BYTES};

/// A kind of write that stops part of the way.
#[derive(Clone, Copy)]
pub(super) enum Tear {
    /// A record is cut in two, or lacks only its last byte.
    Append,
    /// Of the bytes that an overwrite changes, only the first ones are new.
    Sector,
}

impl Tear {
    /// How many bytes may be left of `data`, which is written at `offset` into a file that holds `old`.
    pub(super) fn lengths(
        self,
        old: &Content,
        offset: u64,
        data: &Content,
        models: ModelSet,
    ) -> Vec<usize> {
        let old_len = old.len() as u64;
        let tears_appends = |model: Model| model.rules().tears_appends;
        let mut lengths = match self {
            Tear::Append if offset == old_len && models.iter().any(tears_appends) => {
                vec![data.len() / 2, data.len().saturating_sub(1)]
            }
            Tear::Sector if offset < old_len => {
                let end = old_len.min(offset + PAGE_BYTES.min(data.len() as u64));
                let (replaced, new) = (old.bytes(offset..end), data.bytes(0..end - offset));
                let changed: Vec<_> = (0..new.len())
                    .filter(|&at| new[at] != replaced[at])
                    .collect();
                // Whole pages mostly go where nothing points yet. A small write is a header, which is read first.
                let quarters = match data.len() as u64 {
                    ..PAGE_BYTES => 0..=4,
                    _ => 2..=2,
                };
                let last = changed.len().saturating_sub(1);
                let first_stale = quarters.map(|quarter| (last * quarter / 4).max(1));
                first_stale
                    .filter_map(|at| changed.get(at).copied())
                    .collect()
            }
            _ => Vec::new(),
        };
        lengths.dedup();
        lengths.retain(|&bytes| bytes > 0);
        lengths
    }
}
