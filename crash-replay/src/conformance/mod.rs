//! Checks the models against the running kernel.
//!
//! A [`RealDisk`] is a real file system on a loop device. A trace is played onto it, and at chosen
//! points it is *cut*: the device's image is copied, and the copy is mounted as after a loss of
//! power. A [`Tally`] then asks whether the model allows each state that was found.
//!
//! A cut can prove a model too strict, never too loose. The copy holds every write that the device
//! completed, flushed or not, so it shows no torn sector and no reordering in a disk's cache.

mod cut;
mod error;
mod litmus;
#[cfg_attr(
    all(target_os = "linux", target_arch = "x86_64"),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "unsupported.rs"
)]
mod platform;
mod random;
mod tally;

use crate::{Model, Trace};
pub use cut::Cut;
pub use error::KernelError;
pub use litmus::{Litmus, litmus};
pub use random::random_trace;
pub use tally::{Outside, Tally};

/// The models that a real file system stands behind.
pub const FILE_SYSTEMS: [Model; 4] = [Model::Ext4Journal, Model::Ext4, Model::Xfs, Model::Btrfs];

/// A real file system on disk images of its own.
pub struct RealDisk(platform::LoopDisk);

impl RealDisk {
    /// Formats an image for one of [`FILE_SYSTEMS`], and lends it to `work` on another thread.
    ///
    /// That thread has its own mount namespace, so no other process sees the mounts, and the kernel
    /// unmounts and detaches them even if this process is killed.
    pub fn with<T: Send>(
        file_system: Model,
        work: impl FnOnce(&Self) -> Result<T, KernelError> + Send,
    ) -> Result<T, KernelError> {
        platform::LoopDisk::with(file_system, |disk| work(&Self(disk)))
    }

    /// Plays a trace on a fresh file system and cuts it at each of `points`, which may repeat. A
    /// point past the end stands for the end.
    ///
    /// In between, writeback of single pages and journal commits are provoked as `seed` decides,
    /// since an idle system would keep nothing. A failed sync is left out, and a sync of a range
    /// covers the whole file.
    pub fn cut(&self, trace: &Trace, points: &[usize], seed: u64) -> Result<Vec<Cut>, KernelError> {
        // An invalid trace is refused before anything is mounted.
        trace.end()?;
        let end = trace.ops.len();
        let mut points: Vec<usize> = points.iter().map(|point| end.min(*point)).collect();
        points.sort_unstable();
        Ok(self.0.cut(trace, &points, seed)?)
    }
}

/// The release of the running kernel, as `uname -r` prints it.
pub fn kernel_release() -> String {
    let system = rustix::system::uname();
    system.release().to_string_lossy().into_owned()
}
