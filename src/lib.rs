//! A file-backed store whose every write is checked against crashes, full disks and other
//! processes, and the gate that does the checking.
//!
//! ```
//! use crashgate::{Batch, queue::Queue};
//!
//! # let folder = tempfile::tempdir()?;
//! let queue = Queue::at(folder.path().join("jobs.jsonl")).keyed_by(["id"]);
//! queue.append(&Batch::from_lines([r#"{"id":1,"state":"new"}"#, r#"{"id":1,"state":"done"}"#]))?;
//! queue.compact()?;
//! assert_eq!(queue.read()?, [r#"{"id":1,"state":"done"}"#]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With `default-features = false` the crate is only the JSON Lines store.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "the other features use them")
)]

#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
pub mod cli;
mod error;
#[cfg(feature = "cli")]
mod report;
#[deny(clippy::disallowed_methods)]
mod store;
#[cfg(feature = "verify")]
pub mod subjects;

pub use error::{Error, Result};
#[cfg(feature = "events")]
pub use store::events;
pub use store::jsonl::Batch;
pub use store::ledger;
pub use store::queue;
pub use store::rows;
