//! Which changes of names a power cut keeps.

use itertools::Itertools;

use super::history::{Entry, Event, History, Inode, Names, PAGE};
use super::model::Model;
use crate::files::Item;

/// The time up to which syncs have committed the journal, in a model that has one.
pub fn committed(history: &History, model: Model, point: usize) -> usize {
    let committed_by = |sync: usize| match history.events[sync] {
        Event::SyncedAll => Some(sync),
        Event::Synced { inode, data_only } => (1..sync).rfind(|time| {
            changes_data(history, model, inode, *time)
                || !data_only && history.changes_names_of(inode, *time)
        }),
        _ => None,
    };
    (1..=point).filter_map(committed_by).max().unwrap_or(0)
}

/// Whether even an `fdatasync` of `inode` has to commit the step at `time`.
fn changes_data(history: &History, model: Model, inode: Inode, time: usize) -> bool {
    let file = history.file(inode);
    let exists = |time: usize| inode < history.snapshots[time].items.len();
    let creates = exists(time) && !exists(time - 1);
    let entries = history.changed_entries(time);
    let changes_entries = entries.iter().any(|(dir, _)| *dir == inode);
    // Only `data=journal` puts a plain overwrite in the journal.
    let is_journaled = |page| match model {
        Model::Ext4Journal => file.writes(page, time),
        _ => file.allocated(page, time) == Some(time),
    };
    let mut pages = 0..file.len(time).div_ceil(PAGE);
    creates || changes_entries || file.resizes(time) || pages.any(is_journaled)
}

/// Every set of names under `posix`: each entry is as it was at some time since its directory's
/// last sync, and renames are atomic.
pub fn unordered(history: &History, point: usize) -> Vec<Names> {
    let ever_named = history.snapshots[..=point]
        .iter()
        .flat_map(|snapshot| snapshot.names.keys());
    let entries: Vec<&Entry> = ever_named.sorted().dedup().collect();
    let times_of = |entry: &&Entry| {
        let synced = history.last_sync(entry.0, point);
        let later = (synced + 1..=point).filter(|at| history.changed_entries(*at).contains(entry));
        later.chain([synced]).collect_vec()
    };

    let mut found = Vec::new();
    for times in entries.iter().map(times_of).multi_cartesian_product() {
        let time_of = |entry: &Entry| times[entries.binary_search(&entry).unwrap()];
        if (1..=point).all(|time| allows_rename(history, time, point, time_of)) {
            let named = entries.iter().filter_map(|&entry| {
                let inode = history.snapshots[time_of(entry)].names.get(entry)?;
                Some((entry.clone(), *inode))
            });
            found.push(named.collect());
        }
    }
    found
}

/// Whether the entries, each as of `time_of`, leave the step at `time` in a state that is allowed.
fn allows_rename(
    history: &History,
    time: usize,
    point: usize,
    time_of: impl Fn(&Entry) -> usize,
) -> bool {
    let Event::Renamed { from, to } = &history.events[time] else {
        return true;
    };
    let left_source = time_of(from) >= time;
    let reached_target = time_of(to) >= time;
    if left_source == reached_target {
        return true;
    }
    let after = &history.snapshots[time];
    if from.0 == to.0 || after.items[after.names[to]] == Item::Dir {
        return false;
    }
    // A file that moves between directories may keep both names. It loses both only if it was then
    // removed or replaced, before a sync of the old directory had made the move durable.
    let next_change = (time + 1..=point).find(|at| history.changed_entries(*at).contains(to));
    let is_removal = |at: usize| {
        let moves_on = matches!(&history.events[at], Event::Renamed { from, .. } if from == to);
        !moves_on && history.last_sync(from.0, at) < time
    };
    reached_target || next_change.is_some_and(is_removal)
}
