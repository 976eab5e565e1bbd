//! Times of files, as exact as the kernel keeps them.
//!
//! Programs compare modification times to validate caches and locks, so a copy with rounded times would
//! behave differently from its original.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const NS_PER_MS: i128 = 1_000_000;
const NS_PER_SECOND: i128 = 1_000_000_000;

/// A moment, in nanoseconds since 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "Saved", from = "Saved")]
pub struct Timestamp(i128);

impl Timestamp {
    /// This many milliseconds after the start of 1970.
    pub fn from_ms(ms: i64) -> Self {
        Self(i128::from(ms) * NS_PER_MS)
    }

    /// The modification time of a real file.
    pub fn modified(metadata: &Metadata) -> Self {
        Self(i128::from(metadata.mtime()) * NS_PER_SECOND + i128::from(metadata.mtime_nsec()))
    }

    /// The time on this machine's clock.
    pub fn now() -> Self {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(elapsed.as_nanos() as i128)
    }

    /// Whole milliseconds since 1970, rounded down.
    pub fn ms(self) -> i64 {
        self.0.div_euclid(NS_PER_MS) as i64
    }

    pub(crate) fn plus_ns(self, ns: i128) -> Self {
        Self(self.0 + ns)
    }

    /// Nanoseconds since 1970.
    pub fn ns(self) -> i128 {
        self.0
    }
}

impl From<Timestamp> for SystemTime {
    fn from(Timestamp(ns): Timestamp) -> Self {
        let seconds = (ns.abs() / NS_PER_SECOND) as u64;
        let distance = Duration::new(seconds, (ns.abs() % NS_PER_SECOND) as u32);
        if ns < 0 {
            Self::UNIX_EPOCH - distance
        } else {
            Self::UNIX_EPOCH + distance
        }
    }
}

/// Milliseconds, with the nanoseconds past them if there are any.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Saved {
    Whole(i64),
    Fractional(i64, u32),
}

impl From<Timestamp> for Saved {
    fn from(time: Timestamp) -> Self {
        match time.0.rem_euclid(NS_PER_MS) {
            0 => Self::Whole(time.ms()),
            ns => Self::Fractional(time.ms(), ns as u32),
        }
    }
}

impl From<Saved> for Timestamp {
    fn from(saved: Saved) -> Self {
        match saved {
            Saved::Whole(ms) => Self::from_ms(ms),
            Saved::Fractional(ms, ns) => Self(Self::from_ms(ms).0 + i128::from(ns)),
        }
    }
}
