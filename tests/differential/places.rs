//! Paths that are more than a plain file of the data.
//!
//! The judge keeps them in one tree with the data, as they are on a user's disk. Only [`lay_out`]
//! and [`real_path`] know where they really lie.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::files::{self, Files};

/// The file that most commits go to.
pub const MAIN_FILE: &str = "a";
/// Among the starting files, this is a hard link to [`MAIN_FILE`].
pub const SECOND_NAME: &str = "second-name";
pub const HOME: &str = "~";
/// A symbolic link to a directory beside the data.
pub const LINKED_DIR: &str = "out";
/// A symbolic link to a file in the home folder.
pub const LINKED_FILE: &str = "dotfile";

fn top(path: &str) -> &str {
    path.split_once('/').map_or(path, |(top, _)| top)
}

pub fn is_behind_link(path: &str) -> bool {
    [LINKED_DIR, LINKED_FILE].contains(&top(path))
}

pub fn is_outside(path: &str) -> bool {
    top(path) == HOME || is_behind_link(path)
}

/// The path by which a command that runs in the data directory reaches `path`.
pub fn real_path(path: &str) -> PathBuf {
    match path.strip_prefix(HOME) {
        Some(rest) => (env::var("HOME").unwrap() + rest).into(),
        None => path.into(),
    }
}

/// Makes `data` and `home` in `folder`, and whatever the links lead to.
pub fn lay_out(start: &Files, folder: &Path) -> io::Result<()> {
    let data = folder.join("data");
    let home = folder.join("home");
    files::save(start, &data)?;
    if start.contains_key(HOME) {
        fs::rename(data.join(HOME), &home)?;
    } else {
        fs::create_dir(&home)?;
    }
    // One link is relative and the other absolute, since a copy can break either kind.
    for (name, target) in [
        (LINKED_DIR, PathBuf::from("../elsewhere")),
        (LINKED_FILE, home.join(LINKED_FILE)),
    ] {
        if start.contains_key(name) {
            fs::rename(data.join(name), data.join(&target))?;
            symlink(target, data.join(name))?;
        }
    }
    if start.contains_key(SECOND_NAME) {
        fs::remove_file(data.join(SECOND_NAME))?;
        fs::hard_link(data.join(MAIN_FILE), data.join(SECOND_NAME))?;
    }
    Ok(())
}
