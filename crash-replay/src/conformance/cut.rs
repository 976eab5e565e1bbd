//! What a real file system holds after a cut.

use serde::{Deserialize, Serialize};

use crate::Image;

/// What one cut left: a copy of the disk image, as a loss of power would leave the disk.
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
