//! Causes that syncs cure, found by adding the sync that each failing state lacks until none is left.

use super::diagnose::Cause;
use super::examiner::{Examiner, Failing};
use super::outcome::Harm;
use super::remedy::{Account, AddedSync, Edited, sync_targets};
use super::story::{Story, listed};
use crate::{Mark, ModelSet, NoVerdict, OpKind};

/// A program that lacks more syncs than this gets the first ones, and a proof that says how much is left.
const SYNCS_MAX: usize = 100;
const FIX_LINES_MAX: usize = 8;
const LOST_NOTED_MAX: usize = 3;

/// A sync that the program lacks, and the state that shows it.
pub(super) struct Missing {
    pub sync: AddedSync,
    /// The operation that it would have saved.
    lost: usize,
    failing: Failing,
    account: Account,
}

/// The search for syncs that rule out the states that `wanted` accepts.
pub(super) struct SyncSearch<'a> {
    pub examiner: &'a Examiner<'a>,
    pub story: &'a Story<'a>,
    /// Syncs that are taken as made.
    pub given: Vec<AddedSync>,
    pub wanted: &'a (dyn Fn(&Failing) -> bool + Sync),
}

impl SyncSearch<'_> {
    fn edited<'m>(&self, missing: impl IntoIterator<Item = &'m Missing>) -> Edited {
        let syncs: Vec<_> = missing
            .into_iter()
            .map(|it| it.sync)
            .chain(self.given.iter().copied())
            .collect();
        Edited::new(self.story.trace, &syncs, &[])
    }

    /// Syncs that are enough, and of which none can be left out.
    pub fn run(&self) -> Result<Vec<Missing>, NoVerdict> {
        let mut missing: Vec<Missing> = Vec::new();
        while missing.len() < SYNCS_MAX {
            let edited = self.edited(&missing);
            let failing = self.examiner.some_failing(&edited.trace, self.wanted)?;
            let rank = |it: &&Failing| {
                (
                    it.state.is_tear(),
                    std::cmp::Reverse(it.state.models().iter().count()),
                )
            };
            let Some(failing) = failing.iter().min_by_key(rank) else {
                break;
            };
            let failing = self.examiner.simplify(failing, self.wanted)?;
            let account = edited.account(&failing.state);
            // In the simplest state, the last operation is the one that got ahead.
            let before = account.point.saturating_sub(1);
            let candidates = |lost| {
                sync_targets(self.story.op(lost))
                    .into_iter()
                    .map(move |ino| (lost, AddedSync { before, ino }))
            };
            let is_new = |(lost, sync): &(usize, AddedSync)| {
                *lost < before && missing.iter().all(|it| it.sync != *sync)
            };
            let Some((lost, sync)) = account.lost().flat_map(candidates).find(is_new) else {
                break;
            };
            missing.push(Missing {
                sync,
                lost,
                failing,
                account,
            });
        }
        for index in (0..missing.len()).rev() {
            let others = missing
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != index)
                .map(|(_, it)| it);
            if missing.len() > 1
                && self
                    .examiner
                    .some_failing(&self.edited(others).trace, self.wanted)?
                    .is_empty()
            {
                missing.remove(index);
            }
        }
        missing.sort_by_key(|it| it.sync);
        Ok(missing)
    }

    /// One cause for each way in which the program gets ahead of the disk.
    pub fn causes(&self, missing: &[Missing]) -> Result<Vec<Cause>, NoVerdict> {
        let mut groups: Vec<(Race, Vec<&Missing>)> = Vec::new();
        for one in missing {
            let race = Race::of(self.story, one);
            match groups.iter_mut().find(|(known, _)| *known == race) {
                Some((_, group)) => group.push(one),
                None => groups.push((race, vec![one])),
            }
        }
        let cause = |(race, group): &(Race, Vec<&Missing>)| {
            let mut cause = explain(self.story, race, group);
            let others = missing
                .iter()
                .filter(|it| Race::of(self.story, it) != *race);
            let left = self
                .examiner
                .some_failing(&self.edited(others).trace, self.wanted)?;
            let examples = left.iter().chain(group.iter().map(|it| &it.failing));
            cause.fs = examples.fold(ModelSet::EMPTY, |all, failing| all | failing.state.models());
            Ok(cause)
        };
        groups.iter().map(cause).collect()
    }
}

