//! I/O errors to inject into a recorded program.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way in which a call can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// A call that needs space returns `ENOSPC`.
    NoSpace,
    /// A call that changes a file or a name returns `EIO`.
    Io,
    /// A write takes about half of its bytes. If the fault lasts, every later write returns `ENOSPC`.
    ShortWrite,
    /// A sync returns `EIO`, and no later sync covers the pages that it should have written.
    FailedSync,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoSpace => "ENOSPC",
            Self::Io => "EIO",
            Self::ShortWrite => "a short write",
            Self::FailedSync => "a failed sync",
        })
    }
}

/// One fault at one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// Where: counted from 0, among the calls that can fail.
    pub call: usize,
    /// Whether every later call that can fail in this way does so too.
    pub lasting: bool,
}

impl Fault {
    /// What happens to the call at `position`, which can fail in the ways listed.
    pub(crate) fn at(
        self,
        position: usize,
        possible: &[FaultKind],
        is_write: bool,
    ) -> Option<FaultKind> {
        let kind = match self.kind {
            kind if position == self.call => kind,
            _ if position < self.call || !self.lasting => return None,
            // A full disk still renames, and that is how a partial file comes to replace a whole one.
            FaultKind::ShortWrite if !is_write => return None,
            FaultKind::ShortWrite => FaultKind::NoSpace,
            kind => kind,
        };
        possible.contains(&kind).then_some(kind)
    }
}

/// A call on the data directory into which a fault can be injected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FallibleCall {
    /// How many operations the trace held when it began.
    pub point: usize,
    /// The ways in which it can fail.
    pub faults: &'static [FaultKind],
}
