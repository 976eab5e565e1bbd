//! Adding lines to a log so that they never fuse with what a crash left at its end.

use std::path::Path;

use super::read::{GLANCE_BYTES, PIECE_BYTES};
use super::{Disk, File, Lock, Open, parent};
use crate::store::json::{
    BOM, LINE_BYTES_MAX, as_text, is_blank, refuse_other_formats, scan_object,
};
use crate::{Error, Result};

/// The sites of one layout's append.
pub(crate) struct AppendSites {
    pub append: &'static str,
    /// Begins when the log ends in a torn line.
    pub torn_tail: &'static str,
    /// Begins when the log ends in a whole row without its newline.
    pub newline: &'static str,
}

impl Disk {
    /// Durably adds `lines`, each ending in LF, to the log at `path`. A new log gets `mode`.
    pub(crate) fn append_lines(
        &self,
        path: &Path,
        lines: &[u8],
        mode: u32,
        lock: &Lock,
        sites: &AppendSites,
    ) -> Result<()> {
        let target = self.resolve(path)?;
        let (file, len) = match self.open(&target, Open::Append)? {
            Some((file, stat)) => (file, stat.len),
            None => (self.create(&target, mode)?, 0),
        };
        let tail = self.unfinished_line(&file, len)?;
        if tail.is_empty() {
            self.extend(&file, len, lines, lock, sites)?;
        } else if as_text(&tail).is_ok_and(|tail| scan_object(tail, |_, _| {}).is_ok()) {
            // A torn append could put a zero where this row's newline belongs, and ruin the row.
            self.begin(sites.newline, &target)?;
            let mut copy = self.begin_replacement(&target, mode, sites.newline)?;
            for offset in (0..len).step_by(PIECE_BYTES as usize) {
                lock.keep_alive()?;
                copy.write(&self.read_range(&file, offset..len.min(offset + PIECE_BYTES))?)?;
            }
            copy.write(b"\n")?;
            copy.write(lines)?;
            copy.sync()?;
            copy.commit(lock)?;
        } else {
            if !is_blank(&tail) {
                self.begin(sites.torn_tail, &target)?;
            }
            self.extend(&file, len, &[b"\n", lines].concat(), lock, sites)?;
        }
        // Even for an old file: a killed writer may have created or renamed it and not synced.
        self.sync_dir(parent(&target), sites.append)
    }

    fn extend(
        &self,
        file: &File,
        len: u64,
        bytes: &[u8],
        lock: &Lock,
        sites: &AppendSites,
    ) -> Result<()> {
        lock.confirm()?;
        self.write(file, bytes)
            .and_then(|()| self.sync_file(file, sites.append))
            .inspect_err(|_| {
                // After a failed sync these bytes read back but may never reach the disk, and a later
                // row would stand on that hole. If they cannot be taken back, they are a torn tail.
                if lock.confirm().is_ok() {
                    _ = self.truncate(file, len);
                }
            })
    }

    /// What follows the last LF. Refuses a file that is not JSON Lines.
    fn unfinished_line(&self, file: &File, len: u64) -> Result<Vec<u8>> {
        let mut bytes = self.read_range(file, 0..len.min(GLANCE_BYTES))?;
        refuse_other_formats(file.path.display(), &bytes)?;
        let mut window = GLANCE_BYTES;
        loop {
            if len > GLANCE_BYTES {
                bytes = self.read_range(file, len.saturating_sub(window)..len)?;
            }
            match memchr::memrchr(b'\n', &bytes) {
                Some(last) => return Ok(bytes.split_off(last + 1)),
                None if window >= len => {
                    return Ok(bytes.strip_prefix(BOM).unwrap_or(&bytes).to_vec());
                }
                None if window >= LINE_BYTES_MAX as u64 => {
                    let cause = format!(
                        "the last line is longer than the limit of {} MiB",
                        LINE_BYTES_MAX >> 20
                    );
                    return Err(Error::refused(&file.path, cause));
                }
                None => window *= 4,
            }
        }
    }
}
