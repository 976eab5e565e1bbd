//! The columns of the gate's matrix. Each suite is generic over layouts.
//!
//! A suite only explores: it reaches states, and hands each to a `Judge` or a `Session`. Whenever it
//! tries less than all that is within its bounds, it says so in the [`tally`].

mod account;
pub(crate) mod binary;
pub(crate) mod crash;
mod diagnosis;
pub(crate) mod failed_reads;
pub(crate) mod faults;
pub(crate) mod fuzz;
pub(crate) mod locks;
pub(crate) mod model;
pub(crate) mod soak;
pub(crate) mod states;
pub(crate) mod survey;
pub(crate) mod tally;
