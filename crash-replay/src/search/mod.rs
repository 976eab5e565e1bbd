//! The search for every state that a crash can leave.
//!
//! It yields only states that a requested model allows, each once for each phase, and calls itself exhaustive
//! only when it has yielded all of them, tears included.
//!
//! 1. [`build`] splits a trace into the cells and versions of a [`history`], and [`syncs`] marks which are durable.
//! 2. A [`cut`] fixes the crash point and how far the journal got; [`rules`] then bounds each cell.
//! 3. A [`walk`] picks one state within those bounds, as a [`strategy`] directs.
//! 4. [`listing`] repeats walks until it has every state of a model, unless they are too many; then [`sample`]
//!    plans walks for a few. [`states`] hands out both, the likeliest first.
//! 5. A search by [`shapes`] hands out the [`required`] states before any of those.

mod build;
mod choice;
mod cut;
mod fate;
mod history;
mod listing;
mod options;
mod page;
mod paths;
mod picker;
mod required;
mod rules;
mod sample;
mod shapes;
mod shrink;
mod spread;
mod state;
mod states;
mod strategy;
mod summary;
mod syncs;
mod tears;
mod walk;

use std::ops::ControlFlow;

use crate::{Image, InvalidTrace, Model, Trace};
pub use fate::Fate;
use history::History;
pub use options::{Options, SideFiles, SideMode, Tears};
pub(crate) use picker::Picker;
pub(crate) use required::Part;
pub use shrink::shrink;
pub(crate) use spread::{round_robin, spread};
pub use state::State;
pub use states::{StateSpace, States};
use strategy::{Odometer, Strategy};
pub use summary::{Coverage, ModelSummary, Summary};
use walk::Walker;

/// Visits each distinct pair of crash state and phase once, phase by phase and the simplest first, until `visit`
/// breaks. The same trace and options give the same visits.
///
/// It gathers the states before the first visit, to put them in that order. [`StateSpace`] makes them on demand.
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
    let space = StateSpace::new(trace, options)?;
    let mut states = space.states_as_listed();
    let mut gathered: Vec<State> = states.by_ref().collect();
    gathered.sort_by_key(|state| (state.phase(), state.is_tear(), !state.is_prefix()));

    let mut summary = states.summary();
    let mut unvisited = gathered.into_iter();
    _ = unvisited.try_for_each(&mut visit);
    unvisited.for_each(|state| summary.take_back(state.models(), state.is_tear()));
    Ok(summary)
}

/// Whether a crash at `point` can leave exactly `image` under `model`, tears aside. The answer is exact
/// however many states the model has.
pub fn allows(
    trace: &Trace,
    model: Model,
    point: usize,
    image: &Image,
) -> Result<bool, InvalidTrace> {
    let history = History::new(trace, model.into(), None)?;
    let wanted = image.digest();
    let mut walker = Walker::new(&history);
    walker.target = Some(image);
    let mut odometer = Odometer::default();
    let stretch = history.stretches(point..=point)[0];
    for cut in history.cuts(model, stretch, false) {
        loop {
            let found = walker.walk(cut, &mut Strategy::Every(&mut odometer));
            if found.is_some_and(|digests| digests.all == wanted) {
                return Ok(true);
            }
            if !odometer.advance() {
                break;
            }
        }
    }
    Ok(false)
}
