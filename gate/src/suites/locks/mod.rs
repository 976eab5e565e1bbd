//! The locks suite: processes that work on one store at once.
//!
//! Each outcome must be one that the model gives for some order of whole operations. A store on the
//! simulated disk is interleaved at every file call ([`race`]); any other only between operations
//! ([`turns`]).

mod foreign;
mod linearize;
mod race;
mod scheduler;
mod turns;

pub(crate) use self::race::race;
pub(crate) use self::scheduler::bounds;
pub(crate) use self::turns::every_order;
