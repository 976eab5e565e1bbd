//! The last safety net: replaying a trace must give the files that the program really left.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::real_files::{Permission, differing_ranges, visit_tree};
use crate::{Body, Image, Ino, NoVerdict, Node, Special, Timestamp};

/// `start` and `end` are the images before and after the trace, and `dir` holds the real files.
pub fn verify(start: &Image, end: &Image, dir: &Path) -> Result<(), NoVerdict> {
    let mut different = None;
    let mut matched = 0;
    visit_tree(dir, Permission::Take, &mut |path, real| {
        let is_same = match end.exactly(path) {
            Some(ino) => {
                matched += usize::from(ino != Ino::ROOT);
                is_same(&end[ino], start.node(ino), &dir.join(path), real)?
            }
            None => false,
        };
        if !is_same {
            different.get_or_insert_with(|| path.to_owned());
        }
        Ok(())
    })?;
    let expected = end.walk();
    if matched < expected.len() {
        let mut paths = expected.into_iter().map(|(path, _)| path);
        different = different.or(paths.find(|path| dir.join(path).symlink_metadata().is_err()));
    }
    match different {
        None => Ok(()),
        Some(path) => Err(NoVerdict::MissedWrite(format!(
            "{} changed in a way that was not seen, perhaps through a process that the program did not start",
            path.display()
        ))),
    }
}

/// `before` is what the inode was at the start, if it existed.
fn is_same(node: &Node, before: Option<&Node>, path: &Path, real: &Metadata) -> io::Result<bool> {
    // A write may clear the set-id bits without a call of its own.
    if node.mode & 0o777 != real.mode() & 0o777 {
        return Ok(false);
    }
    Ok(match &node.body {
        Body::Dir => real.is_dir(),
        Body::Symlink(target) => real.is_symlink() && fs::read_link(path)?.as_os_str() == &**target,
        Body::Special(special) => Special::of(real) == Some(*special),
        Body::File(content) if !real.is_file() || real.len() != content.len() as u64 => false,
        Body::File(content) => {
            // Most files of a large database are never touched, and need not be read.
            let is_untouched = before.is_some_and(|before| {
                before.mtime == Timestamp::modified(real) && before.body == node.body
            });
            is_untouched || differing_ranges(&File::open(path)?, real.len(), content)?.is_empty()
        }
    })
}
