//! Short sequences of calls that tell the models apart. docs/models.md has their table.

use std::io;

use crate::{Image, Ino, PAGE_BYTES, SimDisk, Trace};

const PAGE: usize = PAGE_BYTES as usize;
const OLD_BYTE: u8 = b'o';
const NEW_BYTE: u8 = b'n';
/// The length of most files, and of most writes.
const SMALL: usize = 100;
const OLD: [u8; SMALL] = [OLD_BYTE; SMALL];
const NEW: [u8; SMALL] = [NEW_BYTE; SMALL];
const ZEROS: [u8; SMALL] = [0; SMALL];

/// A sequence with one outcome that some models allow and others forbid.
#[non_exhaustive]
pub struct Litmus {
    /// Its name in the manual.
    pub name: &'static str,
    /// The sequence.
    pub trace: Trace,
    /// Whether the outcome counts only in a crash after the last call.
    pub acknowledged: bool,
    /// Recognises the outcome.
    pub outcome: fn(&Image) -> bool,
}

/// The litmus tests.
pub fn litmus() -> Vec<Litmus> {
    CASES.iter().map(Case::record).collect()
}

/// A litmus test before its calls are recorded.
struct Case {
    name: &'static str,
    /// The files at the start, each with its length.
    files: &'static [(&'static str, usize)],
    calls: fn(&mut SimDisk) -> io::Result<()>,
    acknowledged: bool,
    outcome: fn(&Image) -> bool,
}

impl Case {
    fn record(&self) -> Litmus {
        let files = self.files.iter();
        let start = Image::from_files(files.map(|(path, len)| (path, vec![OLD_BYTE; *len])));
        let mut disk = SimDisk::new(start);
        (self.calls)(&mut disk).expect("litmus calls succeed");
        Litmus {
            name: self.name,
            trace: disk.take_trace().expect("the disk records"),
            acknowledged: self.acknowledged,
            outcome: self.outcome,
        }
    }
}

