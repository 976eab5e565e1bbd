//! The programs under test: lists of steps, each of which is one call that changes something.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::thread::{self, JoinHandle};

use serde::{Deserialize, Serialize};

use crate::files::Files;
use crate::naive::History;
use crate::places::real_path;

/// What a program means by one commit. Its generator says so; no run does.
pub struct Commit {
    /// The line that acknowledges it.
    pub item: String,
    /// Files that a reader cannot tell from those which the commit is to leave.
    pub meant: Files,
    /// The time of its first step, not counting an acknowledgement that comes early.
    pub begins: usize,
}

pub struct Program {
    pub start: Files,
    pub steps: Vec<Step>,
    pub commits: Vec<Commit>,
    pub history: History,
    /// What is special about it, for the tally.
    pub kinds: BTreeSet<&'static str>,
}

impl Program {
    pub fn new(start: Files) -> Self {
        Self {
            history: History::new(&start),
            steps: Vec::new(),
            commits: Vec::new(),
            kinds: BTreeSet::new(),
            start,
        }
    }

    /// Adds the step, unless it would fail or do nothing. Says whether it was added.
    pub fn add(&mut self, step: Step) -> bool {
        let is_possible = self.history.push(&step);
        self.steps.extend(is_possible.then_some(step));
        is_possible
    }

    pub fn without_syncs(&self) -> Self {
        let mut unsynced = Self::new(self.start.clone());
        for step in self.steps.iter().filter(|step| !step.is_sync()) {
            unsynced.add(step.clone());
        }
        unsynced
    }
}

/// Bytes to write: this many dots, and then the text. The dots move the text up to a boundary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Padded(pub usize, pub String);

impl Padded {
    pub fn bytes(&self) -> Vec<u8> {
        let Padded(dots, text) = self;
        (".".repeat(*dots) + text).into_bytes()
    }
}

/// Paths are relative to the data directory, which is `.`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Makes a file that does not exist.
    Create(String),
    Append(String, Padded),
    WriteAt(String, usize, Padded),
    Truncate(String, usize),
    Rename(String, String),
    Link(String, String),
    Unlink(String),
    Mkdir(String),
    Rmdir(String),
    Fsync(String),
    Fdatasync(String),
    Syncfs,
    /// Starts a thread that syncs this. Its bytes or entries must not change before [`Step::Join`].
    FsyncOnThread(String),
    /// Waits for that thread. Only now does the program know that the sync has returned.
    Join,
    /// Prints a line.
    Print(String),
}

impl Step {
    fn is_sync(&self) -> bool {
        matches!(
            self,
            Step::Fsync(_)
                | Step::Fdatasync(_)
                | Step::Syncfs
                | Step::FsyncOnThread(_)
                | Step::Join
        )
    }

    /// Makes the call for real, in the working directory.
    pub fn perform(&self, thread: &mut Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
        let open = |path| File::open(real_path(path));
        let for_writing = |path| File::options().write(true).open(real_path(path));
        match self {
            Step::Create(path) => File::create_new(real_path(path)).map(drop),
            Step::Append(path, data) => {
                let mut file = File::options().append(true).open(real_path(path))?;
                file.write_all(&data.bytes())
            }
            Step::WriteAt(path, offset, data) => {
                for_writing(path)?.write_all_at(&data.bytes(), *offset as u64)
            }
            Step::Truncate(path, len) => for_writing(path)?.set_len(*len as u64),
            Step::Rename(from, to) => fs::rename(real_path(from), real_path(to)),
            Step::Link(from, to) => fs::hard_link(real_path(from), real_path(to)),
            Step::Unlink(path) => fs::remove_file(real_path(path)),
            Step::Mkdir(path) => fs::create_dir(real_path(path)),
            Step::Rmdir(path) => fs::remove_dir(real_path(path)),
            Step::Fsync(path) => open(path)?.sync_all(),
            Step::Fdatasync(path) => open(path)?.sync_data(),
            Step::Syncfs => Ok(rustix::fs::syncfs(File::open(".")?)?),
            Step::FsyncOnThread(path) => {
                let file = open(path)?;
                *thread = Some(thread::spawn(move || file.sync_all()));
                Ok(())
            }
            Step::Join => thread.take().expect("a thread runs").join().unwrap(),
            Step::Print(line) => io::stdout().write_all(format!("{line}\n").as_bytes()),
        }
    }
}
