//! A finding as data: its cause and its fixes, in terms of the recorded operations.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::edit::{Account, AddedSync, Rework};
use super::engines::Engine;
use crate::{Harm, ModelSet, Rejected};

/// A finding before it is put into words. Numbers are indices of recorded operations.
#[derive(Clone)]
pub(super) struct DraftFinding {
    pub example: Rejected,
    pub account: Account,
    pub fs: ModelSet,
    pub cause: Cause,
    pub fixes: Vec<Fix>,
    /// The findings that it stands for besides its own.
    pub absorbed: Vec<DraftFinding>,
}

#[derive(Clone)]
pub(super) enum Cause {
    /// Something gets ahead of an unsynced operation that it depends on. The example shows the first of `syncs`.
    Overtaken {
        by: Overtaker,
        syncs: Vec<MissingSync>,
    },
    /// The files are wrong from the first of these operations until the last is done, however soon each is synced.
    NonAtomic {
        ops: RangeInclusive<usize>,
        shape: SpanShape,
    },
    Unexplained,
}

/// A sync that the program lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct MissingSync {
    pub sync: AddedSync,
    /// The operation that it would have saved.
    pub lost: usize,
}

/// What gets ahead of something unsynced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overtaker {
    /// The program's exit, its output or an acknowledgement.
    Promise,
    /// A name given to the very file that is not yet written.
    OwnName,
    Removal,
    /// Any other change.
    Change,
}

/// Why a span of operations is not atomic.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum SpanShape {
    /// Success is reported before the work is done.
    EarlyPromise,
    /// A file leaves this path before its successor arrives.
    PathLeftEmpty(PathBuf),
    /// A lock or temporary file is in the way while it exists.
    LeftBehind,
    /// A source goes before what replaces it is in place.
    RemovedEarly,
    /// A file is emptied, then filled.
    Truncated,
    /// A new file grows under the name at which readers look for it.
    UnderFinalName,
    /// A record is appended to a log.
    Appended,
    /// Several records are appended to a log, each with its sync.
    AppendedInSteps,
    /// A file that is rewritten whole is overwritten.
    Overwritten,
    /// Some pages of a larger file are overwritten.
    PagesOverwritten,
    /// Several files change, one after another.
    SeveralFiles,
    /// A storage engine commits, and another file changes before or after.
    BesideEngine,
    /// One write of a storage engine stops part way.
    TornInsideEngine(&'static Engine),
    /// All of it happens inside a storage engine.
    InsideEngine(&'static Engine),
}

impl SpanShape {
    /// Whether a state inside the span lacks data, so that it cannot be a commit in its own right.
    pub fn destroys_data(&self) -> bool {
        matches!(
            self,
            Self::PathLeftEmpty(_)
                | Self::RemovedEarly
                | Self::Truncated
                | Self::UnderFinalName
                | Self::LeftBehind
        )
    }
}

/// A change to the program.
#[derive(Clone)]
pub(super) enum Fix {
    Sync(AddedSync),
    Rework(Rework),
    /// Nobody can add a sync inside an engine, so its setting is the fix.
    Setting(&'static Engine),
    /// An engine that syncs its files leaves this directory unsynced, and has no setting for that.
    BeyondSettings(&'static Engine, AddedSync),
    /// The engine's setting does not cover the file of this operation.
    Uncovered(&'static Engine, usize),
    /// The engine's setting is in use, and the engine itself lacks this sync.
    InsideEngine(&'static Engine, AddedSync),
    /// A stock command, such as `sed -i`, lacks a sync between two of its own calls.
    AroundCommand(MissingSync),
    /// What the trade does about a span of this shape, which no edit of the recording can stand for.
    Advice(SpanShape, RangeInclusive<usize>),
}

impl Fix {
    pub fn rework(&self) -> Option<Rework> {
        match self {
            Self::Rework(rework) => Some(rework.clone()),
            _ => None,
        }
    }
}

impl DraftFinding {
    pub fn new(example: Rejected, account: Account, cause: Cause, fixes: Vec<Fix>) -> Self {
        Self {
            fs: example.state.models(),
            example,
            account,
            cause,
            fixes,
            absorbed: Vec::new(),
        }
    }

    /// The operations that are at fault in it, and in the findings that it stands for.
    pub fn culprits(&self) -> Vec<usize> {
        let mut ops: Vec<usize> = match &self.cause {
            Cause::Overtaken { syncs, .. } => syncs.iter().map(|it| it.lost).collect(),
            Cause::NonAtomic { ops, .. } => ops.clone().collect(),
            Cause::Unexplained => self.account.lost().collect(),
        };
        ops.extend(self.absorbed.iter().flat_map(Self::culprits));
        ops
    }

    pub fn kind(&self) -> Harm {
        self.example.failure.kind
    }

    /// The syncs that rule it out in the recording, whether or not the user can add them.
    pub fn syncs(&self) -> impl Iterator<Item = AddedSync> {
        let syncs = match &self.cause {
            Cause::Overtaken { syncs, .. } => &syncs[..],
            _ => &[],
        };
        syncs.iter().map(|missing| missing.sync)
    }

    /// The engine whose setting is all of its fix.
    pub fn setting(&self) -> Option<&'static Engine> {
        let engine_of = |fix: &Fix| match fix {
            Fix::Setting(engine) => Some(*engine),
            _ => None,
        };
        let first = engine_of(self.fixes.first()?)?;
        let is_only = self.fixes.iter().all(|fix| engine_of(fix) == Some(first));
        is_only.then_some(first)
    }

    /// Takes over the syncs of another finding, so that the proof of the others still walls its cause off.
    pub fn adopt_syncs(&mut self, other: Self) {
        if let (Cause::Overtaken { syncs, .. }, Cause::Overtaken { syncs: more, .. }) =
            (&mut self.cause, other.cause)
        {
            syncs.extend(more);
        }
    }

    /// Whether its fixes are changes that the user can make, and that an edit of the recording stands for.
    pub fn can_be_proved(&self) -> bool {
        let is_edit = |fix: &Fix| matches!(fix, Fix::Sync(_) | Fix::Rework(_));
        !self.fixes.is_empty() && self.fixes.iter().all(is_edit)
    }
}

/// The least makes the best example: the worst harm, on the most file systems, with no tear.
pub(super) fn example_rank(rejected: &Rejected) -> impl Ord + use<> {
    let models = Reverse(rejected.state.models().len());
    (rejected.failure.kind, models, rejected.state.is_tear())
}
