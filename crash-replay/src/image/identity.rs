//! The inode numbers and the device by which commands know the files of a check, in whichever copy they meet them.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::{Image, Ino};

/// Files of the user's keep their numbers. Those that the program makes get these, and those that other commands
/// make get the next. They fit in 31 bits, and are high enough to be told from other numbers in a file.
const OF_PROGRAM: u64 = 1_900_000_000;
pub(crate) const OF_COMMANDS: Range<u64> = 1_950_000_000..2_000_000_000;
/// Major number 0, as for any file system with no disk, and a minor one that no host gets to.
const MADE_UP_DEVICE: u64 = 0xC6A0_0007;

/// What `stat` said of a starting file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub device: u64,
    pub number: u64,
}

impl Identity {
    pub fn of(real: &Metadata) -> Self {
        Self {
            device: real.dev(),
            number: real.ino(),
        }
    }
}

impl Image {
    pub(crate) fn number(&self, ino: Ino) -> u64 {
        // A file system below the data directory has numbers of its own, which may be taken already.
        let identity = self[ino].identity.filter(|it| it.device == self.device());
        identity.map_or(OF_PROGRAM + u64::from(ino.0), |it| it.number)
    }

    pub(crate) fn device(&self) -> u64 {
        self[Ino::ROOT]
            .identity
            .map_or(MADE_UP_DEVICE, |it| it.device)
    }
}
