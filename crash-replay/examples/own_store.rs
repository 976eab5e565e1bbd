//! Puts a store of your own through every crash state, in memory, and watches the check fail too.

use std::io;
use std::ops::ControlFlow;

use crash_replay::{Image, Mark, Options, SimDisk, search};

/// The seam that your store already has, or needs. In production it is implemented with `std::fs`.
trait Files {
    fn write_new(&mut self, path: &str, bytes: &[u8]) -> io::Result<()>;
    fn rename(&mut self, from: &str, to: &str) -> io::Result<()>;
    /// Syncs a file or a folder.
    fn sync(&mut self, path: &str) -> io::Result<()>;
}

/// The production code.
fn save(files: &mut impl Files, text: &str) -> io::Result<()> {
    files.write_new("state.new", text.as_bytes())?;
    files.sync("state.new")?;
    files.rename("state.new", "state")?;
    files.sync(".")
}

struct Simulated {
    disk: SimDisk,
    /// A planted bug: the path whose sync does nothing.
    never_synced: Option<&'static str>,
}

impl Files for Simulated {
    fn write_new(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let file = self.disk.create(path)?;
        self.disk.append(file, bytes)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn sync(&mut self, path: &str) -> io::Result<()> {
        if self.never_synced == Some(path) {
            Ok(())
        } else {
            self.disk.sync(self.disk.open(path)?)
        }
    }
}

/// How many crash states there are, and how many of them break the store's promise.
fn crash_test(
    never_synced: Option<&'static str>,
) -> Result<(usize, usize), Box<dyn std::error::Error>> {
    let mut files = Simulated {
        disk: SimDisk::new(Image::from_files([("state", "old")])),
        never_synced,
    };
    save(&mut files, "new")?;
    files.disk.mark(Mark::Acknowledged(0));
    let trace = files.disk.take_trace().ok_or("a new disk records")?;

    let (mut states, mut broken) = (0, 0);
    let summary = search(&trace, &Options::default(), |state| {
        let allowed: &[&[u8]] = if state.mark().is_some() {
            &[b"new"]
        } else {
            &[b"old", b"new"]
        };
        states += 1;
        broken += usize::from(
            state
                .image()
                .file("state")
                .is_none_or(|found| !allowed.contains(&&found[..])),
        );
        ControlFlow::Continue(())
    })?;
    assert_eq!(summary.coverage(), crash_replay::Coverage::Exhaustive);
    Ok((states, broken))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for planted in [None, Some("state.new"), Some(".")] {
        let (states, broken) = crash_test(planted)?;
        println!(
            "without the sync of {}: {broken} of {states} states fail",
            planted.unwrap_or("nothing")
        );
        assert_eq!(broken > 0, planted.is_some());
    }
    Ok(())
}