/// What gets ahead of something unsynced.
#[derive(PartialEq)]
enum Race {
    /// The program's exit or its output.
    Promise,
    /// A name given to the very file that is not yet written.
    OwnName,
    /// A removal.
    Removal,
    /// Any other change.
    Change,
}

impl Race {
    fn of(story: &Story, missing: &Missing) -> Self {
        let ahead = missing.sync.before;
        match story.op(ahead) {
            OpKind::Mark(_) => Self::Promise,
            OpKind::Unlink { .. } | OpKind::Rmdir { .. } => Self::Removal,
            OpKind::Rename { .. } | OpKind::Link { .. } | OpKind::Exchange { .. }
                if story.ino(ahead) == Some(missing.sync.ino) =>
            {
                Self::OwnName
            }
            _ => Self::Change,
        }
    }
}

fn explain(story: &Story, race: &Race, group: &[&Missing]) -> Cause {
    let example = group
        .iter()
        .min_by_key(|it| std::cmp::Reverse(it.failing.state.models().iter().count()));
    let example = example.expect("a group has a member");
    let account = Account {
        point: example.account.point,
        fates: example.account.fates.clone(),
    };
    let mut cause = Cause::new(example.failing.clone(), account);
    let ahead = example.sync.before;
    let names_ahead = listed(group.iter().map(|it| story.name(it.sync.before)));
    let names_behind = listed(group.iter().map(|it| story.name(it.lost)));
    let writes = (0..ahead).filter(
        |index| matches!(story.op(*index), OpKind::Write { ino, .. } if *ino == example.sync.ino),
    );
    let emptied = if writes.count() > 1 {
        "empty, partial"
    } else {
        "empty"
    };
    let overlaps = group
        .iter()
        .any(|it| story.path(it.lost) == story.path(it.sync.before));
    cause.summary = match (race, story.op(ahead)) {
        _ if example.failing.failure.kind == Harm::Undone => super::diagnose::UNDONE.into(),
        (Race::Promise, OpKind::Mark(Mark::Exit(_))) => {
            format!("the change to {names_behind} can be lost or partial after exit 0")
        }
        (Race::Promise, _) => {
            format!("the change to {names_behind} can be lost after the program has reported it")
        }
        (Race::OwnName, _) => format!("{names_ahead} can come back {emptied} or zero-filled"),
        (Race::Removal, _) => {
            format!("{names_ahead} can be gone before {names_behind} is on the disk")
        }
        (Race::Change, _) if overlaps => {
            let names = listed(
                group
                    .iter()
                    .flat_map(|it| [it.lost, it.sync.before])
                    .map(|index| story.name(index)),
            );
            format!("the unsynced changes to {names} can reach the disk out of order")
        }
        (Race::Change, _) => format!("{names_ahead} can reach the disk before {names_behind}"),
    };
    for lost in example
        .account
        .lost()
        .filter(|lost| *lost < ahead)
        .take(LOST_NOTED_MAX)
    {
        let targets = sync_targets(story.op(lost));
        let covers = |index: &usize| matches!(story.op(*index), OpKind::Sync { ino, .. } if targets.contains(ino));
        let sync = (ahead..story.trace.ops.len()).find(covers);
        cause.notes.push((
            lost,
            sync.map_or("never synced".into(), |sync| {
                format!("not synced until #{}", sync + 1)
            }),
        ));
    }
    let note = if *race == Race::Promise {
        "comes before that is durable"
    } else {
        "reaches the disk first"
    };
    cause.notes.push((ahead, note.into()));
    cause.fix = group
        .iter()
        .take(FIX_LINES_MAX)
        .map(|it| fix(story, it.sync))
        .collect();
    if group.len() > FIX_LINES_MAX {
        cause.fix.push(format!(
            "and {} more syncs of the same kind",
            group.len() - FIX_LINES_MAX
        ));
    }
    cause
}

fn fix(story: &Story, AddedSync { before, ino }: AddedSync) -> String {
    let name = story.name_at(ino, before);
    let last = (0..before)
        .rfind(|index| sync_targets(story.op(*index)).contains(&ino))
        .map_or(0, |index| index + 1);
    let is_directory = story
        .trace
        .image_at(before)
        .is_ok_and(|image| image[ino].kind() == crate::Kind::Dir);
    let what = if is_directory {
        format!("{name} (the directory)")
    } else {
        name
    };
    match story.op(before) {
        OpKind::Mark(Mark::Exit(_)) => format!("fsync {what} after #{last}"),
        _ => format!("fsync {what} between #{last} and #{}", before + 1),
    }
}
