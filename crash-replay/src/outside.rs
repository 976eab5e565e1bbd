//! What a program has changed outside the data directory.
//!
//! Such a change can outlive a crash, but no crash state holds it. That is harmless for a cache or a log. Once a
//! command that judges a state looks at the path, it sees what no real crash would leave, and there is no verdict.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::text::{listed, shown_path};

/// The whole names under which runtimes keep files for themselves. They check or rebuild those on each start.
const OF_RUNTIMES: [&str; 10] = [
    "__pycache__",
    "node-compile-cache",
    "v8-compile-cache(-[0-9]+)?",
    "tsx-[0-9]+",
    r"\.npm",
    "go-build[0-9]*",
    "hsperfdata_.+",
    "libuuid",
    r"PostgreSQL\.[0-9]+",
    r"\.s\.PGSQL\.[0-9]+(\.lock)?",
];

/// Each program has a folder for its files in these, which it often makes as it starts and then leaves empty.
const XDG_BASES: [&str; 4] = [".config", ".cache", ".local/share", ".local/state"];

/// What became of one path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Change {
    /// Whether something was there before.
    pub existed: bool,
    pub is_dir: bool,
    pub is_socket: bool,
    /// Whether its bytes or attributes changed, or another file took its place.
    pub is_written: bool,
    /// Whether what it held before was overwritten or removed, and not only added to.
    pub is_overwritten: bool,
    /// Whether it was removed or moved away at some time.
    pub was_removed: bool,
    /// Whether that was the last thing to happen to it.
    pub is_gone: bool,
    /// Whether a rename or a symbolic link changed what lies below it too.
    pub covers_tree: bool,
    /// Whether a symbolic link in the data directory led there.
    pub is_linked: bool,
    /// Whether the write was refused. Outside a check it would have happened.
    pub is_refused: bool,
    /// Whether the user has let it really happen.
    pub is_allowed: bool,
}

impl Change {
    /// Opening a file for writing changes nothing by itself.
    fn is_real(&self) -> bool {
        !self.existed || self.is_written || self.was_removed
    }

    /// Whether a whole run leaves a difference.
    pub fn lasts(&self) -> bool {
        self.is_real() && (self.existed || !self.is_gone)
    }
}

/// By the path under which commands know each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes(pub BTreeMap<PathBuf, Change>);

impl Changes {
    /// Those that could bear on a verdict. `is_ignored` holds the user's patterns for whole paths.
    pub fn that_matter(&self, is_ignored: impl Fn(&Path) -> bool) -> Self {
        let matters = |path: &Path, change: &Change| {
            let is_ignored = path.ancestors().any(&is_ignored);
            change.is_real() && !is_ignored && !is_of_a_runtime(path)
        };
        let kept = self.0.iter().filter(|(path, change)| matters(path, change));
        let mut kept: BTreeMap<_, _> = kept.map(|(path, it)| (path.clone(), *it)).collect();
        // A folder that was made only to hold what does not matter does not matter either.
        for path in self.0.keys().rev() {
            if self.is_container(path) && below(&kept, path).next().is_none() {
                kept.remove(path);
            }
        }
        Self(kept)
    }

    /// Adds the changes of another run of the program.
    pub fn add(&mut self, other: Self) {
        for (path, change) in other.0 {
            let known = self.0.entry(path).or_insert(change);
            known.is_written |= change.is_written;
            known.was_removed |= change.was_removed;
            known.covers_tree |= change.covers_tree;
        }
    }

    /// Whether the program made this folder to keep other files in, and not as a lock or a sign.
    pub fn is_container(&self, path: &Path) -> bool {
        let is_new_folder =
            |it: &Change| it.is_dir && !it.existed && !it.was_removed && !it.covers_tree;
        let is_programs_own = |base: &Path| XDG_BASES.iter().any(|it| base.ends_with(it));
        self.0.get(path).is_some_and(is_new_folder)
            && (below(&self.0, path).next().is_some() || path.parent().is_some_and(is_programs_own))
    }

    /// The changed path that decides what a command finds at `path`, if there is one.
    pub fn covering<'a>(&self, path: &'a Path) -> Option<(&'a Path, Change)> {
        path.ancestors().find_map(|above| {
            let change = self.0.get(above)?;
            (above == path || change.covers_tree).then_some((above, *change))
        })
    }

    /// The names that came to or went from a folder.
    pub fn entries_of<'a>(&'a self, dir: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let is_entry = move |(path, change): &(&PathBuf, &Change)| {
            path.parent() == Some(dir) && (!change.existed || change.was_removed)
        };
        below(&self.0, dir).filter(is_entry).map(|(path, _)| path)
    }

    pub fn paths_where(&self, holds: impl Fn(&Change) -> bool) -> impl Iterator<Item = &PathBuf> {
        self.0
            .iter()
            .filter_map(move |(path, change)| holds(change).then_some(path))
    }
}

fn below<'a>(
    changes: &'a BTreeMap<PathBuf, Change>,
    dir: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a Change)> {
    use std::ops::Bound::{Excluded, Unbounded};
    let later = changes.range::<Path, _>((Excluded(dir), Unbounded));
    later.take_while(move |(path, _)| path.starts_with(dir))
}

fn is_of_a_runtime(path: &Path) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("^({})$", OF_RUNTIMES.join("|"))).expect("it is a valid pattern")
    });
    path.iter().any(|name| NAME.is_match(name.as_bytes()))
}

/// Why there is no verdict when these paths, which the program changed, are `looked_at`.
pub(crate) fn refusal<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, looked_at: &str) -> String {
    let paths = listed(paths.into_iter().map(|path| shown_path(path)));
    format!(
        "the program changes {paths}, outside the data directory, and {looked_at}. No crash state holds that \
         change. Give --dir a folder that holds all of the program's files, or point the program into it, as \
         with HOME=$CRASHGATE_DIR. If it is only a cache, name its whole path with --ignore-path"
    )
}
