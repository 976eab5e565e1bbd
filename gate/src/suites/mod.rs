//! The checks that are no search of the explorer: sequences with no failure, raw bytes, races, real processes
//! and the soak. Each is generic over layouts.
//!
//! A check only reaches states, and hands each to a `Judge` or a `Session`. Whenever it tries less than all that
//! is within its bounds, it says so in the [`tally`].

pub(crate) mod aborts;
pub(crate) mod binary;
pub(crate) mod failed_reads;
pub(crate) mod fuzz;
pub(crate) mod locks;
pub(crate) mod model;
pub(crate) mod own_threads;
pub(crate) mod soak;
pub(crate) mod survey;
pub(crate) mod tally;
#[cfg(feature = "check")]
pub(crate) mod through_check;
