//! The persistence models: which states of the disk a crash may leave.
//!
//! A model is one row of [`table`], and the search reads nothing about a model but that row.

mod set;
mod table;

pub use set::ModelSet;
pub(crate) use table::{CutBytes, Growth, Journal};
pub use table::{Model, UnknownModel};
