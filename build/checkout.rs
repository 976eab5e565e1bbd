//! Which commit a checkout holds. The build script and `xtask` share this, so that their stamps agree.

use std::path::Path;
use std::process::Command;

/// What can change a result. A change to anything else, such as the report itself, leaves a tree clean.
pub const SOURCES: [&str; 12] = [
    "Cargo.lock",
    "Cargo.toml",
    "build",
    "build.rs",
    "crash-replay",
    "fuzz/fuzz_targets",
    "gate",
    "model",
    "src",
    "tests",
    "vfs",
    "xtask/src",
];

/// `None` unless `root` is the top of a checkout: a copy inside another project is not at that one's commit.
pub fn commit(root: &Path) -> Option<String> {
    git(root, &["rev-parse", "--show-prefix"]).filter(String::is_empty)?;
    let status = [
        "--no-optional-locks",
        "status",
        "--porcelain",
        "--untracked-files=normal",
        "--",
    ];
    let changes = git(root, &[&status[..], &SOURCES].concat())?;
    Some(stamp(
        &git(root, &["rev-parse", "HEAD"])?,
        !changes.is_empty(),
    ))
}

pub fn stamp(commit: &str, is_dirty: bool) -> String {
    format!("{commit}{}", if is_dirty { "-dirty" } else { "" })
}

/// What git prints, if it succeeds.
pub fn git(root: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .current_dir(root)
        .args(arguments)
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
}
