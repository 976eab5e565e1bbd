//! Where a write is cut. Every byte would be another node, so one tear stands for each class.

use std::ops::Range;

use crate::{Content, Model, ModelSet, PAGE_BYTES};

/// Changed bytes with so many unchanged ones between them are taken to lie in different fields.
const FIELD_GAP_BYTES: usize = 4;
/// A write with more fields than this is no header, and only its first ones are told apart.
const FIELDS_MAX: usize = 8;

/// A kind of write that stops part of the way.
#[derive(Clone, Copy)]
pub(super) enum Tear {
    /// A record is cut in two, or lacks only its last byte.
    Append,
    /// Of the bytes that an overwrite changes, only the first ones or only the last ones are new.
    Sector,
}

impl Tear {
    /// The parts of `data` that may be left, when it is written at `offset` into a file that holds `old`.
    pub(super) fn parts(
        self,
        old: &Content,
        offset: u64,
        data: &Content,
        models: ModelSet,
    ) -> Vec<Range<usize>> {
        let old_len = old.len() as u64;
        let tears_appends = |model: Model| model.rules().tears_appends;
        let mut parts = match self {
            Tear::Append if offset == old_len && models.iter().any(tears_appends) => {
                vec![0..data.len() / 2, 0..data.len().saturating_sub(1)]
            }
            Tear::Sector if offset < old_len => {
                let end = old_len.min(offset + PAGE_BYTES.min(data.len() as u64));
                let (replaced, new) = (old.bytes(offset..end), data.bytes(0..end - offset));
                let changed = (0..new.len()).filter(|&at| new[at] != replaced[at]);
                of_overwrite(&Vec::from_iter(changed), data.len())
            }
            _ => Vec::new(),
        };
        parts.dedup();
        parts.retain(|part| !part.is_empty());
        parts
    }
}

/// `changed` holds the positions at which a write of `len` bytes differs from what it replaces.
fn of_overwrite(changed: &[usize], len: usize) -> Vec<Range<usize>> {
    let middle = changed.get(changed.len().div_ceil(2)).map(|&at| 0..at);
    // Whole pages mostly go where nothing points yet. A small write is a header, which is read first.
    if len as u64 >= PAGE_BYTES {
        return Vec::from_iter(middle);
    }
    // A cut between two fields leaves each of them valid, so only a checksum of the whole can tell.
    let gaps = changed
        .windows(2)
        .filter(|it| it[1] - it[0] > FIELD_GAP_BYTES);
    let field_starts = gaps.map(|it| it[1]).take(FIELDS_MAX);
    let either_side = field_starts.flat_map(|at| [0..at, at..len]);
    let all_but_the_last = changed.get(1..).and_then(<[_]>::last).map(|&at| 0..at);
    either_side.chain(middle).chain(all_but_the_last).collect()
}

#[cfg(test)]
mod tests {
    use super::of_overwrite;

    /// redb 4.1.0 lost a commit when a slot kept its old roots and got its new number.
    #[test]
    fn a_header_is_left_with_the_fields_on_either_side_of_each_gap() {
        let parts = of_overwrite(&[0, 1, 16, 17, 40], 64);
        for expected in [0..16, 16..64, 0..40, 40..64, 0..17] {
            assert!(parts.contains(&expected), "{parts:?} lacks {expected:?}");
        }
        assert!(of_overwrite(&[9], 64).is_empty(), "one byte is whole");
    }
}
