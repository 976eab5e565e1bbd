//! The options of `check` that decide a verdict.

use crate::commands::{Assert, Read, Then};

#[derive(Clone, Debug, Default)]
pub struct Oracle {
    pub read: Option<Read>,
    pub assert: Option<Assert>,
    pub then: Option<Then>,
    /// Whether `--ack` is given. It matches every line.
    pub ack: bool,
    pub unchanged: bool,
    /// Files and directories at the top of the data, for `--ignore-path`.
    pub ignored: Vec<&'static str>,
    pub allow_undone: bool,
}

impl Oracle {
    pub fn has_commands(&self) -> bool {
        self.read.is_some() || self.assert.is_some()
    }

    /// A name with no `/` matches at any depth, and covers what is in a folder.
    pub fn ignores(&self, path: &str) -> bool {
        path.split('/').any(|name| self.ignored.contains(&name))
    }
}
