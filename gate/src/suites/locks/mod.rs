//! The locks suite: processes that work on one store at once.
//!
//! Each outcome must be one that the model gives for some order of whole operations. A store on the
//! simulated disk is interleaved at every file call ([`race`]); any other only between operations
//! ([`turns`]).

mod foreign;
mod lapse;
mod linearize;
mod processes;
mod race;
mod scheduler;
mod turns;

pub(crate) use self::lapse::lapsing_lease;
pub(crate) use self::processes::two_real_processes;
pub(crate) use self::race::race;
pub(crate) use self::scheduler::bounds;
pub(crate) use self::turns::every_order;
