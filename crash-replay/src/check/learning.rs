//! Reading the files at each acknowledgement of the clean run, and how far what they show can be trusted.
//!
//! The run under test is not its own witness. Unless acknowledgements name their items, its results count as the
//! commits only if each acknowledgement shows something new, and nothing new follows the last. An item must
//! stay as it was at its own last acknowledgement.

use std::ops::ControlFlow;

use super::acks::NAME_THE_ITEMS;
use super::builder::Check;
use super::clean_run::CleanRun;
use super::oracle::{Observation, ReadOracle, Reading};
use super::promise::Commit;
use super::workers::Workers;
use crate::text::printable;
use crate::{Mark, NoVerdict, OpKind};

/// Of the commits that take a line away, so many are named.
const LOSSES_NAMED_MAX: usize = 5;

/// What the commits of the clean run did to the read.
#[derive(Default)]
pub(super) struct Commits {
    /// Those at whose acknowledgement the read shows nothing new.
    idle: Vec<Commit>,
    /// Whether the read goes on changing after the last acknowledgement.
    has_late_change: bool,
    /// An item that does so after its own last one.
    unfinished_item: Option<String>,
    /// Those that take lines away, with those lines.
    losses: Vec<(Commit, String)>,
    /// The crash points just after the acknowledgements at which the read fails.
    pub unreadable: Vec<usize>,
}

/// An acknowledgement of the clean run.
struct Moment<'t> {
    commit: Commit,
    point: usize,
    item: Option<&'t str>,
}

impl Commits {
    /// Has `read` learn the result of each commit.
    pub fn read(
        check: &Check,
        workers: &Workers,
        clean: &CleanRun,
        read: &mut ReadOracle,
    ) -> Result<Self, NoVerdict> {
        let total = clean.promise.acknowledged;
        let mut files = clean.before().clone();
        let mut commit = 0;
        let moments = (1..).zip(&clean.trace.ops).filter_map(|(point, op)| {
            files.apply(op).expect("the trace has been replayed before");
            let item = match &op.kind {
                OpKind::Mark(Mark::Acknowledged(_)) => None,
                OpKind::Mark(Mark::Item(item)) => Some(item.as_str()),
                _ => return None,
            };
            check.report_progress("reading each commit", commit, total);
            commit += 1;
            Some((
                Moment {
                    commit,
                    point,
                    item,
                },
                files.clone(),
            ))
        });

        let mut commits = Self::default();
        let mut previous = read.old_and_new()[0].clone();
        let reader = read.reader();
        let look = |(moment, files)| Ok((moment, reader.observe(&files, true)?));
        workers.in_order(moments, look, |(moment, seen): (Moment, _)| {
            read.learn(moment.commit, moment.item, &seen);
            commits.add(&moment, seen, &mut previous);
            ControlFlow::Continue(())
        })?;
        commits.unfinished_item = read.finish_learning().filter(|_| !check.unchanged);

        commits.has_late_change = total > 0 && previous != *read.old_and_new()[1];
        // An item says what it promises, and maintenance promises that nothing is new.
        if clean.filter.names_items() || check.unchanged {
            commits.idle.clear();
            commits.has_late_change = false;
        }
        Ok(commits)
    }

    fn add(&mut self, moment: &Moment, seen: Observation, previous: &mut Reading) {
        if !seen.is_readable() {
            self.unreadable.push(moment.point);
        } else if seen.first == *previous {
            self.idle.push(moment.commit);
        } else {
            let lost = previous.lines_beyond(&seen.first);
            self.losses.extend(lost.map(|it| (moment.commit, it)));
            *previous = seen.first;
        }
    }

    /// A commit that was acknowledged before it was written: the read at its acknowledgement shows nothing new, and
    /// what the last acknowledgement should have covered comes after it.
    pub fn early_acknowledgement(&self) -> Option<Commit> {
        self.idle.last().copied().filter(|_| self.has_late_change)
    }

    /// Why no crash state can be judged, in a run whose commits are held back and written together, or by several
    /// threads at once. What its acknowledgements show says nothing of what each promises, so a finding would be as
    /// unfounded as a pass.
    pub fn mismatch(&self) -> Option<String> {
        let commit = self.idle.first().filter(|_| !self.has_late_change)?;
        Some(format!(
            "at acknowledgement {commit} the read shows nothing new, so the lines cannot be matched to \
             commits; {NAME_THE_ITEMS}"
        ))
    }

    /// Why no pass may rest on these results, if there is a reason.
    pub fn doubt(&self) -> Option<String> {
        if let Some(item) = &self.unfinished_item {
            return Some(format!(
                "what the read shows of `{}` still changes after its last acknowledgement, so that line may come \
                 before its write is done; print one after every update of an item, or leave out with --ignore what \
                 is no part of the item",
                printable(item)
            ));
        }
        self.has_late_change.then(|| {
            format!(
                "the read still changes after the last acknowledgement, so a line may come in the middle of its \
                 commit; print one after every commit, or {NAME_THE_ITEMS}"
            )
        })
    }

    /// A sentence for each commit that takes a line away.
    pub fn losses(&self) -> Vec<String> {
        let named = self.losses.iter().take(LOSSES_NAMED_MAX);
        let sentence = |(commit, lost): &_| format!("At commit {commit}, the read loses {lost}.");
        let mut sentences: Vec<String> = named.map(sentence).collect();
        if let more @ 1.. = self.losses.len() - sentences.len() {
            sentences.push(format!("It loses lines at {more} more of the commits."));
        }
        sentences
    }
}
