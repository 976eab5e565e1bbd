//! `.recovered.json`: what the last recovery saw, so that the next can skip what has not changed.
//!
//! The original goes by modification time alone, and so misses a file that was restored with an old
//! one. We also note each journal's size and inode, in a member that the original passes over.

use std::collections::BTreeMap;

use super::Store;
use crate::Result;
use crate::store::disk::{Sharing, Stat};
use crate::store::json::{Json, Object, Text};

const STAMP: &str = ".recovered.json";
const VERSION: i64 = 5;
/// Some file systems round modification times down by this much.
const CLOCK_SLACK_MS: i64 = 2000;

/// Files as they were at one moment: manifests by work id, or journals by their path in their folder.
pub(super) type Stats = BTreeMap<String, Stat>;

pub(super) struct Stamp {
    /// A file modified since then may have changed after the last recovery had read it.
    since_ms: i64,
    manifests: Object,
    journals: Object,
}

fn manifest_fingerprint(stat: &Stat) -> String {
    format!("{}:{}", stat.len, stat.modified_ms())
}

fn journal_fingerprint(stat: &Stat) -> String {
    format!("{}:{}:{}", stat.len, stat.modified_ns, stat.inode)
}

impl Stamp {
    /// Whether a file was last modified well before the last recovery.
    pub(super) fn is_older(&self, stat: &Stat) -> bool {
        stat.modified_ms() < self.since_ms
    }

    /// Whether the last recovery read this journal just as it is now.
    pub(super) fn covers_journal(&self, name: &str, stat: &Stat) -> bool {
        let noted = self.journals.string(Text::new(name).spelling());
        self.is_older(stat) && noted == Some(&journal_fingerprint(stat))
    }

    /// Whether this is the manifest that the last recovery left.
    pub(super) fn covers_manifest(&self, work: &str, stat: &Stat) -> bool {
        self.manifests.string(work) == Some(&manifest_fingerprint(stat))
    }
}

impl Store {
    /// `None` unless there is a stamp that can be trusted.
    pub(super) fn read_stamp(&self, now_ms: i64, manifests: &Stats) -> Result<Option<Stamp>> {
        let stamp = self
            .read_valid_document(&self.journals().join(STAMP))?
            .unwrap_or_default();
        let integer = |name| stamp.get(name).and_then(Json::as_integer);
        let object = |name| stamp.get(name).and_then(Json::as_object).cloned();
        let (Some(started_ms), Some(listed)) = (integer("startedAt"), object("summaries")) else {
            return Ok(None);
        };
        let has_lost_a_work = listed
            .iter()
            .any(|(id, _)| !manifests.contains_key(id.spelling()));
        if integer("version") != Some(VERSION) || started_ms > now_ms || has_lost_a_work {
            return Ok(None);
        }
        Ok(Some(Stamp {
            since_ms: started_ms - CLOCK_SLACK_MS,
            manifests: listed,
            journals: object("journals").unwrap_or_default(),
        }))
    }

    /// Losing the stamp only makes the next recovery longer, so its folder is not synced.
    pub(super) fn write_stamp(
        &self,
        started_ms: i64,
        manifests: &Stats,
        journals: &Stats,
    ) -> Result<()> {
        let fingerprints = |stats: &Stats, fingerprint: fn(&Stat) -> String| {
            let mut object = Object::default();
            for (name, stat) in stats {
                object.insert(Text::new(name), Json::String(Text::new(&fingerprint(stat))));
            }
            object
        };
        let manifests = fingerprints(manifests, manifest_fingerprint);
        let journals = fingerprints(journals, journal_fingerprint);
        let stamp = format!(
            r#"{{"version":{VERSION},"startedAt":{started_ms},"summaries":{manifests},"journals":{journals}}}"#
        );
        let _journals = self.disk.lock_dir(&self.journals(), Sharing::Exclusive)?;
        self.replace_document(&self.journals().join(STAMP), &stamp, "rows.stamp")
    }
}
