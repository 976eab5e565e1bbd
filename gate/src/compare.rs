//! Comparisons for a [`Layout`](crate::Layout)'s model to use. Each names only the first difference,
//! in words, since a whole diff would bury it.

use std::collections::BTreeMap;

const EXCERPT_CHARACTERS_MAX: usize = 120;

/// `Err` says where two lists of lines first differ. `what` names the list that was found.
pub fn same_lines(
    what: &str,
    expected: &[impl AsRef<[u8]>],
    found: &[impl AsRef<[u8]>],
) -> Result<(), String> {
    let pairs = expected.iter().zip(found);
    let agreeing = pairs.take_while(|(a, b)| a.as_ref() == b.as_ref()).count();
    let next_expected = expected.get(agreeing).map(AsRef::as_ref);
    let next_found = found.get(agreeing).map(AsRef::as_ref);
    let is_anywhere = |line: &[u8]| found.iter().any(|other| other.as_ref() == line);
    Err(match (next_expected, next_found) {
        (None, None) => return Ok(()),
        (Some(line), _) if !is_anywhere(line) => format!("{what} lacks {}", excerpt(line)),
        (Some(line), Some(other)) => format!(
            "{what} has {} where {} belongs",
            excerpt(other),
            excerpt(line)
        ),
        (Some(line), None) => format!("{what} ends before {}", excerpt(line)),
        (None, Some(line)) => format!("{what} has the extra line {}", excerpt(line)),
    })
}

/// `Err` says where two sets of files first differ.
pub fn same_files(
    expected: &BTreeMap<String, Vec<u8>>,
    found: &BTreeMap<String, Vec<u8>>,
) -> Result<(), String> {
    if let Some(extra) = found.keys().find(|path| !expected.contains_key(*path)) {
        return Err(format!("{extra} should not exist"));
    }
    for (path, expected_bytes) in expected {
        let Some(found_bytes) = found.get(path) else {
            return Err(format!("{path} is missing"));
        };
        if found_bytes != expected_bytes {
            same_lines(path, &lines(expected_bytes), &lines(found_bytes))?;
        }
    }
    Ok(())
}

fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').collect()
}

/// The start of a line in backquotes, with control characters made visible.
pub fn excerpt(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    let mut characters = text.chars();
    let mut start = String::new();
    for character in characters.by_ref().take(EXCERPT_CHARACTERS_MAX) {
        if character.is_control() {
            start.extend(character.escape_default());
        } else {
            start.push(character);
        }
    }
    let ellipsis = if characters.next().is_some() {
        "…"
    } else {
        ""
    };
    format!("`{start}{ellipsis}`")
}
