//! One log in which the last line of each key wins.
//!
//! A key is the values of the named top-level members; a repeated member takes its last value. A member that is
//! present, `null` included, is a value, and a row that lacks one has no key. Two values are equal when their
//! tokens are: strings and names by decoded value, numbers by exact decimal value. So inside a value, the order
//! and repeats of members matter. A number whose exponent is written with more than 15 digits, leading zeros
//! included, equals only the same text.

mod key;

use std::collections::BTreeMap;

use crate::{DamagedLine, append, lines};

/// The original project's key.
pub const DEFAULT_KEY: [&str; 3] = ["source", "model", "hour_start"];

/// Whether a line, without its LF, is a row: one that an append accepts and a read can show.
pub fn is_row(line: &[u8]) -> bool {
    !line.contains(&b'\n') && lines::members(line).is_some()
}

/// A queue file and the names of its key's members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    file: Option<Vec<u8>>,
    key: Vec<String>,
}

/// Counts over a queue's lines. Blank lines are in none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// `parseable` plus `malformed`.
    pub total_lines: usize,
    /// Rows, with or without a key.
    pub parseable: usize,
    /// Damaged lines.
    pub malformed: usize,
    /// Distinct keys. Rows without a key are not counted here.
    pub unique_keys: usize,
    /// Rows without a key.
    pub keyless: usize,
    /// Rows whose key appears again later.
    pub superseded: usize,
    /// `total_lines` less `superseded`.
    pub kept_lines: usize,
    /// The size of the file.
    pub bytes: usize,
}

impl Figures {
    /// The share of rows that are superseded, or 0 without rows.
    pub fn ratio(&self) -> f64 {
        self.superseded as f64 / self.parseable.max(1) as f64
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    LastOfKey,
    Superseded,
    Keyless,
    Damaged,
}

impl Queue {
    /// A queue with these bytes, or with no file.
    pub fn new(file: Option<Vec<u8>>, key: &[impl AsRef<str>]) -> Self {
        Self {
            file,
            key: key.iter().map(|name| name.as_ref().to_owned()).collect(),
        }
    }

    /// The file's bytes, if there is a file.
    pub fn file(&self) -> Option<&[u8]> {
        self.file.as_deref()
    }

    /// Adds each row's raw text and an LF, after an LF if the file's last line lacks one.
    ///
    /// Rows are not checked: see [`is_row`]. With no rows nothing changes, and a missing file stays missing.
    pub fn append(&mut self, rows: &[impl AsRef<[u8]>]) {
        if !rows.is_empty() {
            self.file = Some(append::appended(self.bytes(), rows));
        }
    }

    /// The last line of each key and every row without a key, in file order, each less one trailing CR.
    pub fn read(&self) -> Vec<Vec<u8>> {
        self.fates()
            .into_iter()
            .filter(|(_, fate)| matches!(fate, Fate::LastOfKey | Fate::Keyless))
            .map(|(line, _)| lines::without_cr(line).to_vec())
            .collect()
    }

    /// The damaged lines, in file order.
    pub fn damaged(&self) -> Vec<DamagedLine> {
        lines::damaged(self.bytes(), is_row)
    }

    /// The counts for the file as it is.
    pub fn figures(&self) -> Figures {
        let fates = self.fates();
        let count = |wanted| fates.iter().filter(|(_, fate)| *fate == wanted).count();
        Figures {
            total_lines: fates.len(),
            parseable: fates.len() - count(Fate::Damaged),
            malformed: count(Fate::Damaged),
            unique_keys: count(Fate::LastOfKey),
            keyless: count(Fate::Keyless),
            superseded: count(Fate::Superseded),
            kept_lines: fates.len() - count(Fate::Superseded),
            bytes: self.bytes().len(),
        }
    }

    /// Drops superseded rows, blank lines and the byte order mark, and says whether it did.
    ///
    /// A file in which nothing is superseded is left untouched.
    pub fn compact(&mut self) -> bool {
        let (superseded, kept): (Vec<_>, Vec<_>) = self
            .fates()
            .into_iter()
            .partition(|(_, fate)| *fate == Fate::Superseded);
        if superseded.is_empty() {
            return false;
        }
        let mut file = lines::join(kept.into_iter().map(|(line, _)| line));
        if file.starts_with(lines::BOM) {
            // At the very start, a damaged line's U+FEFF would be skipped, and the line might become a row.
            file.insert(0, b'\n');
        }
        self.file = Some(file);
        true
    }

    /// Whether a crash while appending `rows` to this queue can have left `found` (`None`: no file).
    ///
    /// The old bytes must be intact, followed by at most as many as the append adds, each being the right
    /// byte, 0x00 or 0xFF. The LF that ends a complete old row cannot be torn, since that would lose the row.
    /// After unsynced writes any damage may follow the old bytes, and any row that was in flight, but no other row.
    ///
    /// # Errors
    /// The reason why not.
    pub fn explain_append(
        &self,
        rows: &[impl AsRef<[u8]>],
        found: Option<&[u8]>,
        earlier: append::Earlier<'_>,
    ) -> Result<(), String> {
        append::explain(self.file(), rows, found, earlier, is_row)
    }

    /// Whether a crash while compacting this queue can have left `found`: exactly the old or the new bytes.
    ///
    /// # Errors
    /// The reason why not.
    pub fn explain_compaction(&self, found: Option<&[u8]>) -> Result<(), String> {
        let mut new = self.clone();
        new.compact();
        if found == self.file() || found == new.file() {
            return Ok(());
        }
        let found = found.ok_or("the file is gone")?;
        let found = found.len();
        let old = self.bytes().len();
        let new = new.bytes().len();
        Err(format!(
            "the file ({found} bytes) is neither the old ({old} bytes) nor the compacted ({new} bytes)"
        ))
    }

    fn bytes(&self) -> &[u8] {
        self.file().unwrap_or_default()
    }

    /// Every line that is not blank, in file order.
    fn fates(&self) -> Vec<(&[u8], Fate)> {
        let mut fates: Vec<(&[u8], Fate)> = Vec::new();
        let mut last_of_key = BTreeMap::new();
        for (_, line) in lines::numbered(self.bytes()) {
            let fate = match lines::members(line).map(|members| key::key_of(&members, &self.key)) {
                None => Fate::Damaged,
                Some(None) => Fate::Keyless,
                Some(Some(key)) => {
                    if let Some(earlier) = last_of_key.insert(key, fates.len()) {
                        fates[earlier].1 = Fate::Superseded;
                    }
                    Fate::LastOfKey
                }
            };
            fates.push((line, fate));
        }
        fates
    }
}
