//! How the user wants states judged. It is saved with each finding, so it only ever gains members.

use std::path::{Path, PathBuf};
use std::time::Duration;

use globset::{Glob, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::builder::ROOT_VARIABLE;
use crate::NoVerdict;

/// The commands and patterns of a check, as they were typed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct OracleSpec {
    pub read: Option<String>,
    pub assert: Option<String>,
    pub then: Option<String>,
    pub serve: Option<String>,
    pub ready: Option<String>,
    pub ignore: Vec<String>,
    pub ignore_path: Vec<String>,
    pub allow_write: Vec<PathBuf>,
    /// Whether commands may reach servers that they did not start.
    pub allow_network: bool,
    /// Matches the output of a command that gives way to another in a race.
    pub busy: Option<String>,
    /// How long after a crash the next command starts.
    pub restart_after: Duration,
    /// `None` to scale it from the clean run.
    pub timeout: Option<Duration>,
    /// Variables for every command.
    pub environment: Vec<(String, String)>,
}

impl OracleSpec {
    /// The folder that commands know as `$CRASHGATE_ROOT`.
    pub fn root(&self) -> Option<&Path> {
        let (_, root) = self
            .environment
            .iter()
            .rfind(|(name, _)| name == ROOT_VARIABLE)?;
        Some(Path::new(root))
    }

    /// Whether commands judge, which can see any file. If not, bytes are compared.
    pub fn has_commands(&self) -> bool {
        self.read.is_some() || self.assert.is_some()
    }

    /// Whether there is a server, and it listens on this machine's own ports, so that only one can run at a time.
    pub fn serves_on_host(&self) -> bool {
        self.serve.is_some() && self.allow_network
    }

    pub fn ignored_paths(&self) -> Result<IgnoredPaths, NoVerdict> {
        let inside = self
            .ignore_path
            .iter()
            .filter(|it| whole_path(it).is_none());
        let patterns = inside.map(|pattern| {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let anywhere = if pattern.contains('/') { "" } else { "**/" };
            format!("{anywhere}{pattern}")
        });
        glob_set(patterns).map(IgnoredPaths)
    }

    /// The patterns for paths outside the data directory. They must be whole paths, so that `*.lock`, which only
    /// narrows the search, never excuses a lock in the home folder.
    pub fn ignored_outside(&self) -> Result<GlobSet, NoVerdict> {
        glob_set(self.ignore_path.iter().filter_map(|it| whole_path(it)))
    }
}

/// A pattern that starts at `/` or at `~/`, with the home folder filled in.
fn whole_path(pattern: &str) -> Option<String> {
    let Some(rest) = pattern.strip_prefix("~/") else {
        return pattern
            .starts_with('/')
            .then(|| pattern.trim_end_matches('/').into());
    };
    let home = std::env::home_dir()?;
    let home = home.canonicalize().unwrap_or(home);
    let home = globset::escape(&home.to_string_lossy());
    let whole = format!("{}/{rest}", home.trim_end_matches('/'));
    Some(whole.trim_end_matches('/').into())
}

fn glob_set(patterns: impl Iterator<Item = String>) -> Result<GlobSet, NoVerdict> {
    let refuse = |cause| NoVerdict::Unjudgeable(format!("bad --ignore-path pattern: {cause}"));
    let mut globs = GlobSetBuilder::new();
    for pattern in patterns {
        globs.add(Glob::new(&pattern).map_err(refuse)?);
    }
    globs.build().map_err(refuse)
}

/// Paths that are not data.
#[derive(Clone)]
pub(super) struct IgnoredPaths(GlobSet);

impl IgnoredPaths {
    /// Whether a pattern matches the path, or a directory above it.
    pub fn contains(&self, path: &Path) -> bool {
        !self.0.is_empty() && path.ancestors().any(|path| self.0.is_match(path))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
