//! The two ways into the recorder that need no sandbox, on every platform.

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
pub(crate) use crate::record::race_in_place;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
pub use crate::record::record_in_place as record;
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
pub(crate) use unsupported::race_in_place;
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
pub use unsupported::record;

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
mod unsupported {
    use std::path::Path;

    use crate::race::{Choice, Played, Rules};
    use crate::script::Script;
    use crate::{Faults, NoVerdict, Program, Recording};

    /// Would record a program, but this platform has no recorder.
    ///
    /// # Errors
    /// Always [`NoVerdict::Unsupported`].
    pub fn record(
        _: impl AsRef<Path>,
        _: &Program,
        _: impl Into<Faults>,
    ) -> Result<Recording, NoVerdict> {
        Err(NoVerdict::Unsupported)
    }

    pub(crate) fn race_in_place(
        _: &Path,
        _: &Script,
        _: Rules,
        _: &[Choice],
    ) -> Result<Played, NoVerdict> {
        Err(NoVerdict::Unsupported)
    }
}
