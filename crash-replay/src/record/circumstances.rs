//! What surrounds a change, where that decides which fix will work. No verdict rests on any of it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use super::builder::TraceBuilder;
use super::call::{Action, Call};
use super::effect::{Effect, Write};
use super::tracee::Tracee;
use crate::{Ino, Syscall};

/// A look for locks reads all of a process's descriptors, so only this many files get one.
const FILES_LOOKED_AT_MAX: usize = 32;

#[derive(Default)]
pub struct Circumstances {
    /// The paths to which the program tried to move a file from outside the data directory.
    destinations: HashSet<PathBuf>,
    /// For each file that was there at the start, whether it was locked when it was first changed.
    is_locked: HashMap<Ino, bool>,
}

impl Circumstances {
    /// Takes note of any call, also of one that will not be recorded.
    pub fn see(&mut self, call: &Call, builder: &TraceBuilder) {
        if let (Action::Rename { .. }, [from, to]) = (&call.action, &call.files[..])
            && let (None, Some(to)) = (builder.relative(from), builder.relative(to))
        {
            self.destinations.insert(to.into());
        }
    }

    /// Adds to `syscall` what is known of a call that is about to run.
    pub fn describe(
        &mut self,
        syscall: &mut Syscall,
        (tracee, call, effect): (Tracee, &Call, &Effect),
        builder: &TraceBuilder,
    ) {
        let path = call.files.first().and_then(|it| builder.relative(it));
        syscall.follows_refused_move = path.is_some_and(|it| self.destinations.contains(it));

        let (Effect::Resize(ino, _) | Effect::Write(Write { ino, .. })) = effect else {
            return;
        };
        let is_old = builder.start().node(*ino).is_some();
        if is_old && self.is_locked.len() < FILES_LOOKED_AT_MAX {
            let look = || holds_a_lock(tracee, call).unwrap_or(false);
            self.is_locked.entry(*ino).or_insert_with(look);
        }
        syscall.is_under_lock = self.is_locked.get(ino) == Some(&true);
    }
}

/// The kernel lists each lock beside its descriptor, as `lock: 1: FLOCK ADVISORY WRITE 359 00:13:11691 0 EOF`.
fn holds_a_lock(tracee: Tracee, call: &Call) -> std::io::Result<bool> {
    let inode = format!(":{} ", tracee.metadata(&call.files[0])?.ino());
    let descriptors = fs::read_dir(tracee.proc("fdinfo"))?.flatten();
    let mut descriptions = descriptors.filter_map(|it| fs::read_to_string(it.path()).ok());
    let is_its_lock = |line: &str| line.starts_with("lock:") && line.contains(&inode);
    Ok(descriptions.any(|text| text.lines().any(is_its_lock)))
}
