//! Fingerprints that tell states apart without comparing their bytes.
//!
//! The digest of a whole is the sum of the digests of its parts. One page or one file can therefore be
//! swapped for another without visiting the rest.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// A 128-bit fingerprint. It resists accidents, not adversaries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub(crate) fn of(bytes: &[u8], seed: u64) -> Self {
        Self(xxh3_128_with_seed(bytes, seed))
    }

    /// Trailing zeros count for nothing. Growing a file thus leaves the digests of its pages alone, and a
    /// hole has the same digest as zeros that were written.
    pub(crate) fn of_page(bytes: &[u8], index: u64) -> Self {
        match bytes.iter().rposition(|byte| *byte != 0) {
            Some(last) => Self::of(&bytes[..=last], index),
            None => Self(0),
        }
    }

    pub(crate) fn of_len(len: u64) -> Self {
        Self::of(b"length", len)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }

    /// Binds two digests together, in order.
    pub(crate) fn joined(self, other: Self, seed: u64) -> Self {
        let both = [self.0.to_le_bytes(), other.0.to_le_bytes()];
        Self::of(both.as_flattened(), seed)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hex = String::deserialize(deserializer)?;
        let value = u128::from_str_radix(&hex, 16).map_err(serde::de::Error::custom)?;
        Ok(Self(value))
    }
}
