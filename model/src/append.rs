//! Appending to a log, and what a crash in the middle can leave.

use crate::lines;

/// The bytes of `old` after appending `rows`.
pub(crate) fn appended(old: &[u8], rows: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let separator: &[u8] = if rows.is_empty() || unterminated_tail(old).is_empty() {
        b""
    } else {
        b"\n"
    };
    [old, separator, &lines::join(rows)].concat()
}

fn unterminated_tail(file: &[u8]) -> &[u8] {
    lines::split(lines::without_bom(file))
        .last()
        .unwrap_or_default()
}

/// Whether a crash while appending `rows` to `old` can have left `found`. `None` is a missing file.
pub(crate) fn explain(
    old: Option<&[u8]>,
    rows: &[impl AsRef<[u8]>],
    found: Option<&[u8]>,
    is_record: impl Fn(&[u8]) -> bool,
) -> Result<(), String> {
    let Some(found) = found else {
        return if old.is_none() {
            Ok(())
        } else {
            Err("the file is gone".to_owned())
        };
    };
    let old = old.unwrap_or_default();
    let new = appended(old, rows);
    if found.len() < old.len() {
        return Err(format!(
            "the file shrank from {} to {} bytes",
            old.len(),
            found.len()
        ));
    }
    if found.len() > new.len() {
        return Err(format!(
            "the file has {} bytes, but the append ends at {}",
            found.len(),
            new.len()
        ));
    }
    let tail_is_record = is_record(unterminated_tail(old));
    for (offset, (&byte, &right)) in found.iter().zip(&new).enumerate() {
        let why_not = if byte == right {
            continue;
        } else if offset < old.len() {
            "it was there before the append"
        } else if offset == old.len() && tail_is_record {
            "that destroys the complete record before it, which lacked only its newline"
        } else if byte == 0x00 || byte == 0xff {
            continue;
        } else {
            "a torn write leaves only 0x00 or 0xff"
        };
        return Err(format!(
            "byte {offset} is {byte:#04x} instead of {right:#04x}: {why_not}"
        ));
    }
    Ok(())
}
