//! Files that hold one JSON object: manifests, cost files and the recovery stamp.

use std::path::Path;

use super::{FILE_MODE, Store};
use crate::store::disk::Open;
use crate::store::json::Object;
use crate::store::jsonl::{BOM, LINE_BYTES_MAX, as_text};
use crate::{Error, Result};

/// A version 1 manifest holds every row, so this is far above any version 2 manifest.
const DOCUMENT_BYTES_MAX: u64 = 16 * LINE_BYTES_MAX as u64;

pub(super) enum Document {
    Missing,
    /// With the reason why it is not one JSON object.
    Invalid(String),
    Valid(Object),
}

/// One JSON object that fills a file, or why these bytes are none.
pub(super) fn parse_document(bytes: &[u8]) -> Result<Object, String> {
    let text = as_text(bytes.strip_prefix(BOM).unwrap_or(bytes))?;
    Object::parse(text).map_err(|syntax| syntax.to_string())
}

impl Store {
    pub(super) fn read_document(&self, path: &Path) -> Result<Document> {
        let Some((file, stat)) = self.disk.open(path, Open::Read)? else {
            return Ok(Document::Missing);
        };
        if stat.len > DOCUMENT_BYTES_MAX {
            let cause = format!("larger than the limit of {} GiB", DOCUMENT_BYTES_MAX >> 30);
            return Err(Error::refused(path, cause));
        }
        let bytes = self.disk.read_range(&file, 0..stat.len)?;
        Ok(parse_document(&bytes).map_or_else(Document::Invalid, Document::Valid))
    }

    /// `None` if the file is missing or not a JSON object.
    pub(super) fn read_valid_document(&self, path: &Path) -> Result<Option<Object>> {
        Ok(match self.read_document(path)? {
            Document::Valid(members) => Some(members),
            Document::Missing | Document::Invalid(_) => None,
        })
    }

    /// Replaces a file that no lease covers. The caller holds a kernel lock, and syncs the folder.
    pub(super) fn replace_document(
        &self,
        path: &Path,
        text: &str,
        site: &'static str,
    ) -> Result<()> {
        let mut replacement = self.disk.begin_replacement(path, FILE_MODE, site)?;
        replacement.write(text.as_bytes())?;
        replacement.sync()?;
        replacement.rename()
    }
}
