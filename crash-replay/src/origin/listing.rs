//! The lines around a source line, for a report to quote.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::source::Source;
use crate::text::printable;

const LINES_AROUND: u32 = 3;
/// A larger file is a bundle, or no source at all.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// A few lines of one of the user's source files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listing {
    /// As in its [`Source`].
    pub file: String,
    /// Where it was read. It is not serialized.
    #[serde(skip)]
    pub path: PathBuf,
    /// The line that made the call.
    pub line: u32,
    /// The number of the first of `lines`.
    pub first_line: u32,
    /// Each is cut short if it is long.
    pub lines: Vec<String>,
}

impl Listing {
    /// `None` if the source has no line, or its file cannot be read or is too short.
    pub(crate) fn around(source: &Source, root: &Path) -> Option<Self> {
        let line = source.line?;
        let path = root.join(&source.file);
        let text = read_source(&path)?;
        let first_line = line.saturating_sub(LINES_AROUND).max(1);
        let wanted = first_line..=line.saturating_add(LINES_AROUND);
        let lines: Vec<String> = (1..)
            .zip(text.lines())
            .filter(|(number, _)| wanted.contains(number))
            .map(|(_, text)| printable(&text.replace('\t', "    ")))
            .collect();
        (first_line + lines.len() as u32 > line).then(|| Self {
            file: source.file.clone(),
            path,
            line,
            first_line,
            lines,
        })
    }
}

/// The numbered lines, with `>` before the one that made the call.
impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", printable(&self.file))?;
        for (number, text) in (self.first_line..).zip(&self.lines) {
            let mark = if number == self.line { '>' } else { ' ' };
            write!(f, "\n{mark} {number:4}  {text}")?;
        }
        Ok(())
    }
}

/// The program chose this path, so it may lead to a pipe or a device, which must not be opened.
pub(super) fn read_source(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || !(1..=FILE_BYTES_MAX).contains(&metadata.len()) {
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
