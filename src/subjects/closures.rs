//! What the closures of the JSON Lines layouts share.

use crashgate_gate::Version;

/// What every damaged line is merged into.
const DAMAGED: &[u8] = b"?";

/// How many lines these files have, whole or torn.
pub(super) fn lines<'a>(files: impl Iterator<Item = &'a Version>) -> usize {
    let lines_of = |file: &Version| file.bytes.split_inclusive(|&byte| byte == b'\n').count();
    files.map(lines_of).sum()
}

/// Makes all torn, zeroed and garbled lines alike, so that they cannot multiply the states. The records of a
/// closure are flat, so a line that begins and ends as an object is a whole one.
pub(super) fn merge_damaged_lines(files: &mut [Version]) {
    let is_damaged = |line: &[u8]| !matches!(line, [] | [b'{', .., b'}']);
    for file in files.iter_mut().filter(|it| it.path.ends_with(".jsonl")) {
        let lines = file.bytes.split(|&byte| byte == b'\n');
        if lines.clone().any(is_damaged) {
            let merged = lines.map(|line| if is_damaged(line) { DAMAGED } else { line });
            file.bytes = merged.collect::<Vec<_>>().join(&b'\n').into();
        }
    }
}
