//! Every state that a crash may leave under a model.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::contents::{Content, Crash, contents};
use super::history::{Event, History, Inode, Names, PAGE, paths};
use super::model::Model;
use super::names;
use crate::files::{Files, Item};

/// All that an oracle can know of a crash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CrashState {
    pub printed: String,
    pub exited: bool,
    pub files: Files,
}

/// The states of a model. The two sets differ only where the manual leaves a choice:
///
/// - For btrfs after an `fsync` or `fdatasync`, it promises only the inclusions.
/// - Lines printed with no other step between them may be recorded as one piece of output.
#[derive(Default)]
pub struct Bounds {
    pub at_least: BTreeSet<CrashState>,
    pub at_most: BTreeSet<CrashState>,
}

impl Bounds {
    pub fn union(moments: &[Bounds]) -> Self {
        Self {
            at_least: moments.iter().flat_map(|it| it.at_least.clone()).collect(),
            at_most: moments.iter().flat_map(|it| it.at_most.clone()).collect(),
        }
    }
}

pub fn crash_states(history: &History, model: Model) -> Bounds {
    Bounds::union(&moments(history, model))
}

/// The states of each crash point, by its time.
pub fn moments(history: &History, model: Model) -> Vec<Bounds> {
    let mut moments = Vec::new();
    for point in 0..=history.end() {
        let mut bounds = Bounds::default();
        let is_sync = |event: &Event| matches!(event, Event::Synced { .. });
        let is_inexact = model == Model::Btrfs && history.events[..=point].iter().any(is_sync);
        let widest = if is_inexact { Model::Posix } else { model };
        if history.prints(point) && history.prints(point + 1) {
            let at_most = states_at(history, widest, point);
            bounds.at_most.extend(at_most);
        } else if is_inexact {
            let at_least = states_at(history, Model::Ext4Journal, point);
            let at_most = states_at(history, widest, point);
            bounds.at_least.extend(at_least);
            bounds.at_most.extend(at_most);
        } else {
            let exact = states_at(history, model, point);
            bounds.at_least.extend(exact.clone());
            bounds.at_most.extend(exact);
        }
        moments.push(bounds);
    }
    moments
}

/// The states of a crash during the step at `point`, or after it.
fn states_at(history: &History, model: Model, point: usize) -> Vec<CrashState> {
    let state = |files, exited| CrashState {
        printed: history.snapshots[point].printed.clone(),
        exited,
        files,
    };
    let mut states = Vec::new();
    for files in files_after(history, model, point) {
        if point == history.end() {
            states.push(state(files.clone(), true));
        }
        states.push(state(files, false));
    }
    let during = stopped_at_page_edges(history, point);
    states.extend(during.into_iter().map(|files| state(files, false)));
    states
}

fn files_after(history: &History, model: Model, point: usize) -> BTreeSet<Files> {
    let committed = names::committed(history, model, point);
    let crash = |journal| Crash {
        model,
        point,
        journal,
    };
    match model {
        Model::Kill => BTreeSet::from([history.snapshots[point].files()]),
        Model::Ext4Journal => {
            let whole = (committed..=point).map(|time| history.snapshots[time].files());
            let partial = (committed + 1..=point).flat_map(|at| stopped_at_page_edges(history, at));
            whole.chain(partial).collect()
        }
        Model::Ext4 | Model::Xfs | Model::Btrfs => (committed..=point)
            .flat_map(|time| with_contents(history, &history.snapshots[time].names, crash(time)))
            .collect(),
        Model::Posix => names::unordered(history, point)
            .iter()
            .flat_map(|names| with_contents(history, names, crash(point)))
            .collect(),
    }
}

/// The files part of the way through the step at `time`, if that is a write over several pages.
fn stopped_at_page_edges(history: &History, time: usize) -> Vec<Files> {
    let Event::Wrote(inode, written) = &history.events[time] else {
        return Vec::new();
    };
    let file = history.file(*inode);
    let stopped_at = |edge: usize| {
        let done = &file.bytes(time)[..edge];
        let rest = file.bytes(time - 1).get(edge..).unwrap_or_default();
        let mut snapshot = history.snapshots[time].clone();
        snapshot.items[*inode] = Item::File([done, rest].concat().into());
        snapshot.files()
    };
    let edges = (written.start + 1..written.end).filter(|at| at.is_multiple_of(PAGE));
    edges.map(stopped_at).collect()
}

/// Every way to fill the files that have these names.
fn with_contents(history: &History, names: &Names, crash: Crash) -> Vec<Files> {
    let paths = paths(names);
    let inodes: BTreeSet<Inode> = paths.iter().map(|(_, inode)| *inode).collect();
    let choices = inodes
        .iter()
        .map(|inode| Vec::from_iter(contents(history, *inode, crash)));
    let has_one_tear_at_most =
        |chosen: &Vec<Content>| chosen.iter().filter(|it| it.is_torn).count() <= 1;
    let to_files = |chosen: Vec<Content>| {
        let by_inode: BTreeMap<_, _> = inodes.iter().zip(chosen).collect();
        let item = |(path, inode): &(String, Inode)| (path.clone(), by_inode[inode].item.clone());
        paths.iter().map(item).collect()
    };
    choices
        .multi_cartesian_product()
        .filter(has_one_tear_at_most)
        .map(to_files)
        .collect()
}
