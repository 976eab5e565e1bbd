//! JSON Lines, in batches and in files: what a line is, and how lines are read and added.
//!
//! Whatever a crash can leave in a file is a damaged line, which readers pass over and writers keep.
//! Only a file that is plainly something else is refused, and then it is left as it is.

mod append;
mod batch;
mod format;
mod lines;
mod parts;
mod read;

pub(crate) use append::{AppendSites, append};
pub use batch::Batch;
pub(crate) use format::{TELLING_LINES, refuse_other_formats};
pub(crate) use lines::{BOM, LINE_BYTES_MAX, Line, Lines, as_text, too_long};
pub(crate) use parts::{line_parts, read_parts};
pub(crate) use read::{OtherFormats, file_parts, for_each_line};
