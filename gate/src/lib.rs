//! Checks a store against a model, through crashes, I/O faults, junk and races.
//!
//! For a store of your own, implement [`Subject`] and call [`Gate`] from a test. That is all that most
//! stores need.
//!
//! Underneath, the gate is a [`Matrix`]. Each row is a store, and each column a suite that explores
//! states and holds every one to the same four [properties](report::Property). A store whose files a
//! model can read may implement [`Layout`] and [`Workload`] itself, for named scenarios that are
//! searched whole, leases and the soak. The gate knows no store: it asks through these traits.

#![cfg_attr(
    not(feature = "loom"),
    allow(dead_code, reason = "some parts of a race serve only loom")
)]

mod action;
mod advice;
mod backend;
mod bugs;
mod case;
mod child;
mod command;
pub mod compare;
mod context;
mod env;
mod error;
mod explore;
mod finder;
mod fixed;
mod generate;
mod job;
mod judge;
mod kernel;
mod keys;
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
mod shrink;
mod signature;
pub mod sim;
mod subject;
mod subprocess;
mod suites;
mod syncs;
mod threads;
mod trial;
mod violation;
mod workload;

pub use crash_replay::explore::{Role, Version};
pub use crash_replay::{FaultKind, Model};

pub use bugs::{LastStep, PlantedBug};
pub use case::{Actor, Case, Damage, Edit, SetupStep, files};
pub use child::Launcher;
pub use command::{Command, Obstacle};
pub use context::Host;
pub use env::{Env, Handle};
pub use error::{Error, Result};
pub use explore::closure::Moves;
pub use fixed::FixedCase;
pub use generate::{Family, mutation, noise};
pub use kernel::KernelRun;
pub use layout::{Answer, Backend, Layout, Lease, Refusal};
pub use matrix::{Closed, Listing, Matrix};
pub use mount::{Files, Mount};
pub use report::{Profile, Report, Suite};
pub use row::Row;
pub use run::Run;
pub use saved::SavedFinding;
pub use subject::{Gate, Subject};
pub use suites::binary::CommandLine;
pub use suites::soak::{Record, Soak, SoakRun, SoakWrite};
pub use workload::{Closure, Effort, Race, RawInputs, Rehearsal, Sample, Scenario, Workload};
