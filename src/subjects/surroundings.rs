//! Kernels and file systems that behave as they may, and seldom do.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use crashgate_vfs::{Call, File, Layer, Rename, Vfs};
use rustix::io::Errno;

/// Moves few bytes at a time, is interrupted now and then, and lists a folder backwards.
pub(super) struct Grudging {
    bytes_max: usize,
    calls: AtomicUsize,
}

impl Grudging {
    pub(super) fn moving_at_most(bytes_max: usize) -> Grudging {
        let calls = AtomicUsize::new(0);
        Grudging { bytes_max, calls }
    }

    fn share_of(&self, wanted: usize) -> io::Result<usize> {
        match self.calls.fetch_add(1, Ordering::Relaxed) % 7 {
            0 => Err(ErrorKind::Interrupted.into()),
            _ => Ok(wanted.min(self.bytes_max)),
        }
    }
}

impl Layer for Grudging {
    fn read_at(
        &self,
        below: &dyn Vfs,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        let len = self.share_of(buffer.len())?;
        below.read_at(file, &mut buffer[..len], offset)
    }

    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        below.append(file, &bytes[..self.share_of(bytes.len())?])
    }

    fn list(&self, below: &dyn Vfs, dir: &Path) -> io::Result<Vec<String>> {
        Ok(below.list(dir)?.into_iter().rev().collect())
    }
}

/// Can neither exchange two names nor refuse to replace one.
pub(super) struct PlainRenames;

impl Layer for PlainRenames {
    fn rename_with(&self, _: &dyn Vfs, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// Gives this error number for each `EIO`, so that every injected fault also tries the code that tells errors apart.
pub(super) struct InPlaceOfEio(pub i32);

impl Layer for InPlaceOfEio {
    fn failed(&self, call: Call, path: &Path, error: io::Error) -> io::Error {
        // A folder above ours that really denies us can hold no entry of our making, and the store relies on that.
        let is_above_the_store = call == Call::Sync && path.ends_with("..");
        if is_above_the_store || Errno::from_io_error(&error) != Some(Errno::IO) {
            return error;
        }
        io::Error::from_raw_os_error(self.0)
    }
}
