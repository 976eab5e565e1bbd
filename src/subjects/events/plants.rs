//! Planted bugs, each a set of rules with one of them wrong.

use std::sync::Arc;

use crashgate_gate::report::Property;
use crashgate_gate::{PlantedBug, Suite};
use rusqlite::Connection;

use crate::events::{Fold, Original, Rules, StoredEvent};

type Bug = (&'static str, Suite, &'static str, fn() -> Arc<dyn Rules>);

const BUGS: [Bug; 4] = [
    (
        "split-commit",
        Suite::Crash,
        "A fold's deletes commit before its move.",
        || Arc::new(SplitCommit),
    ),
    (
        "ignore-boundary",
        Suite::Model,
        "A lifecycle folds across a user's request.",
        || Arc::new(NoBoundary),
    ),
    (
        "stale-cache",
        Suite::Model,
        "A cached history is used after its row changed.",
        || Arc::new(StaleCache),
    ),
    (
        "synchronous-off",
        Suite::Crash,
        "SQLite runs with synchronous=OFF.",
        || Arc::new(SynchronousOff),
    ),
];

pub(super) fn all() -> Vec<PlantedBug> {
    let in_rules = BUGS.map(|(name, suite, about, _)| {
        // A stale cache misleads a reader, and changes no row.
        let breaks: &[_] = match name {
            "stale-cache" => &[Property::Readable],
            _ => &[Property::Kept],
        };
        PlantedBug::in_layout(name, suite, about).breaking(breaks)
    });
    let about = "A repeated command that changes nothing syncs nothing.";
    in_rules
        .into_iter()
        .chain([PlantedBug::dropping_syncs(
            "unsynced-retry",
            about,
            |step| step.site == "events.unchanged",
        )])
        .collect()
}

pub(super) fn rules(plant: Option<&str>) -> Arc<dyn Rules> {
    BUGS.iter()
        .find(|(name, ..)| Some(*name) == plant)
        .map_or(Arc::new(Original), |(.., rules)| rules())
}

struct SplitCommit;

impl Rules for SplitCommit {
    fn move_owner(&self, sql: &Connection, fold: &Fold) -> rusqlite::Result<()> {
        sql.execute_batch("COMMIT; BEGIN IMMEDIATE")?;
        Original.move_owner(sql, fold)
    }
}

struct NoBoundary;

impl Rules for NoBoundary {
    fn is_edit_boundary(&self, _: &str) -> bool {
        false
    }
}

struct StaleCache;

impl Rules for StaleCache {
    fn is_cache_hit(&self, metadata: &str, _: &str, owner: &StoredEvent) -> bool {
        owner.completed_item_history.as_deref() == Some(metadata)
    }
}

struct SynchronousOff;

impl Rules for SynchronousOff {
    fn configure(&self, sql: &Connection) -> rusqlite::Result<()> {
        sql.execute_batch("PRAGMA synchronous = OFF")
    }
}
