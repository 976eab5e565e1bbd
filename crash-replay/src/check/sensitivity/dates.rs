//! Which modification times are part of a state.
//!
//! A program may record progress in a time, as `make` does with a stamp. Two states with the same bytes then need
//! a verdict each, and a crash can keep the time and lose the bytes, or the reverse.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::WholeRun;
use crate::image::Dated;
use crate::{Body, Content, Image, Ino, Kind, OpKind, Trace};

/// Up to this many changed files are left behind one at a time. More are left behind by halves.
const FILES_TRIED_SINGLY_MAX: usize = 8;
/// With more changed files than this, to rewrite half of them for each experiment takes longer than the search.
const FILES_HALVED_FREELY_MAX: usize = 256;

/// The starting files with the times of the finished ones, and the reverse.
pub fn with_times_swapped(clean: &WholeRun) -> [Image; 2] {
    let (before, after) = (clean.before(), clean.after);
    let (mut early, mut late) = (before.clone(), after.clone());
    for [old, new] in retimed_files(before, after) {
        early.set_mtime(old, after[new].mtime);
        late.set_mtime(new, before[old].mtime);
    }
    [early, late]
}

/// The finished files with the starting bytes in some of them: once with their new times, and once with their old.
/// For any two files that the program changes, some pair has the first behind and the second finished.
/// Among very many, that holds only if one of the two was `opened`, as a cache or its source must be.
pub fn with_bytes_behind<'r>(
    clean: &'r WholeRun,
    opened: Option<BTreeSet<Ino>>,
) -> impl Iterator<Item = [Image; 2]> + 'r {
    let (before, after) = (clean.before(), clean.after);
    let began = clean
        .trace
        .ops
        .first()
        .map(|op| op.time)
        .unwrap_or_default();
    let changed = after.changes_from(before).into_iter().filter_map(|change| {
        let new = change.after?;
        let old = change.before.map(|ino| &before[ino]);
        let bytes: Content = old.and_then(|it| it.content()).cloned().unwrap_or_default();
        let time = old.map_or(began, |it| it.mtime);
        (*after[new].content()? != bytes).then_some((new, bytes, time))
    });
    let changed: Vec<_> = changed.collect();
    let count = changed.len();
    let is_opened = |index: &usize| {
        opened
            .as_ref()
            .is_none_or(|it| it.contains(&changed[*index].0))
    };
    let in_use: Vec<usize> = (0..count).filter(is_opened).collect();
    let subsets = match count > FILES_HALVED_FREELY_MAX && in_use.len() <= FILES_TRIED_SINGLY_MAX {
        true => subsets_around(&in_use, count),
        false => subsets(count),
    };
    subsets.into_iter().map(move |subset| {
        let mut with_new_times = after.clone();
        for (ino, bytes, _) in subset.iter().map(|index| &changed[*index]) {
            let node = with_new_times.node_mut(*ino).expect("it is of this image");
            node.body = Body::File(bytes.clone());
        }
        let mut with_old_times = with_new_times.clone();
        for (ino, _, time) in subset.iter().map(|index| &changed[*index]) {
            with_old_times.set_mtime(*ino, *time);
        }
        [with_new_times, with_old_times]
    })
}

/// All indices below `count`, and for each of the `chosen`, that one alone and all but that one.
fn subsets_around(chosen: &[usize], count: usize) -> Vec<Vec<usize>> {
    let all_but = |one: usize| (0..count).filter(|it| *it != one).collect();
    let around = chosen.iter().flat_map(|one| [vec![*one], all_but(*one)]);
    around.chain([(0..count).collect()]).collect()
}

/// Sets of indices below `count`, such that for any two indices some set has the first and lacks the second.
fn subsets(count: usize) -> Vec<Vec<usize>> {
    match count {
        0 | 1 => Vec::new(),
        ..=FILES_TRIED_SINGLY_MAX => (0..count).map(|index| vec![index]).collect(),
        _ => {
            let half = |bit: u32, value| (0..count).filter(|it| (it >> bit) & 1 == value).collect();
            let bits = 0..=(count - 1).ilog2();
            bits.flat_map(|bit| [half(bit, 0), half(bit, 1)]).collect()
        }
    }
}

/// Every file, if the oracles were seen to look at times. They may do so only in some state in between, so a file
/// whose time is all that the program changes counts in any case.
pub fn dated(clean: &WholeRun, sees_times: bool) -> Dated {
    let (before, after) = (clean.before(), clean.after);
    let mut stamps = last_touched(clean.trace);
    // Writing a file again with the bytes that it had is another way to touch it.
    let is_rewritten = |[old, new]: &[Ino; 2]| before[*old].body == after[*new].body;
    stamps.extend(
        retimed_files(before, after)
            .into_iter()
            .filter(is_rewritten)
            .flatten(),
    );
    match sees_times {
        true => Dated::EveryFileAnd(Arc::new(stamps)),
        false => Dated::These(Arc::new(stamps)),
    }
}

/// The inodes whose time the program sets, and then leaves alone. A later write would overrule it.
pub fn last_touched(trace: &Trace) -> BTreeSet<Ino> {
    let mut touched = BTreeSet::new();
    for op in &trace.ops {
        match op.kind {
            OpKind::Touch { ino, .. } => _ = touched.insert(ino),
            OpKind::Write { ino, .. } => _ = touched.remove(&ino),
            _ => {}
        }
    }
    touched
}

/// For each path that holds a file both before and after, with another time: the two inodes.
fn retimed_files(before: &Image, after: &Image) -> Vec<[Ino; 2]> {
    let both = after.walk().into_iter();
    let both = both.filter_map(|(path, new)| Some([before.exactly(&path)?, new]));
    both.filter(|[old, new]| {
        after[*new].kind() != Kind::Dir && before[*old].mtime != after[*new].mtime
    })
    .collect()
}
