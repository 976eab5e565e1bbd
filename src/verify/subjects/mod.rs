//! One subject for each layout: the rows of the gate's matrix.

mod events;
mod ledger;
mod queue;
mod rows;

use std::marker::PhantomData;
use std::path::Path;

use crash_replay::{Content, Image};

use super::layout::{Layout, LayoutOf};
use super::subject::Files;
use crate::{Batch, Error};

pub(crate) const LAYOUTS: &[&dyn Layout] = &[
    &LayoutOf::<queue::QueueSubject>(PhantomData),
    &LayoutOf::<ledger::LedgerSubject>(PhantomData),
    &LayoutOf::<rows::RowsSubject>(PhantomData),
    &LayoutOf::<events::EventsSubject>(PhantomData),
];

pub(crate) fn layout_named(name: &str) -> Option<&'static dyn Layout> {
    LAYOUTS
        .iter()
        .copied()
        .find(|layout| layout.about().name == name)
}

/// Each record on a line of its own.
fn jsonl(records: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    records
        .into_iter()
        .map(|record| format!("{}\n", record.as_ref()))
        .collect()
}

/// A batch for the store, in which an invalid line refuses nothing.
fn batch(bytes: &Content) -> crate::Result<Batch> {
    Ok(Batch::read("the batch", &bytes[..])?.skip_invalid(true))
}

/// The same batch as lines for a model, without their endings.
fn batch_lines(bytes: &Content) -> Vec<&[u8]> {
    let lines = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .split(|&byte| byte == b'\n');
    lines
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .filter(|line| !line.is_empty())
        .collect()
}

/// A copy of the files below a user's folder that `wanted` accepts. There must be one.
fn copy_of_folder(dir: &Path, wanted: impl Fn(&str) -> bool) -> crate::Result<Files> {
    let image = Image::load(dir).map_err(Error::io("read", dir))?;
    let paths = image
        .walk()
        .into_iter()
        .filter_map(|(path, _)| path.to_str().filter(|path| wanted(path)).map(String::from));
    // Read by name, so that a symbolic link gives its target's bytes.
    let read = |path: String| {
        std::fs::read(dir.join(&path))
            .map_err(Error::io("read", &dir.join(&path)))
            .map(|bytes| (path, bytes))
    };
    let files = paths.map(read).collect::<crate::Result<Files>>()?;
    files
        .iter()
        .filter(|(path, _)| !path.ends_with(".json"))
        .try_for_each(|(path, bytes)| {
            crate::store::json::refuse_other_formats(dir.join(path).display(), bytes)
        })?;
    if files.is_empty() {
        Err(Error::refused(dir, "it holds no file of this layout"))
    } else {
        Ok(files)
    }
}
