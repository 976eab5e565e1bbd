//! The commands of an oracle, as functions of the files.
//!
//! `check` runs them as processes on real files, and the naive judge calls them on states in
//! memory. They get each file through [`Disk`], so that they really read only what they need.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::files::{Files, Item};
use crate::places::real_path;

pub const LOCK: &str = "lock";
/// What a whole lock file holds.
pub const LOCK_OWNER: &str = "42";
/// The record that [`Then`] adds.
const NEXT_RECORD: &str = "zz";

pub trait Disk {
    fn has(&self, path: &str) -> bool;
    fn read(&self, path: &str) -> Option<Vec<u8>>;
    /// Puts a new file at `path`, so that other links to the old one do not change.
    fn replace(&mut self, path: &str, bytes: Vec<u8>);
}

impl Disk for Files {
    fn has(&self, path: &str) -> bool {
        self.contains_key(path)
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        Some(self.get(path)?.bytes()?.to_vec())
    }

    fn replace(&mut self, path: &str, bytes: Vec<u8>) {
        self.insert(path.into(), Item::File(bytes.into()));
    }
}

pub struct WorkingDirectory;

impl Disk for WorkingDirectory {
    fn has(&self, path: &str) -> bool {
        fs::exists(real_path(path)).unwrap()
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        fs::read(real_path(path)).ok()
    }

    fn replace(&mut self, path: &str, bytes: Vec<u8>) {
        if self.has(path) {
            fs::remove_file(real_path(path)).unwrap();
        }
        fs::write(real_path(path), bytes).unwrap();
    }
}

/// What a command prints, or `None` if it exits 1.
pub type Outcome = Option<String>;

/// One thing that a reader looks at.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum View {
    /// The bytes of the first of these files that exists.
    Bytes(Vec<String>),
    /// The bytes of a file, without which the reader fails.
    Required(String),
    /// The lines that are whole records. Anything else is skipped.
    Records(String),
    /// The same, each on a line of its own.
    Lines(String),
    /// Whether a path exists. It is not opened.
    Exists(String),
    /// The reader fails if there is a lock. It is not opened.
    Unlocked,
    /// The reader can break a lock that is empty or whole, and fails on any other.
    BreakableLock,
}

fn records(disk: &impl Disk, path: &str) -> Vec<String> {
    let bytes = disk.read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.split_inclusive('\n');
    let whole = lines.filter_map(|line| line.trim_start_matches('.').strip_suffix('\n'));
    let is_record = |line: &&str| line.len() == 2 && line.chars().all(|it| it.is_ascii_lowercase());
    whole.filter(is_record).map(String::from).collect()
}

impl View {
    fn looks_at(&self, wanted: &str) -> bool {
        match self {
            View::Bytes(paths) => paths.iter().any(|path| path == wanted),
            View::Required(path) | View::Records(path) | View::Lines(path) | View::Exists(path) => {
                path == wanted
            }
            View::Unlocked | View::BreakableLock => wanted == LOCK,
        }
    }

    fn show(&self, disk: &impl Disk) -> Outcome {
        let show = |bytes: Vec<u8>| format!("{:?}", Item::File(bytes.into()));
        match self {
            View::Bytes(paths) => {
                let bytes = paths.iter().find_map(|path| disk.read(path));
                Some(bytes.map_or("missing".into(), show))
            }
            View::Required(path) => disk.read(path).map(show),
            View::Records(path) => Some(records(disk, path).join(" ")),
            View::Lines(path) => Some(records(disk, path).join("\n")),
            View::Exists(path) => Some(disk.has(path).to_string()),
            View::Unlocked => (!disk.has(LOCK)).then(String::new),
            View::BreakableLock => {
                let owner = disk.read(LOCK).unwrap_or_default();
                (owner.is_empty() || owner == LOCK_OWNER.as_bytes()).then(String::new)
            }
        }
    }
}

/// The command of `--read`: what each view shows, in turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read(pub Vec<View>);

impl Read {
    pub fn run(&self, disk: &impl Disk) -> Outcome {
        let line = |view: &View| match (view, view.show(disk)?) {
            (View::Lines(_), text) if text.is_empty() => Some(text),
            (_, text) => Some(text + "\n"),
        };
        self.0.iter().map(line).collect()
    }

    pub fn looks_at(&self, path: &str) -> bool {
        self.0.iter().any(|view| view.looks_at(path))
    }

    /// A number for what the read shows, with what the program had printed and whether it had exited.
    pub fn fingerprint(&self, disk: &impl Disk, printed: &str, exited: bool) -> u32 {
        let mut hasher = DefaultHasher::new();
        (self.run(disk), printed, exited).hash(&mut hasher);
        hasher.finish() as u32
    }
}

/// The command of `--assert`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Assert {
    /// Every line that was printed is a record of this file.
    KeepsPrinted(String),
    /// This read does not fail.
    Opens(Read),
    /// The fingerprint is one of these. With those of a model's states it finds any state too many,
    /// and with one of them left out it shows that this very state is tried.
    Among(Read, BTreeSet<u32>),
}

impl Assert {
    pub fn accepts(&self, disk: &impl Disk, printed: &str, exited: bool) -> bool {
        match self {
            Assert::KeepsPrinted(path) => {
                let kept = records(disk, path);
                printed.lines().all(|line| kept.contains(&line.into()))
            }
            Assert::Opens(read) => read.run(disk).is_some(),
            Assert::Among(read, known) => known.contains(&read.fingerprint(disk, printed, exited)),
        }
    }
}

/// The command of `--then`: it adds a record to a file, and prints it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Then {
    pub path: String,
    /// Whether it fails if there is a lock.
    pub obeys_lock: bool,
    /// Whether it starts a new line, so that a torn tail cannot swallow the record.
    pub starts_line: bool,
}

impl Then {
    pub fn run(&self, disk: &mut impl Disk) -> Outcome {
        if self.obeys_lock && disk.has(LOCK) {
            return None;
        }
        let line = format!("{NEXT_RECORD}\n");
        let mut bytes = disk.read(&self.path).unwrap_or_default();
        if self.starts_line {
            bytes.push(b'\n');
        }
        bytes.extend(line.bytes());
        disk.replace(&self.path, bytes);
        Some(line)
    }
}
