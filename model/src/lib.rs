//! Reference models of crashgate's four layouts: pure, in memory and never tuned.
//!
//! They are written from the format descriptions alone and share no code with the store, down to the JSON
//! parser and the calendar, so that the two cannot share a bug. No input makes them panic.
//!
//! In every JSON Lines layout:
//! - One leading byte order mark of a file is skipped.
//! - A line of only JavaScript whitespace is blank, and is not damage.
//! - A line is damage if it is not UTF-8, not strict JSON, not an object, or nested deeper than 256 levels.
//!   Each array or object is a level, and the line's own object is the first.

mod append;
pub mod events;
mod format;
mod json;
pub mod ledger;
mod lines;
pub mod queue;
pub mod rows;
mod time;

pub use append::Earlier;
pub use format::Format;
pub use lines::DamagedLine;

/// The files of a store, by relative path with `/` between the parts.
pub type Files = std::collections::BTreeMap<String, Vec<u8>>;
