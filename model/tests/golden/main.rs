//! The models against cases made from the original projects' storage functions.

mod events;
mod ledger;
mod queue;
mod rows;

use std::path::{Path, PathBuf};
use std::{env, fs};

use crashgate_model::Files;
use serde_json::Value;

/// The name and files of each case of a layout.
fn cases(layout: &str) -> Vec<(String, Files)> {
    let shared = env::var_os("CRASHGATE_SHARED").expect("CRASHGATE_SHARED names the shared data");
    let cases: Vec<_> = fs::read_dir(PathBuf::from(shared).join("golden"))
        .unwrap()
        .map(Result::unwrap)
        .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
        .filter(|(name, _)| name.starts_with(layout))
        .map(|(name, path)| (name, read_tree(&path)))
        .collect();
    assert!(!cases.is_empty(), "no {layout} cases");
    cases
}

fn read_tree(folder: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(
                read_tree(&entry.path())
                    .into_iter()
                    .map(|(path, bytes)| (format!("{name}/{path}"), bytes)),
            );
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

fn under(files: &Files, prefix: &str) -> Files {
    files
        .iter()
        .filter_map(|(path, bytes)| Some((path.strip_prefix(prefix)?.to_owned(), bytes.clone())))
        .collect()
}

fn lines(bytes: &[u8]) -> Vec<&str> {
    str::from_utf8(bytes).unwrap().lines().collect()
}

fn json(bytes: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(bytes.as_ref()).unwrap()
}
