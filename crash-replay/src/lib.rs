//! Enumerates the disk states that a crash can leave, for any recorded program.
//!
//! A [`Trace`] is a starting [`Image`] and the operations made on it. Each [`Model`] says which of those
//! operations a crash may undo.

mod bytes;
pub mod check;
#[doc(hidden)]
pub mod conformance;
mod continuation;
mod fault;
mod image;
mod model;
mod no_verdict;
#[cfg_attr(all(target_os = "linux", target_arch = "x86_64"), path = "linux/mod.rs")]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), path = "unsupported.rs")]
mod platform;
mod program;
mod recording;
mod sandbox;
mod search;
mod sim_disk;
mod trace;

pub use bytes::{Content, Digest, Name, PAGE_BYTES};
pub use fault::{FallibleCall, Fault, FaultKind};
pub use image::{Body, Change, Entry, FILE_BYTES_MAX, Image, Ino, Kind, Node};
pub use model::{Model, ModelSet, UnknownModel};
pub use no_verdict::NoVerdict;
pub use program::{Exit, OUTPUT_BYTES_MAX, Output, Program};
pub use recording::{RECORDED_BYTES_MAX, RECORDED_OPS_MAX, Recording, record};
pub use sandbox::scratch_dir;
pub use search::{
    Coverage, Fate, ModelSummary, Options, RestoreError, SavedState, SideFiles, SideMode, State, Summary,
    Tears, allows, search, shrink,
};
pub use sim_disk::{SimDisk, Stat};
pub use trace::{InvalidTrace, Mark, Op, OpKind, Trace};
