//! Appending to a log, and what a crash in the middle can leave.

use crate::lines;

/// What is known of the writes to a log that came before an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Earlier {
    /// They are on the disk, so a crash shapes only the append itself.
    Durable,
    /// Some were never synced, so the same power cut may have shaped those too.
    Unsynced,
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
    earlier: Earlier,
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
    let new = appended(old, rows);
    if earlier == Earlier::Durable {
        return explain_bytes(old, &new, found, tail_is_record);
    }

    // Bytes that were taken back can return under the size of a longer append that was never written.
    let explain_up_to_blanks = |new: &[u8]| {
        let excess = found.get(new.len()..).unwrap_or_default();
        let blanks = excess.iter().rev().take_while(|byte| is_blank(**byte));
        let written = &found[..found.len() - blanks.count()];
        explain_bytes(old, new, written, tail_is_record)
    };
    let explained = explain_up_to_blanks(&new);
    // The power cut may have blanked the end of an earlier write. The append then saw a newline there, and added
    // none. One that is acknowledged without a newline that it needed is caught by its exact bytes.
    if explained.is_err() && old.last().copied().is_some_and(is_blank) {
        let unseparated = [old, &lines::join(rows)].concat();
        return explain_up_to_blanks(&unseparated).or(explained);
    }
    explained
}

/// What a disk shows in place of a byte that never reached it.
fn is_blank(byte: u8) -> bool {
    matches!(byte, 0x00 | 0xff)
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
        } else if is_blank(byte) {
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
