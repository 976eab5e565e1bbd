//! Checks a store against a model, through crashes, I/O faults, junk and races.
//!
//! The gate is a matrix. Each row is a store, described by a [`Layout`] and a [`Workload`]. Each
//! column is a suite that explores states, and holds every one of them to the same four
//! [properties](report::Property). A run ends in a [`Report`].
//!
//! The gate knows no store: what it needs to know of one, it asks through these traits.

mod backend;
mod bugs;
mod case;
mod child;
pub mod compare;
mod context;
mod env;
mod error;
mod generate;
mod job;
mod judge;
mod kernel;
mod layout;
mod matrix;
mod mount;
mod panics;
mod plan;
mod rehearsal;
pub mod report;
mod row;
mod run;
mod saved;
mod serve;
mod session;
pub mod sim;
mod subprocess;
mod suites;
mod threads;
mod trial;
mod violation;
mod workload;

pub use bugs::{LastStep, PlantedBug};
pub use case::{Actor, Case, Damage, Edit, SetupStep, files};
pub use child::Launcher;
pub use context::Host;
pub use env::{Env, Handle};
pub use error::{Error, Result};
pub use generate::{Family, mutation, noise};
pub use kernel::KernelRun;
pub use layout::{Answer, Backend, Layout, Lease};
pub use matrix::{Listing, Matrix};
pub use mount::{Files, Mount};
pub use report::{Profile, Report, Suite};
pub use row::Row;
pub use run::Run;
pub use saved::SavedFinding;
pub use suites::binary::CommandLine;
pub use suites::soak::{Record, Soak, SoakRun, SoakWrite};
pub use workload::{Effort, Race, RawInputs, Rehearsal, Sample, Scenario, Workload};
