//! The limit on the starting files, which are held in memory.

use std::path::Path;

use walkdir::WalkDir;

use crate::NoVerdict;

const START_BYTES_MAX: u64 = 4 << 30;

/// Refuses a directory that is past the limit, without reading its files.
pub(crate) fn refuse_if_too_large(dir: &Path) -> Result<(), NoVerdict> {
    let mut bytes = 0;
    // What cannot be read is reported when it is loaded.
    let entries = WalkDir::new(dir).into_iter().flatten();
    for metadata in entries.flat_map(|entry| entry.metadata()) {
        bytes += metadata.len();
        if bytes > START_BYTES_MAX {
            let limit = START_BYTES_MAX >> 30;
            let excess = format!("{} holds more than the limit of {limit} GiB", dir.display());
            return Err(NoVerdict::TooLarge(excess));
        }
    }
    Ok(())
}
