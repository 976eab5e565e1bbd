//! Short sequences of calls that tell the models apart.

use std::io;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Entry, Image, Ino, OpKind, PAGE_BYTES, SimDisk, Trace};

const PAGE: usize = PAGE_BYTES as usize;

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

const OLD: [u8; 100] = [b'o'; 100];
const NEW: [u8; 100] = [b'n'; 100];

fn holds(image: &Image, path: &str, bytes: &[u8]) -> bool {
    image.file(path).is_some_and(|content| **content == *bytes)
}

fn exists(image: &Image, path: &str) -> bool {
    image.lookup(path).is_ok()
}

fn write_new(disk: &mut SimDisk, path: &str) -> io::Result<Ino> {
    let ino = disk.create(path)?;
    disk.append(ino, &NEW).map(|()| ino)
}

fn overwrite(disk: &mut SimDisk, path: &str, offset: usize) -> io::Result<Ino> {
    let ino = disk.open(path)?;
    disk.write_at(ino, offset as u64, &NEW).map(|()| ino)
}

fn replace(disk: &mut SimDisk, synced: bool) -> io::Result<()> {
    let ino = write_new(disk, "t")?;
    if synced {
        disk.sync(ino)?;
    }
    disk.rename("t", "f")
}

fn overwrite_synced(disk: &mut SimDisk, path: &str) -> io::Result<()> {
    overwrite(disk, path, 0).and_then(|ino| disk.sync_data(ino))
}

fn cut_and_append(disk: &mut SimDisk) -> io::Result<()> {
    let ino = disk.open("f")?;
    disk.set_len(ino, 100)
        .and_then(|()| disk.append(ino, &[NEW[0]; PAGE]))
}

/// The litmus tests.
pub fn litmus() -> Vec<Litmus> {
    let case = |name, files: &[&str], len, calls: fn(&mut SimDisk) -> io::Result<()>, outcome| {
        let mut disk = SimDisk::new(Image::from_files(
            files.iter().map(|path| (path, vec![OLD[0]; len])),
        ));
        calls(&mut disk).expect("litmus calls succeed");
        Litmus {
            name,
            trace: disk.take_trace().expect("it records"),
            acknowledged: false,
            outcome,
        }
    };
    let acknowledged = |litmus| Litmus {
        acknowledged: true,
        ..litmus
    };
    let append = |disk: &mut SimDisk| disk.append(disk.open("f")?, &NEW);
    vec![
        acknowledged(case("lost-write", &["f"], 100, append, |it| {
            holds(it, "f", &OLD)
        })),
        case(
            "replace-rename",
            &["f"],
            100,
            |it| replace(it, false),
            |it| !holds(it, "f", &OLD) && !holds(it, "f", &NEW),
        ),
        case(
            "create-rename",
            &[],
            0,
            |it| replace(it, false),
            |it| exists(it, "f") && !holds(it, "f", &NEW),
        ),
        case(
            "replace-trunc",
            &["f"],
            100,
            |it| {
                it.set_len(it.open("f")?, 0)
                    .and_then(|()| overwrite(it, "f", 0).map(drop))
            },
            |it| holds(it, "f", b""),
        ),
        case("zero-tail", &["f"], 100, append, |it| {
            holds(it, "f", [OLD, [0; 100]].as_flattened())
        }),
        case(
            "append-hole",
            &["f"],
            0,
            |it| it.append(it.open("f")?, &[NEW[0]; 3 * PAGE]),
            |it| {
                it.file("f")
                    .is_some_and(|f| f.first() == Some(&0) && f.get(3 * PAGE - 1) == NEW.first())
            },
        ),
        case(
            "page-order",
            &["f"],
            40 * PAGE,
            |it| {
                overwrite(it, "f", 0)
                    .and(overwrite(it, "f", 32 * PAGE))
                    .map(drop)
            },
            |it| {
                it.file("f")
                    .is_some_and(|f| f.starts_with(&OLD) && f[32 * PAGE..].starts_with(&NEW))
            },
        ),
        case(
            "file-order",
            &["a", "b"],
            100,
            |it| overwrite(it, "a", 0).and(overwrite_synced(it, "b")),
            |it| holds(it, "a", &OLD) && holds(it, "b", &NEW),
        ),
        case(
            "dir-order",
            &["x/a", "y/b"],
            100,
            |it| {
                it.unlink("x/a")
                    .and(it.rename("y/b", "y/c"))
                    .and(it.sync_dir("y"))
            },
            |it| exists(it, "y/c") && exists(it, "x/a"),
        ),
        acknowledged(case(
            "data-passes-unlink",
            &["a", "b"],
            100,
            |it| it.unlink("a").and(overwrite_synced(it, "b")),
            |it| exists(it, "a") && holds(it, "b", &NEW),
        )),
        case(
            "copy-unlink",
            &["f"],
            100,
            |it| write_new(it, "g").and(it.unlink("f")),
            |it| !exists(it, "f") && !holds(it, "g", &NEW),
        ),
        acknowledged(case(
            "fsync-new",
            &[],
            0,
            |it| {
                it.mkdir("d")
                    .and(write_new(it, "d/f"))
                    .and_then(|f| it.sync(f))
            },
            |it| !exists(it, "d/f"),
        )),
        acknowledged(case(
            "rename-undone",
            &["f"],
            100,
            |it| replace(it, true),
            |it| holds(it, "f", &OLD),
        )),
        acknowledged(case(
            "safe-replace",
            &["f"],
            100,
            |it| replace(it, true).and(it.sync_dir("")),
            |it| !holds(it, "f", &NEW),
        )),
        case(
            "long-zero-tail",
            &["f"],
            100,
            |it| it.append(it.open("f")?, &[NEW[0]; PAGE]),
            |it| {
                it.file("f")
                    .is_some_and(|f| f.len() == PAGE + 100 && f.ends_with(&[0; 100]))
            },
        ),
        case("cut-returns", &["f"], 200, cut_and_append, |it| {
            it.file("f")
                .is_some_and(|f| f.len() > PAGE && f[100..200] == OLD)
        }),
        case("write-passes-cut", &["f"], 200, cut_and_append, |it| {
            holds(it, "f", [OLD, NEW].as_flattened())
        }),
        acknowledged(case(
            "both-names",
            &["a", "d/b"],
            100,
            |it| {
                it.link("a", "d/c")
                    .and(it.rename("d/b", "b"))
                    .and(it.sync(it.open("a")?))
            },
            |it| exists(it, "b") && exists(it, "d/b"),
        )),
    ]
}

