//! Which line of the user's program made a recorded call.
//!
//! - A stack is taken while its task is stopped at the call, and travels with the operation as a [`Caller`].
//! - Debug information, source maps and source files are read only for the operations of a finding.
//! - Nothing here returns an error, and no state is judged by a [`Caller`]. It only helps to group like calls.

#[cfg(all(
    feature = "check",
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod linux;
mod listing;
mod source;

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

#[cfg(all(
    feature = "check",
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
pub(crate) use linux::{Callers, NODE_HOOK, NODE_HOOK_NAME, Operand, Position, Task};
pub use listing::Listing;
pub use source::Source;

/// A language in which a fix can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Or C++.
    C,
    Go,
    JavaScript,
    Python,
    Rust,
    Shell,
}

/// What a stack says, once it has been looked up.
#[derive(Default)]
pub(crate) struct Origin {
    /// The user's own frame, or else the command; then the library's frame, if the call came from one.
    pub sources: Vec<Source>,
    pub language: Option<Language>,
}

trait Stack: Send + Sync + RefUnwindSafe {
    fn origin(&self) -> Origin;

    /// A number for its innermost calls, which costs no look-up.
    fn site(&self) -> u64;

    /// Its command line, if it is of a stock command such as `sed`, whose code no user changes.
    fn file_command(&self) -> Option<&str>;
}

/// Who made an operation, if that is known. It is no part of the operation's meaning: all callers are equal.
#[derive(Clone, Default)]
pub struct Caller(Option<Arc<dyn Stack>>);

impl Caller {
    /// Whether both are known, and are of the very same call.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let both = self.0.as_ref().zip(other.0.as_ref());
        both.is_some_and(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
    }

    /// Equal for two calls from the same place in the code.
    pub(crate) fn site(&self) -> u64 {
        self.0.as_ref().map_or(0, |it| it.site())
    }

    pub(crate) fn file_command(&self) -> Option<&str> {
        self.0.as_ref()?.file_command()
    }

    pub(crate) fn origin(&self) -> Origin {
        self.0.as_ref().map(|it| it.origin()).unwrap_or_default()
    }
}

impl PartialEq for Caller {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Caller {}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Caller")
    }
}
