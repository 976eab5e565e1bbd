//! A sync in each language's own words.

use std::path::Path;

use crate::origin::Language;
use crate::text::shown_path;

/// How to sync a file that the program has open, or that lies at `path`.
pub(super) fn sync_file(language: Language, path: Option<&Path>) -> Option<String> {
    let code = match language {
        Language::C => "`fsync(fd)`, after `fflush` for a stream",
        Language::Go => "`f.Sync()`",
        // `writeFileSync` ignores its option `flush` when it is given a string and the encoding utf8.
        Language::JavaScript => "`fs.fsyncSync(fd)`, or `await handle.sync()`, while it is open",
        Language::Python => "`f.flush(); os.fsync(f.fileno())` while it is open",
        Language::Rust => "`file.sync_all()?`",
        Language::Shell => return path.map(sync_command),
    };
    Some(code.into())
}

pub(super) fn sync_directory(language: Language, path: &Path) -> String {
    let name = shown_path(path);
    match language {
        Language::C => format!("`fsync(open({name:?}, O_RDONLY))`"),
        Language::Go => format!("`d, err := os.Open({name:?})`, then `d.Sync()`"),
        Language::JavaScript => format!("`fs.fsyncSync(fs.openSync({name:?}, \"r\"))`"),
        Language::Python => format!("`os.fsync(os.open({name:?}, os.O_RDONLY))`"),
        Language::Rust => format!("`File::open({name:?})?.sync_all()?`"),
        Language::Shell => sync_command(path),
    }
}

fn sync_command(path: &Path) -> String {
    let name = shown_path(path);
    let end_of_options = if name.starts_with('-') { "-- " } else { "" };
    format!("`sync {end_of_options}{}`", shell_words::quote(&name))
}
