//! Reading the lines of a large file on several cores.

use std::ops::Range;

use crate::store::parallel;
use crate::store::sizes::Sizes;
use crate::{Error, Result};

/// Cuts a text of `len` bytes into parts of whole lines, of `part_bytes` or a little more. `next_line`
/// says where the first line after an offset starts, if one does within the limit on length.
pub(crate) fn line_parts(
    len: u64,
    part_bytes: u64,
    mut next_line: impl FnMut(u64) -> Result<Option<u64>>,
) -> Result<Vec<Range<u64>>> {
    let mut parts = Vec::new();
    let mut start = 0;
    while start + part_bytes < len
        && let Some(end) = next_line(start + part_bytes)?
    {
        parts.push(start..end);
        start = end;
    }
    parts.push(start..len);
    Ok(parts)
}

/// Gives `take` what `read` made of each part, in order. `read` numbers a part's lines from 1, and says
/// how many it had; an error comes back with the number of its line in the whole file.
pub(crate) fn read_parts<T: Send>(
    parts: &[Range<u64>],
    sizes: Sizes,
    read: impl Fn(Range<u64>) -> Result<(T, u64)> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut lines_before = 0;
    let number = |part| match part {
        Ok((part, lines)) => {
            lines_before += lines;
            take(part)
        }
        Err(Error::Line { file, line, cause }) => Err(Error::Line {
            file,
            line: lines_before + line,
            cause,
        }),
        Err(error) => Err(error),
    };
    parallel::in_order(parts, sizes, |range| read(range.clone()), number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_end_at_the_first_line_past_their_size_and_none_is_empty() {
        let parts = |len| {
            line_parts(len, 15, |offset| {
                Ok(Some((offset / 10 + 1) * 10).filter(|&end| end <= len))
            })
        };
        assert_eq!(parts(50).unwrap(), [0..20, 20..40, 40..50]);
        assert_eq!(line_parts(15, 15, |_| Ok(Some(15))).unwrap().len(), 1);
    }
}
