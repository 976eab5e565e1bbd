//! The storage engines that we know by their files, and the setting that makes each durable.
//!
//! Their users cannot add a sync or move an unlink inside them, and such advice can be harmful: the unlink of
//! SQLite's journal is its commit. To teach a finding about another engine, add a row to [`ENGINES`].

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::text::shown_path;
use crate::{Content, Image, Ino};

#[derive(PartialEq, Eq)]
pub(super) struct Engine {
    pub name: &'static str,
    sign: Sign,
    /// What makes it sync a commit. This and the next follow "in SQLite,".
    pub setting: &'static str,
    /// What guards against a crash in the middle of a write or of a commit, which no sync does.
    pub when_half_done: &'static str,
    /// Whether `setting` also settles which directories are synced.
    pub sets_directory_syncs: bool,
    /// How the names begin, in its directory, of all that `setting` has synced. Empty if that is everything.
    covers: &'static [&'static str],
    /// Whether its syncs are either all on or all off. One sync in a commit then shows that `setting` is in use.
    pub syncs_all_or_nothing: bool,
}

/// How an engine's files are recognised.
#[derive(PartialEq, Eq)]
enum Sign {
    /// One file with these bytes at this offset, and beside it those that add one of these endings to its name.
    Magic {
        offset: u64,
        bytes: &'static [u8],
        endings: &'static [&'static str],
    },
    /// All that is in or below a directory with these paths in it. Anyone may use a name such as `wal`, so one that
    /// is common comes with bytes that the file has at an offset.
    Directory(&'static [(&'static str, u64, &'static [u8])]),
    /// An append-only file of Redis, or whatever lies in its directory of those.
    AppendOnly,
}

const ENGINES: &[Engine] = &[
    Engine {
        name: "SQLite",
        sign: Sign::Magic {
            offset: 0,
            bytes: b"SQLite format 3\0",
            endings: &["-wal", "-journal", "-shm"],
        },
        setting: "set `PRAGMA synchronous=FULL` in WAL mode, or `EXTRA` with a rollback journal; \
                  keep `journal_mode` away from OFF and MEMORY",
        when_half_done: "keep `journal_mode` away from OFF and MEMORY",
        sets_directory_syncs: true,
        covers: &[],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "LMDB",
        sign: Sign::Magic {
            offset: 16,
            bytes: &0xBEEF_C0DE_u32.to_le_bytes(),
            endings: &["-lock"],
        },
        setting: "open the environment without `MDB_NOSYNC`, `MDB_NOMETASYNC` and `MDB_MAPASYNC`",
        when_half_done: "create a new environment under a temporary name, and write to it only through transactions",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "redb",
        sign: Sign::Magic {
            offset: 0,
            bytes: b"redb\x1A\x0A\xA9\x0D\x0A",
            endings: &[],
        },
        setting: "commit with `Durability::Immediate`",
        when_half_done: "create a new database under a temporary name",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: true,
    },
    Engine {
        name: "DuckDB",
        sign: Sign::Magic {
            offset: 8,
            bytes: b"DUCK",
            endings: &[".wal"],
        },
        setting: "leave the write-ahead log on, with the default `RECOVERY_MODE`",
        when_half_done: "no setting guards a checkpoint: keep a copy of the file from before it",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: true,
    },
    Engine {
        name: "gdbm",
        sign: Sign::Magic {
            offset: 1,
            bytes: b"\x9A\x57\x13",
            endings: &[],
        },
        setting: "a sync does not make a change atomic: turn on `gdbm_failure_atomic`, \
                  which needs a file system with reflinks",
        when_half_done: "turn on `gdbm_failure_atomic`, which needs a file system with reflinks",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "LevelDB or RocksDB",
        sign: Sign::Directory(&[("CURRENT", 0, b"MANIFEST-"), ("LOCK", 0, b"")]),
        setting: "write with the option `sync` set, and leave the write-ahead log on",
        when_half_done: "open it without `paranoid_checks`, or with a `wal_recovery_mode` that drops a torn tail",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "PostgreSQL",
        sign: Sign::Directory(&[("PG_VERSION", 0, b""), ("pg_wal", 0, b"")]),
        setting: "keep `fsync`, `synchronous_commit` and `full_page_writes` on",
        when_half_done: "keep `full_page_writes` on",
        sets_directory_syncs: true,
        covers: &[],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "etcd",
        sign: Sign::Directory(&[
            ("snap/db", 16, &0xED0C_DAED_u32.to_le_bytes()),
            ("wal", 0, b""),
        ]),
        setting: "leave out `--unsafe-no-fsync`",
        when_half_done: "no setting guards this: restore the member from its cluster, or from a snapshot",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "git",
        sign: Sign::Directory(&[("HEAD", 0, b""), ("objects/info", 0, b""), ("refs", 0, b"")]),
        setting: "set `core.fsync=all`; it syncs no directory, so run `sync -f .` after a command that must last",
        when_half_done: "work in a copy of the repository, and rename that into place",
        sets_directory_syncs: false,
        covers: &["objects", "refs", "reftable", "packed-refs", "index"],
        syncs_all_or_nothing: false,
    },
    Engine {
        name: "Redis",
        sign: Sign::AppendOnly,
        setting: "set `appendfsync always`",
        when_half_done: "run `redis-check-aof --fix` before the server starts, which cuts off a damaged tail",
        sets_directory_syncs: false,
        covers: &[],
        syncs_all_or_nothing: false,
    },
];

