//! Planted bugs that several of our layouts share, beside those that the gate knows for any store.

use std::io;

use crashgate_gate::{PlantedBug, Suite};
use crashgate_vfs::{File, Layer, Vfs};

use crate::store::disk::TEMPORARY_SUFFIX;

pub(super) fn losing_a_row() -> PlantedBug {
    let about = "A rewrite leaves out its first line.";
    PlantedBug::in_layer("lose-row", Suite::Model, about, || LoseRow)
}

struct LoseRow;

impl Layer for LoseRow {
    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        let is_rewrite = file.path.to_string_lossy().ends_with(TEMPORARY_SUFFIX);
        let lost = match memchr::memchr(b'\n', bytes) {
            Some(newline) if is_rewrite && newline + 1 < bytes.len() => newline + 1,
            _ => 0,
        };
        Ok(lost + below.append(file, &bytes[lost..])?)
    }
}
