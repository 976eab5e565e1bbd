//! Taking a saved case to another machine: its trees survive an upload, and its paths follow the checkout.

use std::io;
use std::path::{Path, PathBuf};

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::case::{Case, Objection, SavedOracles};
use crate::Name;
use crate::image::packed::{Listing, Packer};

const CONTENTS_FOLDER: &str = "contents";

/// The names, modes, times and links of a case's three trees. The bytes lie in its `contents` folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct PackedTrees {
    before: Listing,
    after: Listing,
    crashed: Listing,
}

impl Case {
    /// Writes the bytes of each case's files into its directory, as plain files with plain names, and returns
    /// the rest of its trees for the caller to store.
    pub fn pack_all<'a>(
        cases: impl IntoIterator<Item = (&'a Self, PathBuf)>,
    ) -> io::Result<Vec<PackedTrees>> {
        let mut packer = Packer::default();
        let pack = |(case, dir): (&Self, PathBuf)| {
            let contents = dir.join(CONTENTS_FOLDER);
            Ok(PackedTrees {
                before: packer.pack(&case.before, &contents)?,
                after: packer.pack(&case.after, &contents)?,
                crashed: packer.pack(&case.crashed, &contents)?,
            })
        };
        cases.into_iter().map(pack).collect()
    }

    /// Reads what [`pack_all`](Self::pack_all) wrote into `dir`.
    pub fn unpack(dir: &Path, trees: &PackedTrees, oracles: SavedOracles) -> io::Result<Self> {
        let contents = dir.join(CONTENTS_FOLDER);
        Ok(Self {
            before: trees.before.unpack(&contents)?,
            after: trees.after.unpack(&contents)?,
            crashed: trees.crashed.unpack(&contents)?,
            oracles,
        })
    }
}

impl SavedOracles {
    /// The folder that commands know as `$CRASHGATE_ROOT`.
    pub fn root(&self) -> Option<&Path> {
        self.spec.root()
    }

    /// Makes every path in the folder `from` name the same place in `to`.
    pub fn relocate(&mut self, from: &Path, to: &Path) {
        let moved = |path: &Path| {
            let rest = path.strip_prefix(from).ok()?;
            Some(
                to.components()
                    .chain(rest.components())
                    .collect::<PathBuf>(),
            )
        };
        let spec = &mut self.spec;
        let values = spec.environment.iter_mut().map(|(_, value)| value);
        for text in values.chain(&mut self.dir) {
            if let Some(path) = moved(Path::new(text)) {
                *text = path.to_string_lossy().into_owned();
            }
        }
        for path in &mut spec.allow_write {
            *path = moved(path).unwrap_or(path.clone());
        }

        let mut others: Vec<&mut String> = Vec::new();
        match &mut self.objection {
            Objection::Race(race) => {
                for word in &mut race.arguments {
                    *word = moved(Path::new(&**word)).map_or(word.clone(), Name::new);
                }
                others.extend(&mut race.spec.rivals);
            }
            Objection::Path(saved) => others.extend(saved.store.commands_mut()),
            _ => {}
        }

        // We cannot tell how a command quotes the path, so only one that needs no quoting may go in.
        let to = to.to_string_lossy();
        if shell_words::quote(&to) != to {
            return;
        }
        let from = regex::escape(&from.to_string_lossy());
        let whole_path = Regex::new(&format!(r"(^|[^\w./-]){from}($|[^\w.-])"))
            .expect("an escaped path is a valid pattern");
        let commands = [
            &mut spec.read,
            &mut spec.assert,
            &mut spec.then,
            &mut spec.serve,
            &mut spec.ready,
        ];
        for command in commands.into_iter().flatten().chain(others) {
            let replacement = |around: &Captures| format!("{}{to}{}", &around[1], &around[2]);
            *command = whole_path.replace_all(command, replacement).into_owned();
        }
    }
}
