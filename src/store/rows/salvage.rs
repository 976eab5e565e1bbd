//! Reading every row that is left in a work's files, whatever damage lies between them.

use super::draft::Draft;
use super::log::keep_alive;
use super::manifest::Found;
use super::rules::session_row;
use super::work::Work;
use crate::Result;
use crate::store::disk::Open;
use crate::store::json::Json;
use crate::store::jsonl::{Lines, as_text};

/// What a rebuild starts from.
pub(super) struct Salvage<'a> {
    /// The last valid line of each key, spelled as a merge would print it.
    pub rows: Draft<'a>,
    /// By log number, the bytes that the rows came from.
    pub bytes: Vec<Vec<u8>>,
    /// By log number, whether some line was not a row. It may have been the one that fixed a key's place.
    pub has_unreadable_line: Vec<bool>,
}

impl<'a> Work<'a> {
    pub(super) fn salvage(&self) -> Result<Salvage<'a>> {
        let schema = &*self.store.schema;
        let mut rows = self.draft();
        let mut keep_if_valid = |log: usize, row: &str| {
            let key = schema.checked_key(log, row);
            key.map(|key| rows.insert(log, key, schema.extras.respelled(row)))
                .is_ok()
        };

        let bytes = self.log_bytes()?;
        let mut has_unreadable_line = vec![false; bytes.len()];
        for (log, bytes) in bytes.iter().enumerate() {
            let scanned = Lines::of(schema.logs[log]).split(bytes, |line| {
                let is_row = as_text(line.content()).is_ok_and(|row| keep_if_valid(log, row));
                has_unreadable_line[log] |= !is_row;
                keep_alive(self.lock.as_ref(), line.number)
            });
            // A line past the limit is damage too. A lost lease fails the commit that follows.
            has_unreadable_line[log] |= scanned.is_err();
        }

        match &self.found {
            Found::Current(manifest) => {
                for session in manifest.inline_sessions.iter().flatten() {
                    keep_if_valid(schema.sessions(), &session_row(session.spelling()));
                }
            }
            Found::Version1(summary) => {
                for (log, name) in schema.logs.iter().enumerate() {
                    for row in summary
                        .get(name)
                        .and_then(Json::as_array)
                        .unwrap_or_default()
                    {
                        let session = row.as_str().filter(|_| log == schema.sessions());
                        keep_if_valid(log, &session.map_or_else(|| row.to_string(), session_row));
                    }
                }
            }
            Found::Missing | Found::Invalid { .. } => {}
        }
        Ok(Salvage {
            rows,
            bytes,
            has_unreadable_line,
        })
    }

    /// By log number, the committed bytes that are still there.
    fn log_bytes(&self) -> Result<Vec<Vec<u8>>> {
        let store = self.store;
        let mut bytes = vec![Vec::new(); store.schema.logs.len()];
        for (log, generation) in store.log_files(&self.dir)? {
            let committed = match &self.found {
                Found::Current(manifest) => match manifest.logs[log] {
                    Some(entry) if entry.generation == generation => entry.bytes,
                    _ => continue,
                },
                Found::Version1(_) => continue,
                // The logs still know which value of a key came last, and the journals do not. So all
                // of them count, oldest generation first.
                Found::Missing | Found::Invalid { .. } => u64::MAX,
            };
            let path = store.log_path(&self.dir, log, generation);
            let Some((file, stat)) = store.disk.open(&path, Open::Read)? else {
                continue;
            };
            if !bytes[log].is_empty() {
                bytes[log].push(b'\n');
            }
            store
                .disk
                .read_more(&file, 0..stat.len.min(committed), &mut bytes[log])?;
        }
        Ok(bytes)
    }
}
