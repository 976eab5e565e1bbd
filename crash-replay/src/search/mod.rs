//! The search for every state that a crash can leave.
//!
//! [`history`] splits a trace into cells with versions, [`syncs`] marks which are durable, and [`rules`] bounds
//! each cell under each model. A [`walk`] picks one state within those bounds as a [`strategy`] directs, and
//! [`explore`] repeats walks until it has them all, or enough.

mod build;
mod explore;
mod history;
mod paths;
mod rules;
mod shrink;
mod state;
mod strategy;
mod syncs;
mod tears;
mod walk;

use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Image, InvalidTrace, Model, ModelSet, Trace};
use explore::{Explorer, Found};
use history::History;
pub use shrink::shrink;
pub use state::{Fate, State};
use strategy::{Odometer, Strategy};
use walk::Walker;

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
    /// A model with more states than this is sampled, and tears get as many again. A sample always has the
    /// simple states, even beyond the budget: every prefix, nothing unsynced kept, and each unsynced effect
    /// lost alone and kept alone. Default: 10,000.
    pub budget: usize,
    /// No more states than this are visited, tears included. Default: no limit.
    pub states_max: usize,
    /// Default: none, so every file is data.
    pub side_files: Option<SideFiles>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            models: ModelSet::ALL,
            seed: 0,
            points: 0..=usize::MAX,
            tears: Tears::All,
            budget: 10_000,
            states_max: usize::MAX,
            side_files: None,
        }
    }
}

/// Which cuts inside a page to try. Only [`Model::Posix`] has them.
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
    matches: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    mode: SideMode,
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
    OneVariant,
}

/// How much of a model was visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coverage {
    /// Every state.
    Exhaustive,
    /// A sample, since there were more than [`Options::budget`].
    Sampled,
    /// Fewer than were wanted, because of [`Options::states_max`] or the visitor.
    CutShort,
}

/// What a search visited under one model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelSummary {
    /// The model.
    pub model: Model,
    /// Distinct pairs of state and phase, not counting tears.
    pub states: usize,
    /// Byte-tear variants.
    pub tears: usize,
    /// How complete `states` is. Tears that were cut short count here too.
    pub coverage: Coverage,
    /// Whether `tears` is all that [`Tears::All`] lists.
    pub all_tears: bool,
}

/// What a search visited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// For each requested model, in the order of [`Model::ALL`].
    pub models: Vec<ModelSummary>,
    /// Visits that were not tears. A state that several models share counts once.
    pub states: usize,
    /// Visits to byte-tear variants.
    pub tears: usize,
}

impl Summary {
    /// The worst coverage of any model.
    pub fn coverage(&self) -> Coverage {
        self.models
            .iter()
            .map(|model| model.coverage)
            .max()
            .unwrap_or(Coverage::Exhaustive)
    }

    fn count(&mut self, found: &Found, visited: bool) {
        let is_tear = found.walked.choice.tear.is_some();
        *(if is_tear {
            &mut self.tears
        } else {
            &mut self.states
        }) += usize::from(visited);
        for summary in self
            .models
            .iter_mut()
            .filter(|summary| found.models.contains(summary.model))
        {
            *(if is_tear {
                &mut summary.tears
            } else {
                &mut summary.states
            }) += usize::from(visited);
            if !visited {
                summary.coverage = Coverage::CutShort;
            }
            summary.all_tears &= visited || !is_tear;
        }
    }
}

/// The result of one walk.
#[derive(Clone)]
struct Walked {
    choice: state::Choice,
    digests: paths::Digests,
    /// The model whose bounds it kept to.
    model: Model,
    /// The first crash point of its phase.
    phase: usize,
}

/// Visits each distinct pair of crash state and phase once, phase by phase and the simplest first, until `visit`
/// breaks. The same trace and options give the same visits.
///
/// ```
/// use crash_replay::{Image, Model, Options, SimDisk, search};
/// use std::ops::ControlFlow;
///
/// // Replace a file without syncing the new one first.
/// let mut disk = SimDisk::new(Image::from_files([("config", "old")]));
/// let temporary = disk.create("config.tmp")?;
/// disk.append(temporary, b"new")?;
/// disk.rename("config.tmp", "config")?;
///
/// let mut emptied = Vec::new();
/// search(disk.trace().unwrap(), &Options::default(), |state| {
///     if state.image().file("config").unwrap().is_empty() {
///         emptied.extend(state.models().iter());
///     }
///     ControlFlow::Continue(())
/// })?;
/// assert_eq!(emptied, [Model::Ext4, Model::Xfs, Model::Btrfs, Model::Posix]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn search(
    trace: &Trace,
    options: &Options,
    mut visit: impl FnMut(State) -> ControlFlow<()>,
) -> Result<Summary, InvalidTrace> {
    let history = Arc::new(History {
        models: options.models,
        ..History::new(trace, options.side_files.clone())?
    });
    let mut summary = Summary::default();
    if options.models.is_empty() {
        return Ok(summary);
    }
    let mut explorer = Explorer::new(&history, options);
    let coverage = explorer.explore();
    let all_tears = explorer.add_tears();
    for (model, coverage) in coverage {
        let all_tears = !model.tears() || all_tears && coverage == Coverage::Exhaustive;
        summary.models.push(ModelSummary {
            model,
            states: 0,
            tears: 0,
            coverage,
            all_tears,
        });
    }
    let mut found = explorer.found;
    for dropped in found.drain(options.states_max.min(found.len())..) {
        summary.count(&dropped, false);
    }
    found.sort_by_key(|found| found.walked.phase);

    let stretches = history.stretches(options.points.clone());
    let mut going = true;
    for found in found {
        summary.count(&found, going);
        if going {
            let Found { walked, models } = found;
            let first = stretches[stretches.partition_point(|it| it.phase < walked.phase)].first;
            let last = stretches[stretches.partition_point(|it| it.phase <= walked.phase) - 1].last;
            going = visit(State {
                history: history.clone(),
                walked,
                models,
                points: (first, last),
            })
            .is_continue();
        }
    }
    Ok(summary)
}

/// Whether a crash at `point` can leave exactly `image` under `model`, byte tears aside. The answer is exact
/// however many states the model has.
pub fn allows(
    trace: &Trace,
    model: Model,
    point: usize,
    image: &Image,
) -> Result<bool, InvalidTrace> {
    let history = History::new(trace, None)?;
    let digest = image.digest();
    let mut walker = Walker::new(&history);
    walker.target = Some(image);
    let mut odometer = Odometer::default();
    for window in history.windows(model, history.stretches(point..=point)[0], false) {
        loop {
            if walker
                .walk(window, &mut Strategy::Every(&mut odometer))
                .is_some_and(|found| found.all == digest)
            {
                return Ok(true);
            }
            if !odometer.advance() {
                break;
            }
        }
    }
    Ok(false)
}
