//! What the layouts' fixed cases share. Each states its outcome itself, from how its input was made.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use crash_replay::Image;
use crashgate_gate::compare::same_files;
use crashgate_gate::sim::{DEAD_PID, HOST};
use crashgate_gate::{Env, Files, Result};
use crashgate_vfs::{Call, Layer, Vfs};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::{Value, json};

use crate::store::disk::Disk;

pub(super) const REAL_SIZE: &str = "files of real size";
pub(super) const WRONG_FILES: &str = "never the wrong file, never empty by mistake";
pub(super) const RIGHTS: &str = "a rewrite keeps who may read it";
pub(super) const NEW_FOLDERS: &str = "a first write syncs each folder that it makes";
pub(super) const STANDING_LEASES: &str = "another program's lease stands until it is stale";

const ATTRIBUTE: &str = "user.crashgate";
const MODE: u32 = 0o640;
const OTHER_USER: u32 = 4321;
/// Each lease that a writer has to wait for goes stale this long after it is found.
pub(super) const LAST_MS: i64 = 3000;
const POLL_MS: i64 = 250;

pub(super) fn ensure(holds: bool, otherwise: impl Into<String>) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(otherwise.into().into())
    }
}

/// Writes a file, and the folders above it.
pub(super) fn put(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, bytes)
}

pub(super) fn set_modified(path: &Path, epoch_ms: i64) -> io::Result<()> {
    fs::File::open(path)?.set_modified(UNIX_EPOCH + Duration::from_millis(epoch_ms as u64))
}

pub(super) fn files_under(dir: &Path) -> io::Result<Files> {
    let image = Image::load(dir)?;
    let files = image.files().into_iter();
    Ok(files
        .map(|(path, bytes)| (path.display().to_string(), bytes.to_vec()))
        .collect())
}

/// Asserts that `act` leaves every file below `dir` as it was, and returns what it gives.
pub(super) fn changing_nothing<T>(what: &str, dir: &Path, act: impl FnOnce() -> T) -> Result<T> {
    let before = files_under(dir)?;
    let result = act();
    same_files(&before, &files_under(dir)?).map_err(|why| format!("after {what}, {why}"))?;
    Ok(result)
}

pub(super) fn refuses<T>(
    what: &str,
    dir: &Path,
    act: impl FnOnce() -> crate::Result<T>,
) -> Result<()> {
    ensure(
        changing_nothing(what, dir, act)?.is_err(),
        format!("{what} is not refused"),
    )
}

