//! The gate: a matrix of subjects (the layouts) by suites.
//!
//! A [`subject`] says how to drive one store and its model. The [`plan`] turns it into [`job`]s, each
//! a [`trial`] of some [`case`]s. The [`suites`] explore states, and every state ends up in a
//! [`session`], which asserts the four properties. The [`gate`] gathers the counts.

mod apart;
mod case;
pub(crate) mod child;
mod context;
pub mod fuzz;
mod gate;
mod generate;
mod job;
mod judge;
mod kernel;
mod layout;
mod linearize;
mod plan;
mod plants;
mod profile;
mod saved;
mod session;
#[cfg(feature = "cli")]
pub(crate) mod soak;
mod speed;
mod stage;
mod subject;
mod subjects;
mod suites;
mod trial;
mod violation;

pub(crate) use gate::{Gate, save_findings};
pub(crate) use kernel::KernelRun;
pub(crate) use saved::{FINDING_FILE, SavedFinding};
pub use speed::time_replay;
#[cfg(test)]
pub(crate) use stage::{DEAD_PID, FOREIGN_PID, HOST, Machine};
pub(crate) use subjects::{LAYOUTS, layout_named};
