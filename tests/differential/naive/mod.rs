//! The naive judge: the manual's rules, followed as plainly as possible.
//!
//! It lists every state of every model at every crash point, and judges each one afresh. It was
//! written from the manual and uses nothing of `crash-replay`, so that a
//! mistake in the search or in a cache cannot be in here too.

mod contents;
mod history;
mod model;
mod names;
mod refusals;
mod states;
mod verdict;

pub use history::History;
pub use model::Model;
pub use refusals::{Force, Reason, Refusal};
pub use states::{Bounds, CrashState, crash_states, moments};
pub use verdict::{Judge, Verdict, Worst};