/// Puts each kind of file that is not JSON Lines at `path` in turn. `check` is told which it is.
pub(super) fn with_each_wrong_file(path: &Path, check: impl Fn(&str) -> Result<()>) -> Result<()> {
    let long_array = format!("[\n{}{{}}\n]\n", "{\"id\":1},\n".repeat(1000));
    let long_line = format!("{{\"id\":\"{}\"}}", "x".repeat(5000));
    let wrong_files: [(&str, Vec<u8>); 9] = [
        ("a SQLite file", b"SQLite format 3\0\x10\0\x01\x01\n".into()),
        ("a gzip file", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\n".into()),
        ("UTF-16", b"\xff\xfe{\0}\0\n\0".into()),
        (
            "UTF-16 with no mark",
            b"{\0\"\0a\0\"\0:\x001\0}\0\n\0".into(),
        ),
        ("an array", b"[{\"id\":1},{\"id\":1}]\n".into()),
        ("a long array", long_array.into()),
        (
            "an array of long rows",
            format!("[\n{long_line},\n{long_line}\n]\n").into(),
        ),
        ("pretty-printed JSON", b"{\n  \"id\": 1\n}\n".into()),
        ("lines that end in CR", b"{\"id\":1}\r{\"id\":1}\r".into()),
    ];
    for (what, bytes) in wrong_files {
        put(path, bytes)?;
        check(what)?;
    }
    fs::remove_file(path)?;
    with_each_non_file(path, check)
}

/// Puts a link that leads nowhere at `path`, and then one that leads to itself.
pub(super) fn with_each_non_file(path: &Path, check: impl Fn(&str) -> Result<()>) -> Result<()> {
    for (what, target) in [
        ("a link that leads nowhere", "unmounted/file"),
        ("a link to itself", &*path.to_string_lossy()),
    ] {
        symlink(target, path)?;
        check(what)?;
        ensure(path.is_symlink(), format!("{what} is replaced"))?;
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Asserts that `successor` has the rights of `old` after `rewrite`. An owner is tried only as root, and
/// an extended attribute only where the file system has them.
pub(super) fn keeps_rights(
    old: &Path,
    successor: &Path,
    rewrite: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let rights = |path: &Path| {
        let found = fs::metadata(path)?;
        let mut value = [0; 4];
        let attribute = getxattr(path, ATTRIBUTE, &mut value).ok().map(|_| value);
        io::Result::Ok((
            format!("{:o}", found.mode()),
            found.uid(),
            found.gid(),
            attribute,
        ))
    };
    _ = chown(old, Some(OTHER_USER), Some(OTHER_USER + 1));
    _ = setxattr(old, ATTRIBUTE, b"kept", XattrFlags::empty());
    fs::set_permissions(old, Permissions::from_mode(MODE))?;
    let before = rights(old)?;
    rewrite()?;
    let after = rights(successor).ok();
    let name = successor.file_name().unwrap_or_default().display();
    ensure(
        after.as_ref() == Some(&before),
        format!("{name} has the mode, user, group and attribute {after:?}, and not {before:?}"),
    )
}

/// Notes what is synced, for a case that asks for syncs by name.
#[derive(Clone, Default)]
pub(super) struct Syncs(Arc<Mutex<Vec<PathBuf>>>);

impl Syncs {
    pub(super) fn with_disk(env: &Env) -> (Syncs, Disk) {
        let syncs = Syncs::default();
        (syncs.clone(), Disk::over(syncs.over(env.vfs())))
    }

    /// Asserts that a path with each of these endings was synced since the last such question.
    pub(super) fn expect(&self, what: &str, paths: &[&str]) -> Result<()> {
        let synced = std::mem::take(&mut *self.0.lock().unwrap());
        paths.iter().try_for_each(|path| {
            let is_synced = synced.iter().any(|it| it.ends_with(path));
            ensure(is_synced, format!("{what} does not sync {path}"))
        })
    }
}

impl Layer for Syncs {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        if call == Call::Sync {
            self.0.lock().unwrap().extend(path.canonicalize());
        }
        Ok(())
    }
}

/// `write` makes a store in the folder that it is given, of which three levels are missing.
pub(super) fn syncs_new_folders<T>(
    env: &Env,
    write: impl FnOnce(Disk, PathBuf) -> crate::Result<T>,
) -> Result<()> {
    let (syncs, disk) = Syncs::with_disk(env);
    fs::create_dir(env.path().join("top"))?;
    write(disk, env.path().join("top/a/b/c"))?;
    syncs.expect("the first write", &["top", "top/a", "a/b", "b/c"])
}

/// A clock that moves only when it is told to, or when the store sleeps.
#[derive(Clone)]
pub(super) struct Clock(Arc<AtomicI64>);

impl Clock {
    /// The clock, which starts at the real time, and a disk that goes by it.
    pub(super) fn with_disk(env: &Env) -> (Clock, Disk) {
        let clock = Clock(Arc::new(env.vfs().now_ms().into()));
        let disk = Disk::over(clock.clone().over(env.vfs()));
        (clock, disk)
    }

    pub(super) fn ms(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn pass(&self, ms: i64) {
        self.0.fetch_add(ms, Ordering::Relaxed);
    }

    /// Asserts that `write` waits for about `wait_ms`, and then succeeds.
    pub(super) fn expect_wait<T>(
        &self,
        what: &str,
        wait_ms: i64,
        write: impl FnOnce() -> crate::Result<T>,
    ) -> Result<()> {
        let started_ms = self.ms();
        write().map_err(|error| format!("behind {what}, a write fails: {error}"))?;
        let waited_ms = self.ms() - started_ms;
        let is_in_time = (wait_ms..=wait_ms + 3 * POLL_MS).contains(&waited_ms);
        ensure(
            is_in_time,
            format!("{what} stands for {wait_ms} ms more, and is broken after {waited_ms}"),
        )
    }
}

impl Layer for Clock {
    fn now_ms(&self, _: &dyn Vfs) -> i64 {
        self.ms()
    }

    fn sleep(&self, _: &dyn Vfs, _: Duration) {
        self.pass(POLL_MS);
    }
}

/// For a lease file at `path` that lasts `lasts_ms`. `age` gives a claim its age, and returns when its
/// file was modified. `write` is told how long to wait at most.
pub(super) fn lease_files_stand<T>(
    path: &Path,
    clock: &Clock,
    lasts_ms: i64,
    age: impl Fn(&mut Value, i64) -> i64,
    write: impl Fn(Duration) -> crate::Result<T>,
) -> Result<()> {
    let alive = std::process::id();
    let claims = [
        (
            "a live holder's lease",
            json!({"pid": alive, "host": *HOST}),
            LAST_MS,
        ),
        (
            "a lease from another host",
            json!({"pid": DEAD_PID, "host": "elsewhere"}),
            LAST_MS,
        ),
        (
            "our own kind of lease from another host",
            json!({"pid": DEAD_PID, "host": "elsewhere", "crashgate": true}),
            LAST_MS,
        ),
        (
            "a dead holder's lease",
            json!({"pid": DEAD_PID, "host": *HOST}),
            0,
        ),
    ];
    let dir = path.parent().unwrap_or(path);
    for (what, mut claim, wait_ms) in claims {
        let modified_ms = age(&mut claim, clock.ms() - lasts_ms + LAST_MS);
        put(path, claim.to_string())?;
        set_modified(path, modified_ms)?;
        if wait_ms > 0 {
            refuses(&format!("an impatient write behind {what}"), dir, || {
                write(Duration::ZERO)
            })?;
        }
        clock.expect_wait(what, wait_ms, || write(Duration::MAX))?;
    }
    // A clock that has stepped back leaves a fresh lease dated in the future.
    let mut claim = json!({"pid": alive, "host": *HOST});
    let modified_ms = age(&mut claim, clock.ms() + 3 * lasts_ms);
    put(path, claim.to_string())?;
    set_modified(path, modified_ms)?;
    refuses(
        "an impatient write behind a lease of the future",
        dir,
        || write(Duration::ZERO),
    )?;
    for (what, content, age_ms, wait_ms) in [
        ("a lease that is not filled yet", "", 0, 2000),
        (
            "a lease that names nobody",
            "{}",
            lasts_ms - LAST_MS,
            LAST_MS,
        ),
    ] {
        put(path, content)?;
        set_modified(path, clock.ms() - age_ms)?;
        clock.expect_wait(what, wait_ms, || write(Duration::MAX))?;
    }
    Ok(())
}
