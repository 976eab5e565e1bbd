//! Whether a program may know files by their inode numbers. Only then is it worth tracing every oracle, to show it
//! the numbers that the program saw.

use foldhash::HashSet;

use super::WholeRun;
use crate::{Content, OpKind};

/// A number is kept in a small record, or in an index that starts with one.
const SEARCHED_PER_FILE_MAX: u64 = 64 << 10;
const SEARCHED_BYTES_MAX: usize = 16 << 20;
/// Any data is full of lower numbers. The oracles' own answers still show whether they matter.
const TELLING_NUMBER_MIN: u64 = 1 << 16;

/// Whether the starting files or the program's writes hold the number of one of the files.
pub fn are_stored(clean: &WholeRun) -> bool {
    let (before, after) = (clean.before(), clean.after);
    let inodes = (0..after.next_ino().0)
        .map(crate::Ino)
        .filter(|ino| after.node(*ino).is_some());
    let numbers = inodes.map(|ino| after.number(ino));
    let numbers: HashSet<u64> = numbers.filter(|it| *it >= TELLING_NUMBER_MIN).collect();

    let written = clean.trace.ops.iter().filter_map(|op| match &op.kind {
        OpKind::Write { data, .. } => Some(data),
        _ => None,
    });
    let at_start = before.files().into_iter().map(|(_, content)| content);
    let mut searched = 0;
    let heads = written
        .chain(at_start)
        .map(|it: &Content| it.bytes(0..SEARCHED_PER_FILE_MAX));
    let mut heads = heads.take_while(|head| {
        searched += head.len();
        searched <= SEARCHED_BYTES_MAX
    });
    heads.any(|head| holds_any(&head, &numbers))
}

/// In decimal, in hexadecimal, or as four bytes in either order.
fn holds_any(bytes: &[u8], numbers: &HashSet<u64>) -> bool {
    let in_text = |radix: u32| {
        let words = bytes.split(|byte| !char::from(*byte).is_digit(radix));
        let mut values =
            words.filter_map(|it| u64::from_str_radix(str::from_utf8(it).ok()?, radix).ok());
        values.any(|value| numbers.contains(&value))
    };
    // Text would spell such a number by chance, and holds no zero byte.
    let in_binary = || {
        let mut fields = bytes
            .windows(4)
            .map(|it| <[u8; 4]>::try_from(it).expect("four bytes"));
        let is_number = |value: u32| numbers.contains(&value.into());
        bytes.contains(&0)
            && fields
                .any(|it| is_number(u32::from_le_bytes(it)) || is_number(u32::from_be_bytes(it)))
    };
    in_text(10) || in_text(16) || in_binary()
}
