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
    let tail_is_record = is_record(unterminated_tail(old));
    let explained = explain_bytes(old, &appended(old, rows), found, tail_is_record);
    // The same power cut may have blanked the end of an earlier, unsynced write. The append then saw a newline there,
    // and added none. One that is acknowledged without a newline that it needed is caught by its exact bytes.
    if explained.is_err() && matches!(old.last(), Some(0x00 | 0xff)) {
        let unseparated = [old, &lines::join(rows)].concat();
        return explain_bytes(old, &unseparated, found, tail_is_record).or(explained);
    }
    explained
}

fn explain_bytes(old: &[u8], new: &[u8], found: &[u8], tail_is_record: bool) -> Result<(), String> {
    if found.len() < old.len() {
        return Err(format!(
            "the file shrank from {} to {} bytes",
            old.len(),
            found.len()
        ));
    }
    // Bytes that were taken back can return under the size of a longer append that was never written.
    let excess = found.get(new.len()..).unwrap_or_default();
    if excess.iter().any(|byte| !matches!(byte, 0x00 | 0xff)) {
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

#[cfg(test)]
mod tests {
    use super::explain;

    #[test]
    fn one_power_cut_may_blank_an_earlier_write_and_tear_this_one() {
        let is_legal =
            |old: &[u8], found: &[u8]| explain(Some(old), &["{}"], Some(found), |_| false).is_ok();
        assert!(is_legal(b"a\n\0\0", b"a\n\0\0\0}\n"));
        assert!(!is_legal(b"a\nbc", b"a\nbc\0}\n"));
    }

    #[test]
    fn only_blank_bytes_may_follow_the_end_of_an_append() {
        let is_legal =
            |found: &[u8]| explain(Some(b"a\n"), &["{}"], Some(found), |_| false).is_ok();
        assert!(is_legal(b"a\n{}\n\0\0"));
        assert!(!is_legal(b"a\n{}\n\0b"));
    }
}
