//! The layouts. Each keeps its mechanism apart from the original project's record rules.

#[cfg(feature = "events")]
pub mod events;
pub mod ledger;
pub mod queue;
pub mod rows;
