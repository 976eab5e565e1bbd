//! Reading whole files and exact ranges.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use super::{Disk, File, Open};
use crate::{Error, Result};

impl Disk {
    /// All of a file. `None` if it is missing.
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.open(path, Open::Read)?
            .map(|(file, stat)| self.read_range(&file, 0..stat.len))
            .transpose()
    }

    /// Exactly the bytes of `range`.
    pub(crate) fn read_range(&self, file: &File, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_more(file, range, &mut bytes)?;
        Ok(bytes)
    }

    /// Adds exactly the bytes of `range` to `bytes`.
    pub(crate) fn read_more(
        &self,
        file: &File,
        range: Range<u64>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let failed = |cause| Err(Error::io("read", &file.path)(cause));
        let start = bytes.len();
        let wanted = usize::try_from(range.end - range.start).unwrap_or(usize::MAX);
        if bytes.try_reserve(wanted).is_err() {
            return failed(ErrorKind::OutOfMemory.into());
        }
        bytes.resize(start + wanted, 0);
        let mut done = 0;
        while done < wanted {
            let unfilled = &mut bytes[start + done..];
            match self.vfs.read_at(file, unfilled, range.start + done as u64) {
                Ok(0) => return failed(ErrorKind::UnexpectedEof.into()),
                Ok(read) => done += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return failed(error),
            }
        }
        Ok(())
    }
}
