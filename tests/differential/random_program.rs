//! Seeded tiny programs.
//!
//! Steps drawn blindly nearly always lose data, and a test in which everything fails cannot find a
//! false pass. So most programs follow a well-known protocol, and leave out a sync now and then.
//! Writes are a few bytes long, and cross a sector or a page because their file ends near its edge.

use rand::Rng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::commands::{LOCK, LOCK_OWNER};
use crate::files::{Files, Item};
use crate::places::MAIN_FILE;
use crate::program::{Commit, Padded, Program, Step};

pub const DATA_FILES: [&str; 4] = [MAIN_FILE, "b", "c", "d/c"];
/// Every path that can be a file. No path is a file at one time and a directory at another.
pub const ALL_FILES: [&str; 8] = [MAIN_FILE, "b", "c", "d/c", "e/c", "t", LOG, LOCK];
pub const DIRS: [&str; 2] = ["d", "e"];
pub const LOG: &str = "log";

const RECORD_BYTES: usize = 3;
/// Dots before the first record. The next one crosses no edge, a sector's, or a page's.
pub const PADDINGS: [usize; 7] = [0, 0, 0, 508, 511, 4092, 4095];

pub fn pick<T: Clone>(rng: &mut ChaCha8Rng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

pub fn random_program(rng: &mut ChaCha8Rng) -> Program {
    let start = random_start(rng);
    let mut builder = Builder {
        program: Program::new(start),
        care: pick(rng, &[1.0, 1.0, 0.8, 0.4]),
        records: 0,
        rng,
    };
    builder.whole_run();
    builder.program
}

fn random_start(rng: &mut ChaCha8Rng) -> Files {
    let mut start = Files::new();
    if rng.random_bool(0.5) {
        start.insert("d".into(), Item::Dir);
    }
    let in_dir = if start.is_empty() { 0.0 } else { 0.4 };
    for (path, chance, text) in [
        (MAIN_FILE, 0.9, "aa\n"),
        ("b", 0.5, "bb\n"),
        ("d/c", in_dir, "cc\n"),
        (LOG, 0.2, "dd\n"),
    ] {
        if rng.random_bool(chance) {
            let bytes = Padded(pick(rng, &PADDINGS), text.into()).bytes();
            start.insert(path.into(), Item::File(bytes.into()));
        }
    }
    start
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(dir, _)| dir)
}

struct Builder<'a> {
    program: Program,
    /// The chance that a sync which a protocol needs is made.
    care: f64,
    /// How many records have been made up.
    records: u8,
    rng: &'a mut ChaCha8Rng,
}

