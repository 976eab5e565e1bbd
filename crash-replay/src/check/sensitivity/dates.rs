//! Which modification times are part of a state.
//!
//! A program may record progress in a time, as `make` does with a stamp. Two states with the same bytes then need
//! a verdict each, and a crash can keep the time and lose the bytes, or the reverse.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::glance::Glancer;
use crate::check::clean_run::CleanRun;
use crate::image::Dated;
use crate::{Image, Ino, Kind, NoVerdict, OpKind, Trace};

pub fn learn(glancer: &Glancer, clean: &CleanRun) -> Result<Dated, NoVerdict> {
    let (before, after) = (clean.before(), &clean.after);
    let retimed = retimed_files(before, after);
    let mut stamps = last_touched(&clean.trace);
    // Writing a file again with the bytes that it had is another way to touch it.
    let is_rewritten = |[old, new]: &&[Ino; 2]| before[*old].body == after[*new].body;
    stamps.extend(retimed.iter().filter(is_rewritten).flatten());
    let stamps = Arc::new(stamps);

    if retimed.is_empty() || !glancer.ends_in_time() {
        return Ok(Dated::These(stamps));
    }
    let (mut early, mut late) = (before.clone(), after.clone());
    for [old, new] in retimed {
        early.set_mtime(old, after[new].mtime);
        late.set_mtime(new, before[old].mtime);
    }
    let [at_start, at_end] = glancer.glances([(early, 0), (late, clean.trace.ops.len())])?;
    Ok(
        match at_start == glancer.at_start && at_end == glancer.at_end {
            true => Dated::These(stamps),
            false => Dated::EveryFileAnd(stamps),
        },
    )
}

/// The inodes whose time the program sets, and then leaves alone. A later write would overrule it.
fn last_touched(trace: &Trace) -> BTreeSet<Ino> {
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
