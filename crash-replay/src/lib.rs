//! Enumerates the disk states that a crash can leave.
//!
//! - [`check::Check`] records an unmodified program, and judges each state on real files.
//! - [`SimDisk`] records your own Rust code in memory, and [`search`] visits each state of that [`Trace`].
//!
//! Each [`Model`] says which operations a crash may undo. What these pages show stays compatible from one
//! release to the next. Items hidden from them serve `crashgate` alone, and may change.

mod bytes;
pub mod check;
#[doc(hidden)]
pub mod conformance;
mod continuation;
mod fault;
mod image;
mod model;
mod no_verdict;
#[cfg_attr(
    all(target_os = "linux", target_arch = "x86_64"),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "unsupported.rs"
)]
mod platform;
mod program;
mod recording;
mod sandbox;
mod search;
mod sim_disk;
mod trace;

pub use bytes::{Content, Name};
pub use fault::{Fault, FaultKind};
pub use image::{Image, Ino, Kind};
pub use model::{Model, ModelSet, UnknownModel};
pub use no_verdict::NoVerdict;
pub use program::Program;
pub use search::{Coverage, Fate, ModelSummary, Options, State, Summary, Tears, search, shrink};
pub use sim_disk::{SimDisk, Stat};
pub use trace::{InvalidTrace, Mark, Trace};

#[doc(hidden)]
pub use {
    bytes::{Digest, PAGE_BYTES},
    fault::FallibleCall,
    image::{Body, Change, Entry, FILE_BYTES_MAX, Node},
    program::{Exit, Output},
    recording::{RECORDED_BYTES_MAX, RECORDED_OPS_MAX, Recording, record},
    sandbox::scratch_dir,
    search::{SideFiles, SideMode, allows},
    trace::{Op, OpKind},
};
