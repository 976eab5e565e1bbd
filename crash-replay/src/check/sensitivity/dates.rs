//! Which modification times are part of a state.
//!
//! A program may record progress in a time, as `make` does with a stamp. Two states with the same bytes then need
//! a verdict each, and a crash can keep the time and lose the bytes, or the reverse.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::WholeRun;
use crate::image::Dated;
use crate::{Image, Ino, Kind, OpKind, Trace};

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
