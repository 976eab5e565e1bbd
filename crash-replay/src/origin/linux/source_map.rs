//! From a place in compiled JavaScript to the line of its source, through the map that the file names.
//!
//! Node reads maps only when it is told to, and the hook must open no file, so we read them after the run.

use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::origin::listing::read_source;

const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SourceMap {
    source_root: Option<String>,
    sources: Vec<Option<String>>,
    mappings: String,
}

/// Lines and columns count from 1.
pub fn look_up(compiled: &Path, line: u32, column: u32) -> Option<(PathBuf, u32)> {
    let text = read_source(compiled)?;
    let (_, address) = text.rsplit_once("//# sourceMappingURL=")?;
    let address = address.split_whitespace().next()?;
    let (json, holder) = match address.split_once(";base64,") {
        Some((_, inline)) => (BASE64.decode(inline.as_bytes()).ok()?, compiled.into()),
        None => {
            let file = compiled.with_file_name(path_in(address));
            (read_source(&file)?.into_bytes(), file)
        }
    };
    let map: SourceMap = serde_json::from_slice(&json).ok()?;
    let (index, line) = find(&map.mappings, line, column)?;
    let source = map.sources.get(index)?.as_ref()?;
    if let Some(bundled) = source.strip_prefix("webpack://") {
        return Some((in_bundled_project(bundled, &holder)?, line));
    }
    let root = path_in(&map.source_root.unwrap_or_default());
    Some((holder.with_file_name(root.join(path_in(source))), line))
}

/// webpack names a source `NAME/PATH`. The path starts at the project's folder, which lies somewhere above the map.
fn in_bundled_project(source: &str, map: &Path) -> Option<PathBuf> {
    let (_project, path) = source.split_once('/')?;
    let mut candidates = map.ancestors().map(|folder| folder.join(path_in(path)));
    candidates.find(|candidate| candidate.is_file())
}

fn path_in(address: &str) -> PathBuf {
    let path = address.strip_prefix("file://").unwrap_or(address);
    percent_decode_str(path).decode_utf8_lossy().as_ref().into()
}

/// The index of the source, and the line in it. `;` ends a compiled line and `,` a segment, whose numbers are the
/// changes in its column, its source and the line there.
fn find(mappings: &str, line: u32, column: u32) -> Option<(usize, u32)> {
    let mut source = 0;
    let mut source_line = 1;
    let mut found = None;
    for (number, segments) in (1..=line).zip(mappings.split(';')) {
        let mut start = 1;
        for segment in segments.split(',').filter(|it| !it.is_empty()) {
            let changes = numbers(segment)?;
            start += changes[0];
            if let [_, of_source, of_line, ..] = changes[..] {
                source += of_source;
                source_line += of_line;
            }
            if number == line && start <= i64::from(column) {
                found = (changes.len() > 1).then_some((source, source_line));
            }
        }
    }
    let (source, source_line) = found?;
    Some((source.try_into().ok()?, source_line.try_into().ok()?))
}

/// Five bits to a digit, the lowest first, with a sixth that says that more follow. The lowest is the sign.
fn numbers(segment: &str) -> Option<Vec<i64>> {
    let value = |digit| DIGITS.iter().position(|it| *it == digit);
    let digits: Vec<usize> = segment.bytes().map(value).collect::<Option<_>>()?;
    let number = |digits: &[usize]| {
        let bits = digits
            .iter()
            .rfold(0, |sum, it| sum << 5 | (it & 31) as u32);
        i64::from(bits >> 1) * if bits & 1 == 0 { 1 } else { -1 }
    };
    let numbers = digits.split_inclusive(|digit| digit & 32 == 0);
    Some(numbers.map(number).collect())
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn a_column_takes_the_last_segment_before_it() {
        // Line 2 is line 17 of the first source and, from column 5, line 16 of the second.
        let mappings = "AAAA;AAgBA,ICDA;";
        assert_eq!(find(mappings, 2, 4), Some((0, 17)));
        assert_eq!(find(mappings, 2, 5), Some((1, 16)));
        assert_eq!(find(mappings, 3, 1), None);
        assert_eq!(find("A?", 1, 1), None);
    }
}
