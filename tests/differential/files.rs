//! The files of a folder as a value.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::{fmt, fs, io};

use itertools::Itertools;

/// What a path names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    Dir,
    File(Rc<[u8]>),
}

/// Everything in a folder, by relative path. Modes, times and hard links are left out.
pub type Files = BTreeMap<String, Item>;

impl Item {
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Item::Dir => None,
            Item::File(bytes) => Some(bytes),
        }
    }
}

/// Shows a long run of one byte as `.{4090}`, which keeps a page readable.
impl fmt::Debug for Item {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(bytes) = self.bytes() else {
            return write!(out, "directory");
        };
        let runs = bytes.chunk_by(u8::eq).map(|run| match run.len() {
            ..5 => run.escape_ascii().to_string(),
            len => format!("{}{{{len}}}", run[0].escape_ascii()),
        });
        write!(out, "\"{}\"", runs.format(""))
    }
}

pub fn load(root: &Path) -> io::Result<Files> {
    let mut files = Files::new();
    let mut prefixes = vec![String::new()];
    while let Some(prefix) = prefixes.pop() {
        for entry in fs::read_dir(root.join(&prefix))? {
            let entry = entry?;
            let path = format!("{prefix}{}", entry.file_name().display());
            if entry.file_type()?.is_dir() {
                prefixes.push(format!("{path}/"));
                files.insert(path, Item::Dir);
            } else {
                files.insert(path, Item::File(fs::read(entry.path())?.into()));
            }
        }
    }
    Ok(files)
}

/// Makes the folder `root`, which must not exist yet.
pub fn save(files: &Files, root: &Path) -> io::Result<()> {
    fs::create_dir(root)?;
    // A directory sorts before what is in it.
    for (path, item) in files {
        match item {
            Item::Dir => fs::create_dir(root.join(path))?,
            Item::File(bytes) => fs::write(root.join(path), bytes)?,
        }
    }
    Ok(())
}
