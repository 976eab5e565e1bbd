//! Journals, and the row logs and manifests that derive from them. Paths are relative to the store's root.
//!
//! Where the format leaves room, this model reads it so:
//! - A `checkedAt` parses in any spelling of ISO 8601, with UTC for a missing zone.
//! - When neither side has a usable `billingLookup` or `prLookup`, the row is left without that member.
//! - Billing entries are united only if both sides hold an array. "Neither side has a lookup" means that the
//!   row's is not an object and the item has no such member. An `id` never equals an entry's serialised value.
//! - A `fileMatches` or `pullRequests` that is present but not an array counts as empty. A file match always
//!   has `transitionIds`: its distinct strings, perhaps none.
//! - Only a missing or `null` provider is `github`. Each link associates its own url, and the one that its entry
//!   had, with that entry. Associations follow an entry that moves.
//! - For `latest`, a row has a field when it is a string, any request can be the newest, and logs are visited in
//!   the order of [`Log::ALL`].

mod catch_up;
mod journal;
mod latest;
mod links;
mod log;
mod merge;
mod ordered;
mod reader;
mod store;
mod stored;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

pub use journal::{Journal, Record, journal_path, journals};
pub use log::Log;
pub use reader::{is_of_a_later_version, read_derived, read_summary, respelled};
pub use store::{Operation, Store, is_data_file};
pub use summary::{Derived, LogFile, Row, Summary};

use crate::Files;

/// Every work, as the fold of the records applied so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Works {
    by_id: BTreeMap<String, Work>,
}

impl Works {
    /// The fold of all journals among `files`, in replay order.
    pub fn replay(files: &Files) -> Self {
        let mut works = Self::default();
        for (path, journal) in journals(files) {
            for record in journal.records() {
                works.apply(path, &record);
            }
        }
        works
    }

    /// Folds one record, which was written to the journal at `journal_path`, into its work.
    pub fn apply(&mut self, journal_path: &str, record: &Record) {
        let new_work = || Work {
            summary: Summary::new(record.work_id()),
            writers: BTreeMap::new(),
        };
        self.by_id
            .entry(record.work_id().to_owned())
            .or_insert_with(new_work)
            .apply(journal_path, record);
    }

    /// The works that have a record, by id.
    pub fn by_id(&self) -> &BTreeMap<String, Work> {
        &self.by_id
    }
}

/// One work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    summary: Summary,
    writers: BTreeMap<(Log, String), BTreeSet<String>>,
}

impl Work {
    /// Its live rows.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The keys ([`Row::key`]) that more than one journal wrote, whose live and replayed rows may differ.
    ///
    /// A record counts even if it changed nothing, so a session with records in two journals is listed.
    pub fn contested_keys(&self) -> BTreeSet<(Log, String)> {
        self.writers
            .iter()
            .filter(|(_, journals)| journals.len() > 1)
            .map(|(key, _)| key.clone())
            .collect()
    }

    fn apply(&mut self, journal_path: &str, record: &Record) {
        for key in self.summary.merge(record) {
            self.writers
                .entry(key)
                .or_default()
                .insert(journal_path.to_owned());
        }
    }
}
