//! When two states of a store's files count as the same.

use std::hash::Hash;
use std::path::Path;

use crash_replay::explore::{Key, Role, Version};
use crash_replay::{Digest, Image};
use xxhash_rust::xxh3::Xxh3Default;

use crate::case::Case;
use crate::layout::{Layout, is_side_path, names_a_lease};

/// Judging a state of a store this large takes seconds, so states that differ only in leases and
/// temporary files are judged as one.
const LARGE_BYTES: usize = 1 << 20;

/// The keys of one state.
#[derive(Clone, Copy)]
pub(crate) struct FileKeys {
    /// Of its data files, which are all that a model reads.
    pub data: Key,
    /// Of all that a process may act on.
    pub all: Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sameness {
    /// Every byte of every file counts.
    Bytes,
    /// Every byte of the data files counts, and nothing else.
    DataBytes,
    /// Counters and times are [renamed](Layout::rename), and any other file is absent, empty or filled.
    Renamed { sees_leases: bool },
}

impl Sameness {
    pub(crate) fn for_case<L: Layout>(case: &Case<L>) -> Sameness {
        if case.bytes() > LARGE_BYTES {
            Sameness::DataBytes
        } else {
            Sameness::Bytes
        }
    }

    pub(crate) fn keys<L: Layout>(self, image: &Image) -> FileKeys {
        if let Sameness::Renamed { sees_leases } = self {
            let mut versions = Version::list(image, role::<L>);
            L::rename(&mut versions);
            return keys_of_renamed(&versions, sees_leases);
        }
        let data = data_digest::<L>(image).0;
        let all = match self {
            Sameness::Bytes => image.digest().0,
            _ => data,
        };
        FileKeys { data, all }
    }
}

/// The keys of [`Sameness::Renamed`], from the versions that a process sees.
pub(crate) fn keys_of_renamed(versions: &[Version], sees_leases: bool) -> FileKeys {
    let data = sum(versions, |version| {
        (version.role == Role::Data).then(|| version.key())
    });
    let others = sum(versions, |version| {
        let is_seen = version.role == Role::Side || (version.role == Role::Lease && sees_leases);
        let is_filled = !version.bytes.is_empty();
        is_seen.then(|| version.key_of_name().rotate_left(is_filled.into()))
    });
    FileKeys {
        data,
        all: data.wrapping_add(others),
    }
}

/// The key of a disk in a closure: its data, and which temporary files and folders there are. A lease makes
/// no new state.
pub(crate) fn key_of_disk(versions: &[Version]) -> Key {
    sum(versions, |version| match version.role {
        Role::Data => Some(version.key()),
        Role::Side => Some(version.key_of_name()),
        Role::Lease => None,
    })
}

pub(crate) fn sum(versions: &[Version], key: impl Fn(&Version) -> Option<Key>) -> Key {
    versions.iter().filter_map(key).fold(0, Key::wrapping_add)
}

pub(crate) fn role<L: Layout>(path: &Path) -> Role {
    if !is_side_path::<L>(path) {
        Role::Data
    } else if path.to_str().is_some_and(names_a_lease::<L>) {
        Role::Lease
    } else {
        Role::Side
    }
}

/// States are counted by this, so that leases and temporary files cannot pad a total.
pub(crate) fn data_digest<L: Layout>(image: &Image) -> Digest {
    image.digest_without(is_side_path::<L>)
}

pub(crate) fn key_of(value: impl Hash) -> Key {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}