impl Builder<'_> {
    fn whole_run(&mut self) {
        let locks = self.rng.random_bool(0.25);
        let prints = self.rng.random_bool(0.5);
        if locks {
            self.add(Step::Create(LOCK.into()));
            if self.rng.random_bool(0.5) {
                self.add(Step::Append(LOCK.into(), Padded(0, LOCK_OWNER.into())));
            }
        }
        for _ in 0..pick(self.rng, &[1, 1, 1, 2, 2, 3]) {
            self.commit(prints);
        }
        if self.rng.random_bool(0.1) {
            self.add(Step::Create(LOG.into()));
            self.add(Step::Append(LOG.into(), Padded(0, "!\n".into())));
        }
        if locks {
            self.add(Step::Unlink(LOCK.into()));
            self.sync(".");
        }
    }

    /// Adds the step, unless it would fail.
    fn add(&mut self, step: Step) {
        self.program.add(step);
    }

    fn sync(&mut self, path: &str) {
        if self.rng.random_bool(self.care) {
            let step = match self.rng.random_range(0..10) {
                0..2 => Step::Syncfs,
                2..4 => Step::Fdatasync(path.into()),
                _ => Step::Fsync(path.into()),
            };
            self.add(step);
        }
    }

    fn bytes(&self, path: &str) -> Option<&[u8]> {
        self.program.history.last().bytes(path)
    }

    fn len(&self, path: &str) -> usize {
        self.bytes(path).map_or(0, <[u8]>::len)
    }

    /// A line that no file has held yet.
    fn new_record(&mut self) -> String {
        self.records += 1;
        let letter = char::from(b'e' + self.records % 20);
        format!("{letter}{letter}\n")
    }

    fn commit(&mut self, prints: bool) {
        let path = match self.rng.random_bool(0.7) {
            true => MAIN_FILE,
            false => pick(self.rng, &DATA_FILES),
        };
        let other = pick(self.rng, &DATA_FILES[1..]);
        let record = self.new_record();
        let item = record.trim_end().to_string();
        let ack = Step::Print(item.clone());
        let prints_early = self.rng.random_bool(0.1);
        if prints && prints_early {
            self.add(ack.clone());
        }
        let begins = self.program.steps.len() + 1;
        match self.rng.random_range(0..20) {
            0..4 => self.replace(path, record),
            4..8 => self.append(path, record),
            8..10 => self.overwrite(path, record),
            10..13 => self.write_again(path, record),
            13 => self.rewrite(path, record),
            14 => self.relocate(path, other),
            15 => self.merge(other, path, record),
            16 => self.remove(other),
            _ => (0..self.rng.random_range(2..8)).for_each(|_| self.any_step()),
        }
        // Such a commit means all that its steps do, wherever its line is printed. The lock is no data.
        let mut meant = self.program.history.last().files();
        meant.remove(LOCK);
        self.program.commits.push(Commit {
            item,
            meant,
            begins,
        });
        if prints && !prints_early {
            self.add(ack);
        }
    }

    fn make_parent(&mut self, path: &str) {
        if self.program.history.last().inode(parent(path)).is_none() {
            self.add(Step::Mkdir(parent(path).into()));
            self.sync(".");
        }
    }

    fn replace(&mut self, path: &str, record: String) {
        self.make_parent(path);
        self.add(Step::Create("t".into()));
        self.add(Step::Append("t".into(), Padded(0, record)));
        self.sync("t");
        self.add(Step::Rename("t".into(), path.into()));
        self.sync(parent(path));
    }

    fn append(&mut self, path: &str, record: String) {
        if self.bytes(path).is_none() {
            self.make_parent(path);
            self.add(Step::Create(path.into()));
            self.sync(parent(path));
        }
        // A long append is torn at chosen bytes only.
        let dots = pick(self.rng, &[0, 0, 0, 0, 0, 0, 0, 0, 1100, 4200]);
        self.add(Step::Append(path.into(), Padded(dots, record)));
        self.sync(path);
    }

    fn overwrite(&mut self, path: &str, record: String) {
        let last_record = self.len(path).saturating_sub(RECORD_BYTES);
        self.add(Step::WriteAt(path.into(), last_record, Padded(0, record)));
        self.sync(path);
    }

    /// Takes the last record away and writes it again. The result of that write has been seen
    /// before, but its tears have not.
    fn write_again(&mut self, path: &str, record: String) {
        let offset = self.len(path).saturating_sub(RECORD_BYTES);
        let last = &self.bytes(path).unwrap_or_default()[offset..];
        let Ok(last) = <[u8; RECORD_BYTES]>::try_from(last) else {
            return;
        };
        let last = Padded(0, String::from_utf8(last.into()).unwrap());
        let removal = match self.rng.random_bool(0.5) {
            true => Step::Truncate(path.into(), offset),
            false => Step::WriteAt(path.into(), offset, Padded(0, record)),
        };
        self.add(removal);
        self.sync(path);
        self.add(Step::WriteAt(path.into(), offset, last));
        self.sync(path);
    }

    fn rewrite(&mut self, path: &str, record: String) {
        self.add(Step::Truncate(path.into(), 0));
        self.add(Step::Append(path.into(), Padded(0, record)));
        self.sync(path);
    }

    fn relocate(&mut self, from: &str, to: &str) {
        self.make_parent(to);
        if self.rng.random_bool(0.5) {
            self.add(Step::Rename(from.into(), to.into()));
        } else {
            self.add(Step::Link(from.into(), to.into()));
            self.sync(parent(to));
            self.add(Step::Unlink(from.into()));
        }
        self.sync(parent(from));
    }

    fn merge(&mut self, source: &str, target: &str, record: String) {
        if self.rng.random_bool(0.3) {
            self.remove(source);
        }
        self.replace(target, record);
        self.remove(source);
    }

    fn remove(&mut self, path: &str) {
        self.add(Step::Unlink(path.into()));
        self.sync(parent(path));
    }

    fn any_step(&mut self) {
        let path: String = pick(self.rng, &["a", "a", "a", "b", "d/c", "t"]).into();
        let other = pick(self.rng, &["a", "b", "c", "d/c", "e/c", "t"]).into();
        let dir = pick(self.rng, &DIRS).into();
        let len = self.len(&path);
        let offset = pick(
            self.rng,
            &[0, 1, 510, len.saturating_sub(2), len / 2, len + 2],
        );
        let record = Padded(0, self.new_record());
        let step = match self.rng.random_range(0..24) {
            0..2 => Step::Create(path),
            2..5 => Step::Append(path, record),
            5..9 => Step::WriteAt(path, offset, record),
            // This covers several sectors, and differs from a padding in each.
            9 if len > 1600 => Step::WriteAt(path, 1, Padded(0, "X".repeat(1540))),
            9..12 => Step::Truncate(path, offset),
            12..15 => Step::Rename(path, other),
            15 => Step::Link(path, other),
            16 => Step::Unlink(path),
            17 => Step::Mkdir(dir),
            18 => Step::Rmdir(dir),
            19 => Step::Rename(dir, pick(self.rng, &DIRS).into()),
            20 => Step::Fsync(path),
            21 => Step::Fdatasync(path),
            _ => Step::Fsync(parent(&path).into()),
        };
        self.add(step);
    }
}
