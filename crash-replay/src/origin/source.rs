//! One place in a program, as findings show and store it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::text::printable;

/// Of a library's path, only what follows the last of these tells a reader anything.
const INSTALL_FOLDERS: [&str; 4] = [
    "/node_modules/",
    "/site-packages/",
    "/dist-packages/",
    "/pkg/mod/",
];

/// A line of a source file or, where none is known, a function or a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Source {
    /// The source file or, with no line, the binary. It is relative if it lies in the project's folder.
    pub file: String,
    /// From 1.
    pub line: Option<u32>,
    /// Absent at the top level of a script, and in a binary with no symbols.
    pub function: Option<String>,
    /// The command line, for a program that we cannot see into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Source {
    /// The sources of one operation in words: `at store.py:12 in save, through shutil.py:853 in move`.
    pub fn in_words(sources: &[Self]) -> Option<String> {
        let (first, libraries) = sources.split_first()?;
        let mut words = match (&first.command, first.line) {
            (Some(command), _) => format!("by `{}`", printable(command)),
            (None, Some(_)) => format!("at {}", first.place(&first.file)),
            (None, None) => format!("in {}", first.place(first.file_name())),
        };
        for library in libraries {
            words += &format!(", through {}", library.place(library.installed_name()));
        }
        Some(words)
    }

    /// `store.py:12`.
    pub(crate) fn name_and_line(&self) -> Option<String> {
        Some(format!("{}:{}", printable(self.file_name()), self.line?))
    }

    pub(crate) fn make_relative(&mut self, root: &Path) {
        if let Ok(inside) = Path::new(&self.file).strip_prefix(root) {
            self.file = inside.to_string_lossy().into_owned();
        }
        // A script of the project is run under its whole path, which is not how its user typed it.
        if let Some(command) = self.command.as_mut().filter(|_| root.parent().is_some()) {
            *command = command.replace(&format!(" {}/", root.display()), " ");
        }
    }

    fn place(&self, file: &str) -> String {
        let file = printable(file);
        match (self.line, self.function.as_deref().map(printable)) {
            (Some(line), Some(function)) => format!("{file}:{line} in {function}"),
            (Some(line), None) => format!("{file}:{line}"),
            (None, Some(function)) => format!("{function} ({file})"),
            (None, None) => file,
        }
    }

    fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    fn installed_name(&self) -> &str {
        let after = |folder| Some(self.file.rsplit_once(folder)?.1);
        // Cargo puts a folder for the registry between its own and the crate's.
        let in_cargo = || Some(after("/registry/src/")?.split_once('/')?.1);
        let installed = INSTALL_FOLDERS.into_iter().find_map(after);
        installed.or_else(in_cargo).unwrap_or(self.file_name())
    }
}
