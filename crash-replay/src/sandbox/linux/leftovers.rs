//! Removing the folders of a check that was killed. They may be in memory, and would stay there until a reboot.
//!
//! A small process waits for our end and removes ours. It may be killed with us, as when a CI job is cancelled, so
//! each check also removes the folders that no running check holds.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::fs::{FlockOperation, flock};

use crate::real_files::remove_tree;

pub const FOLDER_PREFIX: &str = "crashgate-";
/// Only a folder with this file in it is ever removed. It is locked for as long as the folder is in use.
const CLAIM_NAME: &str = "scratch-of-a-check";
/// `read` returns when the last process that shares our descriptors has ended.
const CLEANER: &str = r#"read -r _; chmod -R u+rwx -- "$0"; rm -rf -- "$0""#;

/// Marks a folder as in use by this check.
pub struct Claim {
    _lock: File,
    /// Absent where there is no shell.
    cleaner: Option<Child>,
}

impl Claim {
    pub fn new(folder: &Path) -> io::Result<Self> {
        // Locked before it has its name, or another check could take it for abandoned.
        let file = tempfile::NamedTempFile::new_in(folder)?;
        let lock = match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => file.persist(folder.join(CLAIM_NAME))?,
            // On a file system with no locks, the folder is never taken for abandoned.
            Err(_) => file.into_file(),
        };
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", CLEANER]).arg(folder).current_dir("/");
        cleaner
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            _lock: lock,
            // In a group of its own, it outlives a signal to ours.
            cleaner: cleaner.process_group(0).spawn().ok(),
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(cleaner) = &mut self.cleaner {
            let _ = cleaner.kill();
            let _ = cleaner.wait();
        }
    }
}

/// Removes the folders in `parent` that this user's killed checks have left.
pub fn sweep(parent: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| {
        let is_ours =
            |it: fs::Metadata| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw();
        let is_unlocked =
            |claim: File| flock(claim, FlockOperation::NonBlockingLockExclusive).is_ok();
        entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(FOLDER_PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_ours)
            && File::open(entry.path().join(CLAIM_NAME)).is_ok_and(is_unlocked)
    };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(is_abandoned) {
        // Another check may be at it too, and what stays is no reason to fail this one.
        let _ = remove_tree(&entry.path());
    }
}
