//! Changes that fall inside a span and play no part in it, such as the lines of a log that nobody reads.
//!
//! A span runs from the step that makes the files wrong to the one that makes them right. If they come right without
//! the changes to some other file, then no cause or fix should name that file.

use std::ops::RangeInclusive;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::edit::Edited;
use super::experiment::Experiments;
use super::labels::TraceLabels;
use super::spans::changes;
use crate::{Judge, Judgement};

/// Each costs one state. The files beyond these are taken to matter.
const FILES_TRIED_MAX: usize = 8;

pub(super) fn find<'s, J: Judge>(
    labels: &TraceLabels,
    spans: impl Iterator<Item = &'s RangeInclusive<usize>>,
    experiments: &mut Experiments<J>,
) -> Result<HashSet<usize>, J::Error> {
    // A loop has one span for each turn, and they must all be told alike.
    let mut is_idle: HashMap<&Path, bool> = HashMap::default();
    let mut bystanders = HashSet::default();
    for span in spans {
        let ends = [*span.start(), *span.end()].map(|op| labels.ino(op));
        let mut seen = HashSet::from_iter(ends);
        for change in changes(labels, span).filter(|op| seen.insert(labels.ino(*op))) {
            // An engine's files are one whole, and are named as one.
            let Some(path) = labels
                .path(change)
                .filter(|_| labels.database(change).is_none())
            else {
                continue;
            };
            let is_of_the_file =
                |op: usize| span.contains(&op) && labels.ino(op) == labels.ino(change);
            if !is_idle.contains_key(path) && is_idle.len() < FILES_TRIED_MAX {
                let without = Edited::without(labels.trace, span.end() + 1, is_of_the_file);
                let judgement = experiments.judge_end(&without)?;
                is_idle.insert(path, matches!(judgement, Judgement::Accepted));
            }
            if is_idle.get(path) == Some(&true) {
                bystanders.extend(span.clone().filter(|op| is_of_the_file(*op)));
            }
        }
    }
    Ok(bystanders)
}
