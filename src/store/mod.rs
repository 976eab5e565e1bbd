//! The four layouts, and what they share. Each layout keeps the files of another program, its "original project", which
//! its page in the manual names. Each layer uses only those below it:
//!
//! | Layer | Modules | Knows |
//! | --- | --- | --- |
//! | Layouts | `queue`, `ledger`, `rows`, `events` | A protocol, and apart from it the original project's record rules |
//! | Shared formats | `jsonl`, `lease` | Files of lines, and the original projects' leases |
//! | Foundations | `disk`, `json`, `time` | Durable bytes and locks; JSON values; dates. None knows another |

pub(crate) mod disk;
#[cfg(feature = "events")]
pub mod events;
pub(crate) mod json;
pub(crate) mod jsonl;
pub(crate) mod lease;
pub mod ledger;
mod parallel;
#[cfg(test)]
#[cfg(feature = "verify")]
mod probe;
pub mod queue;
pub mod rows;
pub(crate) mod sizes;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;
pub(crate) mod time;
