//! Enumerates the disk states that a crash can leave.
//!
//! - [`check::Check`] records an unmodified program, and judges each state on real files.
//! - [`SimDisk`] records your own Rust code in memory, and [`search`] visits each state of that [`Trace`].
//! - [`explore`] searches sequences of operations, faults, kills and power cuts, for any system that gives traces.
//!
//! Each [`Model`] says which operations a crash may undo. What these pages show stays compatible from one
//! release to the next.

#![cfg_attr(
    not(feature = "check"),
    allow(
        dead_code,
        unused_imports,
        reason = "parts of the recorder and the diagnosis serve only `check`"
    )
)]

mod bytes;
#[cfg(feature = "check")]
pub mod check;
pub mod conformance;
mod continuation;
mod diagnose;
pub mod explore;
mod fault;
mod finding;
mod image;
mod ino;
mod model;
mod no_verdict;
mod op;
mod origin;
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64")
    )),
    allow(dead_code, reason = "only the recorder follows such changes")
)]
mod outside;
#[cfg(any(target_os = "linux", feature = "check"))]
mod poison;
mod program;
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64")
    )),
    allow(dead_code, unused_imports, reason = "only the recorder makes turns")
)]
pub mod race;
mod real_files;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod record;
mod recorder;
mod recording;
#[cfg(feature = "check")]
mod sandbox;
mod scratch;
mod script;
mod search;
mod sim_disk;
mod site;
mod survey;
mod syscall;
mod text;
mod timestamp;
mod trace;

pub use bytes::{Content, Digest, Name, PAGE_BYTES};
pub use diagnose::{Diagnosis, Explained, diagnose};
pub use fault::{CallClass, FallibleCall, Fault, FaultKind, Faults};
pub use finding::{Excerpt, FINDING_FILE, Failure, FileView, Finding, Harm, Proof, Step, Verdict};
pub use image::{Attributes, Body, Change, FILE_BYTES_MAX, Image, Kind, Node, Special};
pub use ino::{Entry, Ino};
pub use model::{Model, ModelSet, UnknownModel};
pub use no_verdict::NoVerdict;
pub use op::{Mark, Op, OpKind};
pub use origin::{Caller, Listing, Source};
pub use program::{Exit, Output, Program};
pub use recorder::record;
pub use recording::{RECORDED_BYTES_MAX, RECORDED_OPS_MAX, Recording};
#[cfg(feature = "check")]
pub use sandbox::{Containment, Isolation};
pub use scratch::scratch_dir;
pub use script::{Run, ServerFailure};
pub use search::{
    Coverage, Fate, ModelSummary, Options, SideFiles, SideMode, State, StateSpace, States, Summary,
    Tears, allows, search, shrink,
};
pub use sim_disk::{LockId, LockMode, SimDisk, Stat};
pub use survey::{Judge, JudgedStates, Judgement, ModelOutcome, Rejected, ShapeCounts};
pub use syscall::Syscall;
pub use timestamp::Timestamp;
pub use trace::{InvalidTrace, Trace};
