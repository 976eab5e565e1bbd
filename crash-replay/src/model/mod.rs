//! The persistence models: which states of the disk a crash may leave.
//!
//! A model is one row of [`table`], and that row alone decides which states the search makes for it. A kill is the
//! exception: its states are the prefixes of the run, which every model allows.

mod set;
mod table;

pub use set::ModelSet;
pub(crate) use table::{Growth, Journal, Zeroing};
pub use table::{Model, UnknownModel};
