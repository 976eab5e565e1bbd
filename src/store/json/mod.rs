//! JSON as JavaScript reads and prints it.
//!
//! The layouts are shared with JavaScript programs, whose output `serde_json` cannot always hold:
//! it refuses lone surrogates and `1e999`, and orders members differently.

mod fast_path;
mod members;
mod number;
mod scan;
mod text;
mod value;

pub(crate) use members::{Members, indented};
pub(crate) use number::{Decimal, expect_exact_numbers};
pub(crate) use scan::{Frame, Raw, Syntax, scan_object};
pub(crate) use text::Text;
pub(crate) use value::{Json, Object, is_safe_integer};
