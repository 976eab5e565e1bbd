//! JSON Lines framing, and JSON as JavaScript reads and prints it.
//!
//! The layouts are shared with JavaScript programs, whose output `serde_json` cannot always hold:
//! it refuses lone surrogates and `1e999`, and orders members differently.

mod batch;
mod lines;
mod members;
mod parts;
mod plain;
mod scan;
mod text;
mod value;

pub use batch::Batch;
pub(crate) use lines::{BOM, LINE_BYTES_MAX, Line, Lines, as_text, is_blank, refuse_other_formats};
pub(crate) use members::{Members, indented};
pub(crate) use parts::{line_parts, read_parts};
pub(crate) use scan::{Frame, Raw, Syntax, scan_object};
pub(crate) use text::Text;
pub(crate) use value::{Json, Object};