/// One database of an engine.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Database {
    pub engine: &'static Engine,
    /// Its main file, or its directory.
    pub path: PathBuf,
}

impl Database {
    /// The database among `files` that `path` belongs to.
    pub fn at(path: &Path, files: &Image) -> Option<Self> {
        ENGINES.iter().find_map(|engine| {
            let path = engine.sign.database_of(path, files)?;
            Some(Self { engine, path })
        })
    }

    /// Whether its engine's setting has the file or directory at `path` synced.
    pub fn is_covered(&self, path: &Path) -> bool {
        let inside = path.strip_prefix(&self.path).unwrap_or(path);
        let is_below = |start: &&str| inside.as_os_str().as_bytes().starts_with(start.as_bytes());
        !self.has_uncovered_files() || self.engine.covers.iter().any(is_below)
    }

    pub fn has_uncovered_files(&self) -> bool {
        !self.engine.covers.is_empty()
    }

    /// Whether the database is a single file, which a program might as well copy or move by itself.
    pub fn is_one_file(&self) -> bool {
        matches!(self.engine.sign, Sign::Magic { .. })
    }
}

/// In words, a database that a run moves or removes while the log beside it stays, and how to move it whole.
pub(crate) fn log_left_behind(before: &Image, after: &Image) -> Option<String> {
    after.walk().into_iter().find_map(|(log, ino)| {
        let database = Database::at(&log, before).filter(Database::is_one_file)?;
        let has_moved = after.exactly(&database.path).is_none();
        // An index or a lock holds no commits.
        let is_log = [&b"wal"[..], b"journal"]
            .iter()
            .any(|ending| log.as_os_str().as_bytes().ends_with(ending));
        let has_data = after[ino].content().is_some_and(|it| !it.is_empty());
        (has_moved && is_log && has_data).then(|| {
            format!(
                "{} stays behind with commits that {main} lacks: before the move, have {} open {main}, \
                 checkpoint and close it. Moving both files takes two steps, and a crash can part them",
                shown_path(&log),
                database.engine.name,
                main = shown_path(&database.path),
            )
        })
    })
}

/// Whether `path` belongs to a database among `files`.
pub(crate) fn is_of_an_engine(path: &Path, files: &Image) -> bool {
    Database::at(path, files).is_some()
}

impl Sign {
    fn database_of(&self, path: &Path, files: &Image) -> Option<PathBuf> {
        let found = match self {
            Self::Magic {
                offset,
                bytes,
                endings,
            } => {
                let has_magic = |main: &&Path| holds(files.file(main), *offset, bytes);
                let mains = endings
                    .iter()
                    .filter_map(|ending| without_ending(path, ending));
                mains.chain([path]).find(has_magic)
            }
            Self::Directory(entries) => {
                let has = |dir: Ino, (path, offset, bytes): &(&str, u64, &[u8])| {
                    let mut names = path.split('/');
                    let found = names.try_fold(dir, |dir, name| files.child(dir, name.as_ref()));
                    found.is_some_and(|ino| {
                        bytes.is_empty() || holds(files[ino].content(), *offset, bytes)
                    })
                };
                let has_all = |dir: Ino| entries.iter().all(|entry| has(dir, entry));
                // One descent, since looking each ancestor up from the root is slow in a deep tree.
                let mut names = path.iter();
                let descent =
                    std::iter::successors(Some(Ino::ROOT), |dir| files.child(*dir, names.next()?));
                let deepest = descent.enumerate().filter(|(_, dir)| has_all(*dir)).last();
                deepest.and_then(|(depth, _)| path.ancestors().nth(path.iter().count() - depth))
            }
            Self::AppendOnly => {
                let is_of_redis = |above: &&Path| {
                    let name = above.file_name().unwrap_or_default();
                    // It begins with a command, which is an array, or with a snapshot.
                    let begins_with = |start: &[u8]| holds(files.file(above), 0, start);
                    let has_manifest =
                        || files.file(above.join("appendonly.aof.manifest")).is_some();
                    name.as_bytes().starts_with(b"appendonly")
                        && (begins_with(b"*") || begins_with(b"REDIS") || has_manifest())
                };
                path.ancestors().filter(is_of_redis).last()
            }
        };
        found.map(Path::to_owned)
    }
}

fn holds(file: Option<&Content>, offset: u64, bytes: &[u8]) -> bool {
    file.is_some_and(|it| *it.bytes(offset..offset + bytes.len() as u64) == *bytes)
}

fn without_ending<'p>(path: &'p Path, ending: &str) -> Option<&'p Path> {
    let stem = path
        .as_os_str()
        .as_bytes()
        .strip_suffix(ending.as_bytes())?;
    Some(Path::new(std::ffi::OsStr::from_bytes(stem)))
}
