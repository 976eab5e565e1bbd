//! A store's own threads, such as one that flushes or compacts, beside the thread that makes its operations.
//!
//! A real process plays the whole case beside the model. The recorder lets its threads make their calls on the
//! files one at a time, in an order that a seed chooses, so a race between them shows again under that seed.

use std::io;
use std::path::PathBuf;

use crash_replay::Image;
use crash_replay::race::{Race, RaceRun};
use serde::{Deserialize, Serialize};

use super::tally::{Tally, digest_within};
use crate::case::Case;
use crate::child::{WorkKind, ended_early, replies, reply};
use crate::context::Context;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::session::Session;
use crate::violation::{Circumstance, Stop};

/// An account shows so many of the last calls at which the threads met.
const CALLS_SHOWN_MAX: usize = 24;

/// The work of the process.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Player<L: Layout> {
    /// Without its files, which are below `top` already.
    case: Case<L>,
    top: PathBuf,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Began,
    Finished(Result<(), Stop>),
}

/// Plays the case in so many `orders`. A violation that some of them show and others do not is put down to a race.
pub(crate) fn in_seeded_orders<L: Layout>(
    case: &Case<L>,
    orders: u64,
    seed: u64,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    tally.is_sampled = true;
    let (mut has_passed, mut failure) = (false, None);
    for order in 0..orders {
        let run = play(case, seed.wrapping_add(order), context)?;
        tally
            .cases
            .push(digest_within(case.digest(), run.id().0.to_le_bytes()));
        let had_a_choice = run.had_a_choice();
        match verdict(&run) {
            Ok(()) => has_passed = true,
            Err(stop) if tally.passes_over(&stop, &context.scope) => {}
            Err(stop) if stop.is_worth_shrinking() => _ = failure.get_or_insert((stop, run)),
            Err(stop) => return Err(stop),
        }
        if !had_a_choice || (has_passed && failure.is_some()) {
            break;
        }
    }
    let Some((stop, run)) = failure else {
        return Ok(());
    };
    let stop = stop.in_state(Some(run.files().clone()));
    Err(stop.amend(|violation| {
        if has_passed {
            violation.circumstance = Some(Circumstance::OrderOfThreads);
            violation.account.extend(last_calls(&run));
        }
    }))
}

fn play<L: Layout>(case: &Case<L>, seed: u64, context: &Context) -> Result<RaceRun, Stop> {
    let mount = Mount::scratch(&Image::default()).map_err(Stop::unable)?;
    let player = Player {
        case: Case {
            files: Default::default(),
            ..case.clone()
        },
        top: mount.top().into(),
    };
    let child = context.child(WorkKind::Sequence, &player)?;
    let race = Race::new([child.program().timeout(context.patience_for_a_call())]);
    let run = race.run_threads(mount.top(), &case.image(), seed);
    context.go_on()?;
    run.map_err(Stop::unable)
}

fn verdict(run: &RaceRun) -> Result<(), Stop> {
    let output = &run.outputs()[0];
    match replies(&output.stdout)?.pop() {
        Some(Reply::Finished(verdict)) => verdict,
        last => Err(ended_early(output.exit, &output.stderr, last.is_some())),
    }
}

fn last_calls(run: &RaceRun) -> Vec<String> {
    let mut order = run.order();
    order
        .rows
        .drain(..order.rows.len().saturating_sub(CALLS_SHOWN_MAX));
    let heading = "another order of the store's threads passes; this one ends in these calls:";
    let columns = order.to_string();
    [heading]
        .into_iter()
        .chain(columns.lines().skip(1))
        .map(String::from)
        .collect()
}

impl<L: Layout> Player<L> {
    /// The child's side.
    pub(crate) fn serve(self, context: &Context) -> io::Result<()> {
        reply(&Reply::Began)?;
        let session = Session::start(&self.case.layout, Mount::borrowed(self.top), context);
        let verdict = session.and_then(|mut session| session.play_to_the_end(&self.case.steps()));
        reply(&Reply::Finished(verdict))
    }
}
