//! Checks the models against the running kernel.
//!
//! A [`RealDisk`] is a real file system on a loop device. A trace is played onto it, and the device's backing
//! file is copied at chosen points, which is what a power cut would leave. A [`Tally`] then asks whether the
//! model allows each state that was found. A cut can prove a model too strict, never too loose.

#[cfg_attr(
    all(target_os = "linux", target_arch = "x86_64"),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "unsupported.rs"
)]
mod platform;
mod tally;
mod workloads;

use std::io;

use serde::{Deserialize, Serialize};

use crate::{Image, InvalidTrace, Model, Trace};
pub use tally::{Outside, Tally};
pub use workloads::{Litmus, litmus, random_trace};

/// The models that a real file system stands behind.
pub const FILE_SYSTEMS: [Model; 4] = [Model::Ext4Journal, Model::Ext4, Model::Xfs, Model::Btrfs];

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KernelError {
    /// This machine cannot do it: no root, no loop devices, or no such file system.
    #[error("{0}")]
    Skipped(String),
    /// It broke down partway.
    #[error(transparent)]
    Failed(#[from] io::Error),
    /// The trace is wrong.
    #[error(transparent)]
    Trace(#[from] InvalidTrace),
}

/// What one power cut left.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cut {
    /// The number of operations that had returned.
    pub point: usize,
    /// The files, after the kernel recovered the file system.
    pub image: Image,
    /// The background work that was provoked before it, in words.
    pub provoked: Vec<String>,
}

/// A real file system on disk images of its own.
pub struct RealDisk(platform::Rig);

impl RealDisk {
    /// Formats an image for one of [`FILE_SYSTEMS`], and lends it to `work` on another thread.
    ///
    /// That thread has its own mount namespace, so no other process sees the mounts, and the kernel unmounts
    /// and detaches them even if this process is killed.
    pub fn with<T: Send>(
        file_system: Model,
        work: impl FnOnce(&Self) -> Result<T, KernelError> + Send,
    ) -> Result<T, KernelError> {
        platform::Rig::with(file_system, |rig| work(&Self(rig)))
    }

    /// Plays a trace on a fresh file system and cuts the power at each of `points`, which may repeat.
    ///
    /// In between, writeback of single pages and journal commits are provoked as `seed` decides, since an idle
    /// system would keep nothing. A failed sync is left out, and a sync of a range covers the whole file.
    pub fn cut(&self, trace: &Trace, points: &[usize], seed: u64) -> Result<Vec<Cut>, KernelError> {
        trace.end()?;
        let mut points: Vec<usize> = points
            .iter()
            .map(|point| trace.ops.len().min(*point))
            .collect();
        points.sort_unstable();
        Ok(self.0.cut(trace, &points, seed)?)
    }
}

/// The release of the running kernel, as `uname -r` prints it.
pub fn kernel_release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}
