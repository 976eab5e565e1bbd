//! The layouts. Each keeps its mechanism apart from the original project's record rules.

pub mod ledger;
pub mod queue;
