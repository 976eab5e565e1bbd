//! Users' names and output in our sentences. They stay one short line that no terminal acts on.

use std::path::Path;

pub(crate) const LINE_CHARS_MAX: usize = 160;
const LISTED_BYTES_MAX: usize = 60;

/// One short line, with its control characters escaped.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for (count, character) in text.chars().enumerate() {
        if count == LINE_CHARS_MAX || shown.len() > 2 * LINE_CHARS_MAX {
            return shown + "…";
        } else if character.is_control() {
            shown.extend(character.escape_debug());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A path relative to the data directory, which is itself `.`.
pub(crate) fn shown_path(path: &Path) -> String {
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        printable(&path.to_string_lossy())
    }
}

/// `a`, `a and b`, or `a, b, c and 2 more`, without repeats.
pub(crate) fn listed(names: impl IntoIterator<Item = String>) -> String {
    let mut seen = foldhash::HashSet::default();
    let mut distinct: Vec<String> = names.into_iter().collect();
    distinct.retain(|name| seen.insert(name.clone()));

    let fits = |count: &usize| distinct[..*count].concat().len() <= LISTED_BYTES_MAX;
    let shown = (2..=distinct.len()).take_while(fits).last().unwrap_or(1);
    if distinct.len() > shown + 1 {
        let more = distinct.drain(shown..).count();
        distinct.push(format!("{more} more"));
    }
    match distinct.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => distinct.concat(),
    }
}

/// `1 byte`, or `412 bytes`.
pub(crate) fn bytes(count: u64) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}
