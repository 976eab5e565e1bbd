//! Shared byte strings: the contents of files, their names, and digests of both.
//!
//! A search holds thousands of nearly equal trees at once, so all of these are cheap to clone.

mod content;
mod digest;
mod extents;
mod name;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serializer};

pub use content::Content;
pub use digest::Digest;
pub use name::Name;

/// The unit in which file contents reach the disk.
pub const PAGE_BYTES: u64 = 4096;

/// Saved traces percent-encode their bytes, which leaves text readable.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

fn encode<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&percent_encode(bytes, ESCAPED))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    Ok(percent_decode_str(&text).collect())
}
