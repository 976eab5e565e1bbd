//! Races between unmodified programs: running their calls on the data in one order after another.
//!
//! ```text
//! footprint   what a call touches, and whether two calls conflict
//! turn        the schedule that a run is given, and the turns that it really took
//! search      which schedule comes next: the fewest preemptions first, and none that cannot differ
//! explain     what kind of race a failing run shows
//! order       that run as columns
//! ```
//!
//! Nothing here starts a process. The recorder's scheduler plays a schedule, and the caller judges the result.

mod explain;
mod footprint;
mod order;
mod search;
mod turn;

pub(crate) use explain::{Wrong, explain};
pub(crate) use footprint::{Footprint, Mode, Resource};
pub use order::{Order, Row};
pub(crate) use search::{Branch, Orders};
pub(crate) use turn::{Call, Choice, Ending, LockKind, Played, Rules, Turn, Verb, preemptions};

/// `A` for the first command, `B` for the second.
pub(crate) fn letter(command: usize) -> char {
    char::from(b'A' + command as u8)
}
