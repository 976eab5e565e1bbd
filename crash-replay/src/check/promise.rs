//! What the world had been told by the time of a crash. No crash takes that back, so it is what a state must honour.

use serde::{Deserialize, Serialize};

use crate::{Content, Mark, State, Trace};

/// The place of a legal result in the run: 0 at the start, `k` at the `k`-th acknowledgement, and [`END`] at the exit.
pub(super) type Commit = usize;
pub(super) const START: Commit = 0;
pub(super) const END: Commit = usize::MAX;
/// What the files of a server show once it is killed, if that is less than it had answered from its memory.
pub(super) const KILLED: Commit = END - 1;

/// It is saved with each finding, so it only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Promise {
    pub stdout: Content,
    /// Whether the program had exited 0.
    pub exited: bool,
    /// The last commit that it had acknowledged.
    pub acknowledged: Commit,
    /// What the acknowledgements named, in their order, if they name anything.
    pub items: Vec<String>,
    /// The last commit whose writes had begun. No state can hold a later one, however much it looks like it.
    pub latest: Option<Commit>,
    /// The last commit that had reached the disk. To lose it is more than an undoing.
    pub durable: Commit,
    /// What the state of an earlier power cut showed. That was on the disk, so a second crash may not lose it.
    pub recovered: Commit,
    pub next_write: NextWrite,
    /// Whether the finished files were damaged afterwards. A read may then refuse them.
    pub is_damaged: bool,
}

/// How far `--then` had come, in a restart that was crashed too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum NextWrite {
    #[default]
    NotBegun,
    UnderWay,
    Acknowledged,
}

impl Promise {
    /// What a whole trace promises.
    pub fn at_end_of(trace: &Trace) -> Self {
        Self::default().through(trace)
    }

    /// This promise, and what a whole trace adds to it.
    pub fn through(&self, trace: &Trace) -> Self {
        self.followed_by(trace.marks(usize::MAX))
    }

    /// This promise, and what the trace of `state` adds to it by the crash.
    pub fn until(&self, state: &State) -> Self {
        let concerns_it = |mark: &&Mark| match mark {
            Mark::Durable { models, .. } => !(*models & state.models()).is_empty(),
            _ => true,
        };
        self.followed_by(state.trace().marks(state.point()).filter(concerns_it))
    }

    /// This promise, and what these marks add to it.
    pub fn followed_by<'m>(&self, marks: impl Iterator<Item = &'m Mark>) -> Self {
        let mut promise = self.clone();
        for mark in marks {
            let is_of_program = promise.next_write == NextWrite::NotBegun;
            match mark {
                Mark::Output(text) => {
                    let end = promise.stdout.len() as u64;
                    promise.stdout.write_bytes(end, text);
                }
                Mark::Acknowledged(commit) => promise.acknowledged = *commit,
                Mark::Item(item) => {
                    promise.items.push(item.clone());
                    promise.acknowledged = promise.items.len();
                }
                Mark::Committing(commit) => promise.latest = Some(*commit),
                Mark::Durable { commit, .. } => promise.durable = promise.durable.max(*commit),
                Mark::Exit(code) if is_of_program => promise.exited = *code == 0,
                Mark::Exit(0) => promise.next_write = NextWrite::Acknowledged,
                Mark::NextWrite => promise.next_write = NextWrite::UnderWay,
                Mark::Exit(_) | Mark::Began(_) | Mark::Restart => {}
            }
        }
        promise
    }

    /// The earliest result that a state may show.
    pub fn required(&self) -> Commit {
        let promised = if self.exited { END } else { self.acknowledged };
        promised.max(self.recovered)
    }

    /// Whether the writes of this commit had begun, so that a state may show it.
    pub fn has_begun(&self, commit: Commit) -> bool {
        let is_promised = commit <= self.required();
        is_promised || self.latest.is_none_or(|latest| commit <= latest)
    }

    /// Whether `--then` is still to be run on the state. It has been if the crash came after it began, and damage is
    /// judged by the read alone.
    pub fn awaits_next_write(&self) -> bool {
        self.next_write == NextWrite::NotBegun && !self.is_damaged
    }
}
