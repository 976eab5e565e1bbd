//! What to search, and how much of it.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::ModelSet;

/// What to search. Start from [`Options::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Default: all.
    pub models: ModelSet,
    /// Decides every sample. Default: 0.
    pub seed: u64,
    /// The crash points to try, and the moments between them. Numbers past the end mean the end. Default: all.
    pub points: RangeInclusive<usize>,
    /// Default: [`Tears::All`].
    pub tears: Tears,
    /// A model with more states than this is sampled, and tears get as many again. A sample has the simple
    /// states even beyond the budget: every prefix, nothing unsynced kept, and each unsynced effect lost alone
    /// and kept alone. Default: 10,000.
    pub budget: usize,
    /// The simple states grow with the square of a long trace. Once a model has this many states, and its
    /// budget, they are sampled too. Default: no limit.
    pub simple_states_max: usize,
    /// Whether crash points are grouped by what the code was doing, and each group is tried before any sample, the
    /// rarest first. Those states come on top of the budget. Default: false.
    pub by_shapes: bool,
    /// Crash points that count as shapes of their own.
    pub(crate) suspects: Vec<usize>,
    /// No more states than this are visited, tears included. Default: no limit.
    pub states_max: usize,
    /// Default: none, so every file is data.
    pub side_files: Option<SideFiles>,
    /// Setting this flag cuts the search short. Default: none.
    pub cancel: Option<Arc<AtomicBool>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            models: ModelSet::ALL,
            seed: 0,
            points: 0..=usize::MAX,
            tears: Tears::All,
            budget: 10_000,
            simple_states_max: usize::MAX,
            by_shapes: false,
            suspects: Vec::new(),
            states_max: usize::MAX,
            side_files: None,
            cancel: None,
        }
    }
}

impl Options {
    /// How many states of one model are worth finding.
    pub(super) fn states_per_model(&self) -> usize {
        self.budget.min(self.states_max)
    }

    /// Whether states that differ only in side files count as one.
    pub(crate) fn is_data_only(&self) -> bool {
        let mode = self.side_files.as_ref().map(|side| side.mode);
        mode == Some(SideMode::OneVariant)
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        let flag = self.cancel.as_ref();
        flag.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// Which cuts inside a page to try. A search that leaves out a tear of its models is not exhaustive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tears {
    /// None.
    None,
    /// This many for each unsynced write in each state.
    Seeded(usize),
    /// Appends of up to 1 KiB at every byte; longer ones at their ends, page edges, newlines and inside a UTF-8
    /// character; overwrites at their 512-byte sectors.
    All,
}

/// Files that are not data, such as leases and temporary files. One whose names are all side paths is only ever
/// absent, at its oldest content or at its newest.
#[derive(Clone)]
pub struct SideFiles {
    pub(super) matches: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    pub(super) mode: SideMode,
}

impl SideFiles {
    /// `matches` is asked about each path, relative to the root. Accepting a directory says nothing of its contents.
    pub fn new(mode: SideMode, matches: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        Self {
            matches: Arc::new(matches),
            mode,
        }
    }
}

impl fmt::Debug for SideFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SideFiles")
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}

/// How side files vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SideMode {
    /// Every combination of them is a state of its own.
    EveryVariant,
    /// Each state of the data is visited once, with a seeded combination that its strictest model allows.
    /// That is a whole search only for a judge that cannot see them.
    OneVariant,
}
