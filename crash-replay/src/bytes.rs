//! Shared byte strings (file contents and names) and their digests.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// The unit in which file contents reach the disk.
pub const PAGE_BYTES: u64 = 4096;

/// A 128-bit fingerprint. It resists accidents, not adversaries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub(crate) fn of(bytes: &[u8], seed: u64) -> Self {
        Self(xxh3_128_with_seed(bytes, seed))
    }

    /// Trailing zeros count for nothing, so growing a file leaves the digests of its pages alone.
    pub(crate) fn of_page(bytes: &[u8], index: u64) -> Self {
        bytes
            .iter()
            .rposition(|byte| *byte != 0)
            .map_or(Self(0), |last| Self::of(&bytes[..=last], index))
    }

    pub(crate) fn of_len(len: u64) -> Self {
        Self::of(b"length", len)
    }

    /// Digests of parts are summed, so that one part can be swapped without visiting the others.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }

    /// Binds two digests together, in order.
    pub(crate) fn joined(self, other: Self, seed: u64) -> Self {
        Self::of(
            [self.0.to_le_bytes(), other.0.to_le_bytes()].as_flattened(),
            seed,
        )
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Bytes that are cheap to clone and remember their digest. Dereferences to `[u8]`.
#[derive(Clone, Default)]
pub struct Content(Arc<Digested>);

#[derive(Clone, Default)]
struct Digested {
    bytes: Vec<u8>,
    digest: OnceLock<Digest>,
}

impl Content {
    /// The sum of the digests of its length and its pages.
    #[doc(hidden)]
    pub fn digest(&self) -> Digest {
        *self.0.digest.get_or_init(|| {
            let pages = self.chunks(PAGE_BYTES as usize).zip(0..);
            let len = Digest::of_len(self.len() as u64);
            pages.fold(len, |sum, (page, index)| {
                sum.plus(Digest::of_page(page, index))
            })
        })
    }

    /// As much of page `index` as there is.
    pub(crate) fn page(&self, index: u64) -> &[u8] {
        self.chunks(PAGE_BYTES as usize)
            .nth(index as usize)
            .unwrap_or_default()
    }

    /// The bytes, copied first if anyone shares them.
    pub(crate) fn edit(&mut self) -> &mut Vec<u8> {
        let own = Arc::make_mut(&mut self.0);
        own.digest.take();
        &mut own.bytes
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Digested {
            bytes,
            digest: OnceLock::new(),
        }))
    }
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl Deref for Content {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl Eq for Content {}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_MAX: usize = 80;
        write!(
            f,
            "\"{}\" ({} bytes)",
            self[..self.len().min(SHOWN_MAX)].escape_ascii(),
            self.len()
        )
    }
}

/// One component of a path, or the target of a symbolic link. Dereferences to [`OsStr`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<OsStr>);

impl Name {
    /// Any bytes are accepted here; an [`Image`](crate::Image) refuses those that cannot name a file.
    pub fn new(name: impl AsRef<OsStr>) -> Self {
        Self(name.as_ref().into())
    }
}

impl Deref for Name {
    type Target = OsStr;
    fn deref(&self) -> &OsStr {
        &self.0
    }
}

impl Borrow<OsStr> for Name {
    fn borrow(&self) -> &OsStr {
        self
    }
}

/// Saved traces percent-encode their bytes, which leaves text readable.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    Ok(percent_decode_str(&String::deserialize(deserializer)?).collect())
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&percent_encode(self, ESCAPED))
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(deserializer).map(Self::from)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&percent_encode(self.as_bytes(), ESCAPED))
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(deserializer).map(|bytes| Self::new(OsStr::from_bytes(&bytes)))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}
