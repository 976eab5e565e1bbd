//! Enumerates the disk states that a crash can leave, for any recorded program.
//!
//! A [`Trace`] is a starting [`Image`] and the operations made on it. Each [`Model`] says which of those
//! operations a crash may undo.

mod bytes;
mod image;
mod model;
mod sim_disk;
mod trace;

pub use bytes::{Content, Digest, Name, PAGE_BYTES};
pub use image::{Body, Change, Entry, FILE_BYTES_MAX, Image, Ino, Kind, Node};
pub use model::{Model, ModelSet, UnknownModel};
pub use sim_disk::{SimDisk, Stat};
pub use trace::{InvalidTrace, Mark, Op, OpKind, Trace};
