//! The options of `check` that decide a verdict.

use crate::commands::{Assert, Read, Then};

/// The forms of `--ack`. Each matches every line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ack {
    Plain,
    /// The line is captured as the group `item`.
    Items,
}

#[derive(Clone, Debug, Default)]
pub struct Oracle {
    pub read: Option<Read>,
    pub assert: Option<Assert>,
    pub then: Option<Then>,
    pub ack: Option<Ack>,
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
