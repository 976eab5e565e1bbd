//! Running the binary as a user would, in a temporary folder with its own HOME.
#![allow(dead_code, reason = "each test file uses its own part of this")]

mod check;
pub mod fixtures;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const BINARY: &str = env!("CARGO_BIN_EXE_crashgate");

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let sandbox = Sandbox(tempfile::tempdir().unwrap());
        for dir in ["home", "work"] {
            fs::create_dir(sandbox.0.path().join(dir)).unwrap();
        }
        sandbox
    }

    /// A path inside the folder where commands run.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join("work").join(relative)
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), bytes).unwrap();
    }

    pub fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap()
    }

    /// Copies the files under `source`, if it exists, to `relative`.
    pub fn copy_in(&self, source: &Path, relative: &str) {
        for (name, bytes) in files_under(source) {
            self.write(&format!("{relative}/{name}"), bytes);
        }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env("HOME", self.0.path().join("home"));
        command
    }

    /// Runs `crashgate` with arguments that hold no spaces.
    pub fn run(&self, arguments: &str) -> Ran {
        self.run_with(arguments, "")
    }

    pub fn run_with(&self, arguments: &str, stdin: impl AsRef<[u8]>) -> Ran {
        let input = tempfile::NamedTempFile::new_in(self.0.path()).unwrap();
        fs::write(&input, stdin).unwrap();
        Ran::of(
            self.command(BINARY)
                .args(arguments.split_whitespace())
                .stdin(input.reopen().unwrap()),
        )
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    /// Asserts that standard output or standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Every file under `dir`, by relative path. Empty if `dir` is missing.
pub fn files_under(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).into_iter().flatten() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(
                files_under(&entry.path())
                    .into_iter()
                    .map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)),
            );
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

/// The outside test data, which `$CRASHGATE_SHARED` names.
pub fn shared() -> PathBuf {
    std::env::var_os("CRASHGATE_SHARED")
        .expect("CRASHGATE_SHARED names the outside test data")
        .into()
}

/// The golden cases whose names start with `prefix`. There is at least one.
pub fn golden_cases(prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(shared().join("golden"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut cases: Vec<_> = entries
        .filter(|case| {
            case.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with(prefix)
        })
        .collect();
    cases.sort();
    assert!(!cases.is_empty(), "no golden case starts with {prefix}");
    cases
}

pub fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