const CASES: &[Case] = &[
    Case {
        name: "lost-write",
        files: &[("f", SMALL)],
        calls: |disk| append(disk, "f", SMALL),
        acknowledged: true,
        outcome: |image| holds(image, "f", &OLD),
    },
    Case {
        name: "replace-rename",
        files: &[("f", SMALL)],
        calls: replace_unsynced,
        acknowledged: false,
        outcome: is_neither_old_nor_new,
    },
    // Syncing the directory commits the rename at once, ahead of the writeback that ext4's
    // `auto_da_alloc` has just started.
    Case {
        name: "replace-sync-dir",
        files: &[("f", SMALL)],
        calls: |disk| {
            replace_unsynced(disk)?;
            disk.sync_dir("")
        },
        acknowledged: true,
        outcome: is_neither_old_nor_new,
    },
    Case {
        name: "create-rename",
        files: &[],
        calls: replace_unsynced,
        acknowledged: false,
        outcome: |image| exists(image, "f") && !holds(image, "f", &NEW),
    },
    Case {
        name: "replace-trunc",
        files: &[("f", SMALL)],
        calls: |disk| {
            disk.set_len(disk.open("f")?, 0)?;
            overwrite(disk, "f", 0)
        },
        acknowledged: false,
        outcome: |image| holds(image, "f", b""),
    },
    Case {
        name: "zero-tail",
        files: &[("f", SMALL)],
        calls: |disk| append(disk, "f", SMALL),
        acknowledged: false,
        outcome: |image| holds(image, "f", &[OLD, ZEROS].concat()),
    },
    Case {
        name: "append-hole",
        files: &[("f", 0)],
        calls: |disk| append(disk, "f", 3 * PAGE),
        acknowledged: false,
        outcome: |image| holds_at(image, 0, &ZEROS) && holds_at(image, 3 * PAGE - SMALL, &NEW),
    },
    Case {
        name: "page-order",
        files: &[("f", 40 * PAGE)],
        calls: |disk| {
            overwrite(disk, "f", 0)?;
            overwrite(disk, "f", 32 * PAGE)
        },
        acknowledged: false,
        outcome: |image| holds_at(image, 0, &OLD) && holds_at(image, 32 * PAGE, &NEW),
    },
    Case {
        name: "file-order",
        files: &[("a", SMALL), ("b", SMALL)],
        calls: |disk| {
            overwrite(disk, "a", 0)?;
            overwrite(disk, "b", 0)?;
            disk.sync_data(disk.open("b")?)
        },
        acknowledged: false,
        outcome: |image| holds(image, "a", &OLD) && holds(image, "b", &NEW),
    },
    Case {
        name: "dir-order",
        files: &[("x/a", SMALL), ("y/b", SMALL)],
        calls: |disk| {
            disk.unlink("x/a")?;
            disk.rename("y/b", "y/c")?;
            disk.sync_dir("y")
        },
        acknowledged: false,
        outcome: |image| exists(image, "y/c") && exists(image, "x/a"),
    },
    Case {
        name: "data-passes-unlink",
        files: &[("a", SMALL), ("b", SMALL)],
        calls: |disk| {
            disk.unlink("a")?;
            overwrite(disk, "b", 0)?;
            disk.sync_data(disk.open("b")?)
        },
        acknowledged: true,
        outcome: |image| exists(image, "a") && holds(image, "b", &NEW),
    },
    Case {
        name: "copy-unlink",
        files: &[("f", SMALL)],
        calls: |disk| {
            write_new(disk, "g")?;
            disk.unlink("f")
        },
        acknowledged: false,
        outcome: |image| !exists(image, "f") && !holds(image, "g", &NEW),
    },
    Case {
        name: "fsync-new",
        files: &[],
        calls: |disk| {
            disk.mkdir("d")?;
            let file = write_new(disk, "d/f")?;
            disk.sync(file)
        },
        acknowledged: true,
        outcome: |image| !exists(image, "d/f"),
    },
    Case {
        name: "rename-undone",
        files: &[("f", SMALL)],
        calls: replace_synced,
        acknowledged: true,
        outcome: |image| holds(image, "f", &OLD),
    },
    Case {
        name: "safe-replace",
        files: &[("f", SMALL)],
        calls: |disk| {
            replace_synced(disk)?;
            disk.sync_dir("")
        },
        acknowledged: true,
        outcome: |image| !holds(image, "f", &NEW),
    },
    Case {
        name: "long-zero-tail",
        files: &[("f", SMALL)],
        calls: |disk| append(disk, "f", PAGE),
        acknowledged: false,
        outcome: |image| holds_at(image, PAGE, &ZEROS),
    },
    Case {
        name: "cut-returns",
        files: &[("f", 2 * SMALL)],
        calls: cut_and_append,
        acknowledged: false,
        outcome: |image| {
            image.file("f").is_some_and(|f| f.len() > PAGE) && holds_at(image, SMALL, &OLD)
        },
    },
    Case {
        name: "write-passes-cut",
        files: &[("f", 2 * SMALL)],
        calls: cut_and_append,
        acknowledged: false,
        outcome: |image| holds(image, "f", &[OLD, NEW].concat()),
    },
    Case {
        name: "both-names",
        files: &[("a", SMALL), ("d/b", SMALL)],
        calls: |disk| {
            disk.link("a", "d/c")?;
            disk.rename("d/b", "b")?;
            disk.sync(disk.open("a")?)
        },
        acknowledged: true,
        outcome: |image| exists(image, "b") && exists(image, "d/b"),
    },
];

fn write_new(disk: &mut SimDisk, path: &str) -> io::Result<Ino> {
    let file = disk.create(path)?;
    disk.append(file, &NEW)?;
    Ok(file)
}

fn append(disk: &mut SimDisk, path: &str, len: usize) -> io::Result<()> {
    disk.append(disk.open(path)?, &vec![NEW_BYTE; len])
}

fn overwrite(disk: &mut SimDisk, path: &str, offset: usize) -> io::Result<()> {
    disk.write_at(disk.open(path)?, offset as u64, &NEW)
}

fn replace_unsynced(disk: &mut SimDisk) -> io::Result<()> {
    write_new(disk, "t")?;
    disk.rename("t", "f")
}

fn replace_synced(disk: &mut SimDisk) -> io::Result<()> {
    let file = write_new(disk, "t")?;
    disk.sync(file)?;
    disk.rename("t", "f")
}

fn cut_and_append(disk: &mut SimDisk) -> io::Result<()> {
    disk.set_len(disk.open("f")?, SMALL as u64)?;
    append(disk, "f", PAGE)
}

fn exists(image: &Image, path: &str) -> bool {
    image.lookup(path).is_ok()
}

fn holds(image: &Image, path: &str, bytes: &[u8]) -> bool {
    image.file(path).is_some_and(|content| **content == *bytes)
}

/// Whether the file `f` has these bytes at `offset`.
fn holds_at(image: &Image, offset: usize, bytes: &[u8]) -> bool {
    let range = offset..offset + bytes.len();
    image.file("f").and_then(|f| f.get(range)) == Some(bytes)
}

fn is_neither_old_nor_new(image: &Image) -> bool {
    !holds(image, "f", &OLD) && !holds(image, "f", &NEW)
}
