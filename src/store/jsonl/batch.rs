//! Incoming records, checked as a whole before any of them is stored.

use std::io::{BufRead, Read};
use std::path::Path;

use super::format::refuse_other_formats;
use super::lines::{LINE_BYTES_MAX, Lines, as_text, too_long};
use crate::{Error, Result};

/// A batch is held in memory, so that one bad line can refuse all of it.
const BATCH_BYTES_MAX: u64 = 2 << 30;

/// JSON Lines on their way into a store.
///
/// One bad line refuses the whole batch, unless [`skip_invalid`](Batch::skip_invalid) is set.
#[derive(Clone, Debug)]
pub struct Batch {
    name: String,
    bytes: Vec<u8>,
    skip_invalid: bool,
}

impl Batch {
    /// A batch of records, each the text of one JSON object.
    pub fn from_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Batch {
        let mut bytes = Vec::new();
        for line in lines {
            bytes.extend_from_slice(line.as_ref().as_bytes());
            bytes.push(b'\n');
        }
        Batch {
            name: "batch".into(),
            bytes,
            skip_invalid: false,
        }
    }

    /// Reads a batch to its end. Errors call it `name`.
    pub fn read(name: &str, source: impl BufRead) -> Result<Batch> {
        Batch::read_at_most(BATCH_BYTES_MAX, name, source)
    }

    fn read_at_most(bytes_max: u64, name: &str, mut source: impl BufRead) -> Result<Batch> {
        let mut bytes = Vec::new();
        for number in 1.. {
            let mut line = source.by_ref().take(LINE_BYTES_MAX as u64 + 1);
            let read = line
                .read_until(b'\n', &mut bytes)
                .map_err(Error::io("read", Path::new(name)))?;
            if read == 0 {
                break;
            }
            if read > LINE_BYTES_MAX && !bytes.ends_with(b"\n") {
                return Err(Error::Line {
                    file: name.into(),
                    line: number,
                    cause: too_long(),
                });
            }
            if bytes.len() as u64 > bytes_max {
                let cause = format!(
                    "larger than the limit of {} GiB; send it in parts",
                    BATCH_BYTES_MAX >> 30
                );
                return Err(Error::refused(Path::new(name), cause));
            }
        }
        Ok(Batch {
            name: name.into(),
            bytes,
            skip_invalid: false,
        })
    }

    /// Whether to store the valid records and count the others, instead of refusing the batch.
    pub fn skip_invalid(self, skip_invalid: bool) -> Batch {
        Batch {
            skip_invalid,
            ..self
        }
    }

    /// Passes each line through `parse`. Returns what it made, and how many lines were skipped.
    pub(crate) fn validate<'a, T>(
        &'a self,
        mut parse: impl FnMut(&'a str) -> Result<T, String>,
    ) -> Result<(Vec<T>, u64)> {
        self.validate_numbered(|_, line| parse(line))
    }

    /// As [`validate`](Batch::validate), and tells `parse` each line's number.
    pub(crate) fn validate_numbered<'a, T>(
        &'a self,
        mut parse: impl FnMut(u64, &'a str) -> Result<T, String>,
    ) -> Result<(Vec<T>, u64)> {
        refuse_other_formats(&self.name, &self.bytes)?;
        let mut valid = Vec::new();
        let mut skipped = 0;
        Lines::of(&self.name).split(&self.bytes, |line| {
            match as_text(line.content()).and_then(|text| parse(line.number, text)) {
                Ok(record) => valid.push(record),
                Err(cause) => {
                    self.reject(line.number, cause)?;
                    skipped += 1;
                }
            }
            Ok(())
        })?;
        Ok((valid, skipped))
    }

    /// Refuses the batch for one line, unless invalid lines are to be skipped.
    pub(crate) fn reject(&self, line: u64, cause: String) -> Result<()> {
        if self.skip_invalid {
            Ok(())
        } else {
            Err(Error::Line {
                file: self.name.clone(),
                line,
                cause,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_may_reach_its_limit_and_not_pass_it() {
        let read = |bytes_max| Batch::read_at_most(bytes_max, "input", &b"{}\n{}\n"[..]);
        assert_eq!(read(6).unwrap().bytes, b"{}\n{}\n");
        for bytes_max in [4, 5] {
            let error = read(bytes_max).unwrap_err().to_string();
            assert_eq!(
                error,
                "input: larger than the limit of 2 GiB; send it in parts"
            );
        }
    }

    #[test]
    fn a_line_may_reach_its_limit_and_not_pass_it() {
        let read =
            |bytes: usize| Batch::read("input", &[&vec![b'{'; bytes][..], b"\n{}"].concat()[..]);
        assert_eq!(
            read(LINE_BYTES_MAX).unwrap().validate(Ok).unwrap().0.len(),
            2
        );
        assert!(matches!(
            read(LINE_BYTES_MAX + 1),
            Err(Error::Line { line: 1, .. })
        ));
    }
}
