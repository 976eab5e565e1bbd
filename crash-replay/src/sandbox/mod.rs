//! Private copies of a directory, in which commands meet crash states.
//!
//! A command that runs in a sandbox changes only the copy, a private view of the home and temporary
//! folders, and the paths that the user has allowed. What it sees depends on the state alone, and not
//! on the sandbox or on the states that were there before.

mod opened;
mod settings;
mod size;

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
#[path = "unsupported.rs"]
mod platform;

pub(crate) use opened::Opened;
pub(crate) use platform::{Sandbox, Sandboxes};
pub(crate) use settings::Settings;
pub use settings::{Containment, Isolation};
pub(crate) use size::refuse_if_too_large;
