//! From failing states to a few causes, each with its fix, and the proof that the fixes are enough.

use foldhash::HashSet;

use super::examiner::{Examiner, Failing, Survey};
use super::judge::Promise;
use super::outcome::{Harm, Proof};
use super::remedy::{Account, AddedSync, Edited, sync_each};
use super::story::Story;
use super::syncs::SyncSearch;
use super::windows;
use crate::{Digest, ModelSet, NoVerdict};

pub(super) const UNDONE: &str = "the update can vanish after exit 0; the old data is intact";
const WINDOW_CAUSES_MAX: usize = 5;

/// A finding in the making.
pub(super) struct Cause {
    /// The example.
    pub failing: Failing,
    pub account: Account,
    pub fs: ModelSet,
    pub summary: String,
    /// The part that some operations play, by index.
    pub notes: Vec<(usize, String)>,
    pub fix: Vec<String>,
    /// Whether the example could be a commit of its own in a program that makes several.
    pub may_be_a_step: bool,
    /// Whether the proof applies its fix.
    is_applied: bool,
}

impl Cause {
    pub fn new(failing: Failing, account: Account) -> Self {
        let (summary, notes, fix) = Default::default();
        Self {
            fs: failing.state.models(),
            failing,
            account,
            summary,
            notes,
            fix,
            may_be_a_step: false,
            is_applied: true,
        }
    }

    fn kind(&self) -> Harm {
        self.failing.failure.kind
    }
}

/// Tells a state from all others, whichever edit of the recording it came from.
fn identity(failing: &Failing) -> (Digest, Digest, bool) {
    let promise = Promise::at(failing.state.trace(), failing.state.point());
    (
        failing.state.data_digest(),
        promise.stdout.digest(),
        promise.exited,
    )
}

/// `survey` is of the recording. Only the kinds of `harms` count.
pub(super) fn diagnose(
    examiner: &Examiner,
    story: &Story,
    survey: &Survey,
    harms: &[Harm],
) -> Result<(Vec<Cause>, Option<Proof>), NoVerdict> {
    let recorded = story.trace;
    let synced = Edited::new(recorded, &sync_each(recorded, 0..recorded.ops.len()), &[]);
    let mut incurable = examiner.survey(&synced.trace, "finding causes")?;
    incurable
        .failing
        .retain(|failing| harms.contains(&failing.failure.kind));
    let windows = windows::find(story, &synced, &incurable);
    let incurable: HashSet<_> = incurable.failing.iter().map(identity).collect();

    // Whatever else goes wrong inside a window is part of the same cause.
    let shields = sync_each(
        recorded,
        windows.iter().flat_map(|window| window.ops.clone()),
    );
    let (mut causes, mut reworks, mut unfixed) = (Vec::<Cause>::new(), Vec::new(), Vec::new());
    for mut window in windows {
        window.cause.is_applied = window.rework.is_some();
        match window.rework {
            Some(rework) => reworks.push(rework),
            None => unfixed.extend(window.ops),
        }
        let is_full = causes.len() == WINDOW_CAUSES_MAX;
        match causes
            .iter_mut()
            .find(|known| known.summary == window.cause.summary)
        {
            Some(known) => known.fs |= window.cause.fs,
            None if is_full => {}
            None => causes.push(window.cause),
        }
    }

    let mut syncs: Vec<AddedSync> = Vec::new();
    for &harm in harms {
        let all: Vec<_> = survey
            .failing
            .iter()
            .filter(|failing| failing.failure.kind == harm)
            .collect();
        let Some(&first) = all.first() else { continue };
        let wanted = |failing: &Failing| {
            failing.failure.kind == harm && !incurable.contains(&identity(failing))
        };
        let given = if harm == Harm::Corrupt {
            shields.clone()
        } else {
            syncs.clone()
        };
        let search = SyncSearch {
            examiner,
            story,
            given,
            wanted: &wanted,
        };
        let missing = search.run()?;
        causes.extend(search.causes(&missing)?);
        syncs.extend(missing.iter().map(|it| it.sync));
        if !causes.iter().any(|cause| cause.kind() == harm) {
            causes.push(unexplained(
                examiner.simplify(first, &|_| true)?,
                !causes.is_empty(),
            ));
        }
        // A sync for one cause can hide another on a file system with a journal, and every model needs a finding.
        let named = causes
            .iter()
            .filter(|it| it.kind() == harm)
            .fold(ModelSet::EMPTY, |all, it| all | it.fs);
        let unnamed = all
            .iter()
            .flat_map(|failing| failing.state.models().iter())
            .filter(|it| !named.contains(*it));
        causes
            .iter_mut()
            .find(|cause| cause.kind() == harm)
            .expect("just made sure")
            .fs |= unnamed.collect();
    }
    causes.sort_by_key(|cause| (cause.kind(), std::cmp::Reverse(cause.fs.iter().count())));

    let findings: Vec<_> = (1..)
        .zip(&causes)
        .filter(|(_, cause)| cause.is_applied)
        .map(|(number, _)| number)
        .collect();
    let is_expected =
        |failing: &Failing| !unfixed.is_empty() && incurable.contains(&identity(failing));
    syncs.extend(sync_each(recorded, unfixed.iter().copied()));
    let fixed = Edited::new(recorded, &syncs, &reworks).trace;
    if findings.is_empty() || fixed.end().is_err() || examiner.judge.has_given_up() {
        return Ok((causes, None));
    }
    let again = examiner.survey(&fixed, "proving the fixes")?;
    let failing = again
        .failing
        .iter()
        .filter(|it| harms.contains(&it.failure.kind) && !is_expected(it))
        .count();
    Ok((
        causes,
        Some(Proof {
            findings,
            failing,
            coverage: again.coverage(),
        }),
    ))
}

/// A cause for states that need no sync of their own: another fix covers them, or the search was cut short.
fn unexplained(failing: Failing, is_covered: bool) -> Cause {
    let account = Account::of_recorded(&failing.state);
    let mut cause = Cause::new(failing, account);
    cause.notes = cause
        .account
        .lost()
        .take(1)
        .map(|lost| (lost, "never synced".into()))
        .collect();
    cause.summary = if cause.kind() == Harm::Undone {
        UNDONE
    } else {
        "a crash can leave files that are rejected"
    }
    .into();
    cause.fix = Vec::from_iter(is_covered.then(|| "the same as above".into()));
    cause.is_applied = is_covered;
    cause
}
