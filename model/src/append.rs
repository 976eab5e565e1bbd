//! Appending to a log, and what a crash in the middle can leave.

use crate::lines;

/// What is known of the writes to a log that came before an append.
#[derive(Clone, Copy, Debug)]
pub enum Earlier<'a> {
    /// They are on the disk, so a crash shapes only the append itself.
    Durable,
    /// Some were never synced, so one power cut may leave pages of several writes side by side. These are the lines
    /// of the writes that failed or were cut off, which may be back even if they were taken away.
    Unsynced(&'a [Vec<u8>]),
}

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
    earlier: Earlier<'_>,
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
    let tail_is_record = is_record(unterminated_tail(old));
    let explained = explain_bytes(old, &appended(old, rows), found, tail_is_record);
    let (Err(_), Earlier::Unsynced(unfinished)) = (&explained, earlier) else {
        return explained;
    };

    // No byte after the old ones can be foretold, so what a reader makes of them is judged.
    if !found.starts_with(old) {
        return explained;
    }
    let old_tail = unterminated_tail(old);
    let mut later_lines = lines::split(&found[old.len() - old_tail.len()..]).peekable();
    if tail_is_record && later_lines.next_if_eq(&old_tail).is_none() {
        return explained;
    }
    let was_written = |line: &[u8]| {
        let rows = rows.iter().map(AsRef::as_ref);
        rows.chain(unfinished.iter().map(Vec::as_slice))
            .any(|row| row == line)
    };
    match later_lines.find(|line| is_record(line) && !was_written(line)) {
        Some(line) => Err(format!(
            "no write in flight has the record {}",
            line.escape_ascii()
        )),
        None => Ok(()),
    }
}

fn explain_bytes(old: &[u8], new: &[u8], found: &[u8], tail_is_record: bool) -> Result<(), String> {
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
    for (offset, (&byte, &right)) in found.iter().zip(new).enumerate() {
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
