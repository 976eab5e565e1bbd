//! Adding lines to a log so that they never fuse with what a crash left at its end.

use std::path::Path;

use super::format::refuse_other_formats;
use super::lines::{BOM, as_text, is_blank, is_within_limit, too_long};

use crate::store::disk::{Disk, File, Lock, Open, parent};
use crate::store::json::scan_object;
use crate::store::sizes::Sizes;
use crate::{Error, Result};

/// The sites of one layout's append.
pub(crate) struct AppendSites {
    pub append: &'static str,
    /// Begins when the log ends in a torn line.
    pub torn_tail: &'static str,
    /// Begins when the log ends in a whole row without its newline.
    pub newline: &'static str,
}

/// Durably adds `lines`, each ending in LF, to the log at `path`. A new log gets `mode`.
pub(crate) fn append(
    disk: &Disk,
    path: &Path,
    lines: &[u8],
    mode: u32,
    lock: &Lock,
    sites: &AppendSites,
) -> Result<()> {
    let target = disk.resolve(path)?;
    let (file, len) = match disk.open(&target, Open::Append)? {
        Some((file, stat)) => (file, stat.len),
        None => (disk.create(&target, mode)?, 0),
    };
    let tail = unfinished_line(disk, &file, len)?;
    let tail_is_a_row = as_text(&tail).is_ok_and(|tail| scan_object(tail, |_, _| {}).is_ok());
    if tail.is_empty() {
        disk.extend(&file, len, lines, lock, sites.append)?;
    } else if tail_is_a_row {
        // A torn append could put a zero where this row's newline belongs, and ruin the row.
        disk.begin(sites.newline, &target)?;
        let mut copy = disk.begin_replacement(&target, mode, sites.newline)?;
        let piece_bytes = disk.sizes.piece_bytes;
        for start in (0..len).step_by(piece_bytes as usize) {
            lock.keep_alive()?;
            copy.write(&disk.read_range(&file, start..len.min(start + piece_bytes))?)?;
        }
        copy.write(b"\n")?;
        copy.write(lines)?;
        copy.sync()?;
        copy.commit(lock)?;
    } else {
        if !is_blank(&tail) {
            disk.begin(sites.torn_tail, &target)?;
        }
        disk.extend(&file, len, &[b"\n", lines].concat(), lock, sites.append)?;
    }
    // Even for an old file: a killed writer may have created or renamed it and not synced.
    disk.sync_dir(parent(&target), sites.append)
}

/// What follows the last LF. Refuses a file that a reader would refuse for its start or its end.
fn unfinished_line(disk: &Disk, file: &File, len: u64) -> Result<Vec<u8>> {
    let Sizes {
        glance_bytes,
        piece_bytes,
        ..
    } = disk.sizes;
    let mut bytes = disk.read_range(file, 0..len.min(glance_bytes))?;
    let starts_with_a_row = bytes.starts_with(b"{\"") && !bytes.contains(&b'\r');
    if !starts_with_a_row && len > glance_bytes {
        // Judge it by as many bytes as a reader does.
        disk.read_more(file, glance_bytes..len.min(piece_bytes), &mut bytes)?;
    }
    refuse_other_formats(file.path.display(), &bytes)?;

    let mut window = glance_bytes;
    loop {
        if len > glance_bytes {
            bytes = disk.read_range(file, len.saturating_sub(window)..len)?;
        }
        let last_newline = memchr::memrchr(b'\n', &bytes);
        let tail = match last_newline {
            Some(newline) => &bytes[newline + 1..],
            None => bytes.strip_prefix(BOM).unwrap_or(&bytes),
        };
        if !is_within_limit(tail) {
            return Err(Error::refused(
                &file.path,
                format!("the last line is {}", too_long()),
            ));
        }
        if last_newline.is_some() || window >= len {
            return Ok(tail.to_vec());
        }
        window *= 4;
    }
}
