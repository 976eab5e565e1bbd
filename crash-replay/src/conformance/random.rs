//! Seeded sequences of calls, which reach the corners that no litmus test was written for.

use std::io;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Entry, Image, Name, OpKind, PAGE_BYTES, SimDisk, Trace};

/// There are few names, so that calls often meet on one.
const FILES: [&str; 7] = ["a", "b", "t", "d/a", "d/t", "e/a", "d/e/a"];
const DIRS: [&str; 4] = ["d", "e", "d/e", ""];
const LENS: [u64; 6] = [0, 50, 100, 700, PAGE_BYTES, PAGE_BYTES + 900];

/// A seeded sequence of `len` calls, of every kind that a real disk can be made to repeat.
pub fn random_trace(seed: u64, len: usize) -> Trace {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let start = [
        ("a", vec![b'a'; 100]),
        ("b", vec![b'b'; PAGE_BYTES as usize + 100]),
        ("d/a", vec![b'd'; 700]),
    ];
    let mut disk = SimDisk::new(Image::from_files(start));
    let mut made = 0;
    while made < len {
        disk.set_clock(made as i64 + 1);
        let letter = b'A' + (made % 26) as u8;
        // Most draws name something that is missing or in the way, and are simply drawn again.
        _ = random_call(&mut disk, &mut rng, letter);
        made = disk.trace().map_or(len, |trace| trace.ops.len());
    }
    disk.take_trace().expect("the disk records")
}

fn pick<T: Copy>(choices: &[T], rng: &mut ChaCha8Rng) -> T {
    *choices.choose(rng).expect("there is a choice")
}

/// Tries one call. A write fills its range with `byte`, which tells it from the other writes.
fn random_call(disk: &mut SimDisk, rng: &mut ChaCha8Rng, byte: u8) -> io::Result<()> {
    let file = pick(&FILES, rng);
    let other = pick(&FILES, rng);
    let dir = pick(&DIRS, rng);
    let other_dir = pick(&DIRS, rng);
    let offset = pick(&LENS, rng);
    let len = pick(&LENS, rng);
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
            target: Name::new("a"),
        }),
    }
}
