//! Another program that takes our lease over while we are paused, at any of our calls, and then writes.
//!
//! No look at a lease can prevent that. So we may fail, but whatever it wrote must still be in some file.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crashgate_gate::{Env, Profile, Result};
use crashgate_vfs::{Call, Layer, Watch};

use super::fixed::{ensure, files_under, put};
use super::{jsonl, leases};
use crate::store::disk::{Disk, TEMPORARY_SUFFIX};
use crate::store::lease::LeaseKind;

pub(super) const NAME: &str = "another program takes the lease over at any call, and writes twice";

/// One operation of ours, and the file in which the other program meets it.
pub(super) struct Overtaking<'a> {
    pub what: &'a str,
    pub lease: (LeaseKind, &'static str),
    pub file: &'a str,
    /// What the file holds at first. An empty text stands for no file.
    pub start: String,
    /// The lines of `start` that the operation must keep.
    pub kept: &'a [String],
    /// The lines that the other program adds, one in each write.
    pub theirs: [String; 2],
    pub ours: fn(Disk, &Path) -> crate::Result<()>,
}

#[derive(Clone, Copy, Debug)]
enum Writes {
    ByAppending,
    ByReplacing,
}

impl Overtaking<'_> {
    /// Tries each pair of our calls, with one write before each. In the quick profile they are close together.
    pub(super) fn at_every_call(&self, env: &Env, profile: Profile) -> Result<()> {
        let calls = self.run(env, Writes::ByAppending, [usize::MAX; 2])?;
        let gap_max = profile.pick([8, calls, calls]);
        for writes in [Writes::ByAppending, Writes::ByReplacing] {
            for first in 0..calls {
                for second in first..=first + gap_max {
                    self.run(env, writes, [first, second])?;
                }
            }
        }
        Ok(())
    }

    /// Returns how many calls we made.
    fn run(&self, env: &Env, writes: Writes, moments: [usize; 2]) -> Result<usize> {
        let folder = env.path().join("overtaken");
        fs::create_dir(&folder)?;
        let file = folder.join(self.file);
        if !self.start.is_empty() {
            put(&file, &self.start)?;
        }
        let lease = leases::foreign(self.lease.0, self.lease.1.into(), &*env.vfs());
        let (lease_path, theirs) = (folder.join(lease.path), self.theirs.clone());
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let other_program = Watch(move |_: Call, _: &Path| {
            let number = counted.fetch_add(1, Ordering::Relaxed);
            if number == moments[0] {
                _ = fs::remove_file(&lease_path);
                let claim = lease.content.as_deref().unwrap_or_default();
                put(&lease_path, claim).expect("the folder is ours");
            }
            for (line, _) in theirs.iter().zip(moments).filter(|it| it.1 == number) {
                add_line(&file, line, writes).expect("the folder is ours");
            }
        });
        let mut disk = Disk::over(other_program.over(env.vfs()));
        disk.patience = std::time::Duration::ZERO;
        let has_failed = (self.ours)(disk, &folder).is_err();

        let calls = calls.load(Ordering::Relaxed);
        let mut files = files_under(&folder)?;
        // The next writer removes a temporary file, and only an error tells the user of a displaced one.
        files.retain(|name, _| !name.ends_with(TEMPORARY_SUFFIX));
        files.retain(|name, _| has_failed || !name.contains(".displaced-"));
        let written = self.theirs.iter().zip(moments).filter(|it| it.1 < calls);
        for line in written.map(|it| it.0).chain(self.kept) {
            let mut stored = files
                .values()
                .flat_map(|it| it.split(|&byte| byte == b'\n'));
            let what = self.what;
            ensure(
                stored.any(|it| it == line.as_bytes()),
                format!(
                    "with writes {writes:?} before the calls {moments:?} of {what}, {line} is in no file"
                ),
            )?;
        }
        fs::remove_dir_all(&folder)?;
        Ok(calls)
    }
}

fn add_line(path: &Path, line: &str, writes: Writes) -> io::Result<()> {
    let old = fs::read_to_string(path).unwrap_or_default();
    let is_unfinished = !old.is_empty() && !old.ends_with('\n');
    let added = "\n".repeat(is_unfinished.into()) + &jsonl([line]);
    match writes {
        Writes::ByAppending => {
            let mut file = fs::File::options().create(true).append(true).open(path)?;
            file.write_all(added.as_bytes())
        }
        Writes::ByReplacing => {
            let temporary = path.with_extension("theirs");
            fs::write(&temporary, old + &added)?;
            fs::rename(temporary, path)
        }
    }
}
