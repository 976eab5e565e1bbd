//! The layouts. Each keeps its mechanism apart from the original project's record rules.

pub(crate) mod disk;
#[cfg(feature = "events")]
pub mod events;
pub(crate) mod json;
pub mod ledger;
mod parallel;
pub mod queue;
pub mod rows;
