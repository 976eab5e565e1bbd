//! How sandboxes are asked for, and how they turned out.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use globset::GlobSet;
use serde::{Deserialize, Serialize};

/// How sandboxes are made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// The user's directory, as a canonical path. Commands that name it reach the copy.
    pub original: Option<PathBuf>,
    /// How many states may be open at once. Without namespaces there is one.
    pub count: usize,
    /// Whether to use namespaces where the host has them.
    pub namespaces: bool,
    /// Whether each state gets a new loopback network, where namespaces exist, so that a server's port is always free.
    pub own_network: bool,
    /// Paths outside the copy that commands may really change.
    pub allow_write: Vec<PathBuf>,
    /// Paths outside the copy that hold no data, whoever looks at them.
    pub ignored_outside: GlobSet,
    /// Whether recordings note who made each call.
    pub takes_stacks: bool,
    /// Once set, whatever runs is ended, with `NoVerdict::Cancelled`.
    pub cancel: Arc<AtomicBool>,
}

/// What keeps commands away from the user's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Isolation {
    /// Private mounts. Commands run at full speed, side by side.
    Namespace,
    /// The tracer, which redirects or refuses each call that names a path. One state is open at a time.
    Tracer,
}

/// Where and how the commands of a check ran. It displays as `on tmpfs, in a namespace`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Containment {
    /// What kept them away from the user's files.
    pub mode: Isolation,
    /// The file system that held the copies, such as `tmpfs` or `ext4`.
    pub file_system: String,
    /// Why no namespace was used, if one was wanted.
    pub fallback_reason: Option<String>,
}

impl fmt::Display for Containment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = match self.mode {
            Isolation::Namespace => "in a namespace",
            Isolation::Tracer => "with no namespace",
        };
        write!(f, "on {}, {mode}", self.file_system)
    }
}
