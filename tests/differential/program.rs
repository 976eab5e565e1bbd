//! The programs under test: lists of steps, each of which is one call that changes something.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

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
    /// Prints a line.
    Print(String),
}

impl Step {
    /// Makes the call for real, in the working directory.
    pub fn perform(&self) -> io::Result<()> {
        let for_writing = |path| File::options().write(true).open(path);
        match self {
            Step::Create(path) => File::create_new(path).map(drop),
            Step::Append(path, data) => {
                let mut file = File::options().append(true).open(path)?;
                file.write_all(&data.bytes())
            }
            Step::WriteAt(path, offset, data) => {
                for_writing(path)?.write_all_at(&data.bytes(), *offset as u64)
            }
            Step::Truncate(path, len) => for_writing(path)?.set_len(*len as u64),
            Step::Rename(from, to) => fs::rename(from, to),
            Step::Link(from, to) => fs::hard_link(from, to),
            Step::Unlink(path) => fs::remove_file(path),
            Step::Mkdir(path) => fs::create_dir(path),
            Step::Rmdir(path) => fs::remove_dir(path),
            Step::Fsync(path) => File::open(path)?.sync_all(),
            Step::Fdatasync(path) => File::open(path)?.sync_data(),
            Step::Syncfs => Ok(rustix::fs::syncfs(File::open(".")?)?),
            Step::Print(line) => io::stdout().write_all(format!("{line}\n").as_bytes()),
        }
    }
}
