//! Races between unmodified programs: running their calls on the data in one order after another.
//!
//! [`Check::race`](crate::check::Check::race) judges each order by the serial ones. [`Race`] leaves that to you.

// footprint   what a call touches, and whether two calls conflict
// turn        the schedule that a run is given, and the turns that it really took
// search      which schedule comes next: the fewest preemptions first, and none that cannot differ
// slow_syncs  the same run with one command's syncs as late as they can be, for a crash to find
// explain     what kind of race a failing run shows
// order       that run as columns
//
// The scheduler that plays a schedule is part of the recorder, in `record/schedule`.
mod explain;
mod footprint;
mod in_place;
mod order;
mod search;
mod slow_syncs;
mod turn;

pub(crate) use explain::{Wrong, explain};
pub(crate) use footprint::{Footprint, Mode, Resource};
pub use in_place::{Explored, Race, RaceRun};
pub use order::{Order, Row};
pub(crate) use search::{Branch, Orders};
pub(crate) use turn::{
    Call, Choice, Ending, LockKind, PATIENCE_MIN, Played, Rules, Turn, Verb, preemptions,
};

/// `A` for the first command, `B` for the second.
pub(crate) fn letter(command: usize) -> char {
    char::from(b'A' + command as u8)
}