const FILES: [&str; 7] = ["a", "b", "t", "d/a", "d/t", "e/a", "d/e/a"];
const DIRS: [&str; 4] = ["d", "e", "d/e", ""];
const LENS: [u64; 6] = [0, 50, 100, 700, PAGE_BYTES, PAGE_BYTES + 900];

/// A seeded sequence of `len` calls of every kind that a real disk can be made to repeat, on a few shared names.
pub fn random_trace(seed: u64, len: usize) -> Trace {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let start = [
        ("a", vec![b'a'; 100]),
        ("b", vec![b'b'; PAGE + 100]),
        ("d/a", vec![b'd'; 700]),
    ];
    let mut disk = SimDisk::new(Image::from_files(start));
    let mut made = 0;
    while made < len {
        disk.set_clock(made as i64 + 1);
        // Most draws name something that is missing or in the way, and are simply drawn again.
        _ = random_call(&mut disk, &mut rng, b'A' + (made % 26) as u8);
        made = disk.trace().map_or(len, |trace| trace.ops.len());
    }
    disk.take_trace().expect("it records")
}

fn random_call(disk: &mut SimDisk, rng: &mut ChaCha8Rng, byte: u8) -> io::Result<()> {
    let mut any = |paths: &[&'static str]| *paths.choose(rng).expect("not empty");
    let (file, other, dir, other_dir) = (any(&FILES), any(&FILES), any(&DIRS), any(&DIRS));
    let [offset, len] = [(); 2].map(|()| *LENS.choose(rng).expect("not empty"));
    let data = vec![byte; len as usize];
    match rng.random_range(0..40) {
        0..4 => disk.create(file).map(drop),
        4..11 => disk.append(disk.open(file)?, &data),
        11..15 => disk.write_at(disk.open(file)?, offset, &data),
        15..17 => disk.set_len(disk.open(file)?, len),
        17..22 => disk.rename(file, other),
        22..24 => disk.unlink(file),
        24..26 => disk.link(file, other),
        26..29 => disk.sync(disk.open(file)?),
        29..31 => disk.sync_data(disk.open(file)?),
        31..33 => disk.sync_dir(dir),
        33 => disk.mkdir(dir).map(drop),
        34 => disk.rmdir(dir),
        35 => disk.rename(dir, other_dir),
        36 => disk.chmod(disk.open(file)?, 0o600 | u32::from(byte & 7)),
        37 => disk.apply(OpKind::Exchange {
            a: disk.entry(file)?,
            b: disk.entry(other)?,
        }),
        38 => disk.apply(OpKind::Fallocate {
            ino: disk.open(file)?,
            offset,
            len: len + 1,
            keep_size: rng.random(),
        }),
        _ => disk.apply(OpKind::Symlink {
            ino: disk.image().next_ino(),
            at: Entry::new(disk.open(dir)?, "s"),
            target: crate::Name::new("a"),
        }),
    }
}
