//! The git checkout of the project that is being checked.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The top of the checkout that `dir` lies in.
pub fn top(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|above| above.join(".git").exists())
}

/// Where `dir` lies in its checkout.
pub fn place_of(dir: &Path) -> Option<PathBuf> {
    Some(dir.strip_prefix(top(dir)?).ok()?.into())
}

/// The commit that is checked out at `dir`, with `-dirty` if a tracked file differs from it.
pub fn commit(dir: &Path) -> Option<String> {
    let git = |arguments: &[&str]| {
        // The checkout may be the data directory, so git must not refresh its index.
        let output = Command::new("git")
            .arg("--no-optional-locks")
            .args(arguments)
            .current_dir(top(dir)?)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        output.status.success().then(|| printed.trim().to_owned())
    };
    let commit = git(&["rev-parse", "HEAD"])?;
    let changes = git(&["status", "--porcelain", "--untracked-files=no"])?;
    let suffix = if changes.is_empty() { "" } else { "-dirty" };
    Some(commit + suffix)
}
