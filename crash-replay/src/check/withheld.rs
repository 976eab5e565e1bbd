//! Keeping out of a finding the bytes of files that have nothing to do with it. Findings are uploaded and passed
//! round, and a data directory may hold a `.env` or a key.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use super::case::Case;
use crate::real_files::read_sparsely;
use crate::text::{listed, shown_path};
use crate::{Body, Content, Image, Ino, Name, NoVerdict};

impl Case {
    /// Puts zeros in the starting files that are the same in all three trees, and that no command has `opened`.
    /// Their sizes stay, since a command can see those without opening them.
    pub(super) fn withhold_all_but(&mut self, opened: &BTreeSet<Ino>) {
        for (path, ino) in self.before.walk() {
            let Some(content) = self.before[ino].content().cloned() else {
                continue;
            };
            let is_unchanged = |tree: &Image| {
                tree.node(ino)
                    .is_none_or(|it| it.content() == Some(&content))
            };
            let is_needed =
                opened.contains(&ino) || !is_unchanged(&self.after) || !is_unchanged(&self.crashed);
            if !is_needed && !content.is_empty() {
                self.fill(ino, &Content::zeros(content.len() as u64));
                self.oracles.withheld.push(Name::new(path));
            }
        }
    }

    /// The case with the withheld files taken from the original directory, where that still has them.
    pub(super) fn restored(&self) -> Self {
        let mut case = self.clone();
        case.oracles.withheld.clear();
        for name in &self.oracles.withheld {
            let original = || {
                let ino = self.before.exactly(Path::new(&**name))?;
                let path = Path::new(self.oracles.dir.as_ref()?).join(&**name);
                let len = self.before[ino].content()?.len() as u64;
                path.metadata()
                    .ok()
                    .filter(|it| it.is_file() && it.len() == len)?;
                Some((ino, read_sparsely(&File::open(path).ok()?).ok()?))
            };
            match original() {
                Some((ino, content)) => case.fill(ino, &content),
                None => case.oracles.withheld.push(name.clone()),
            }
        }
        case
    }

    /// Refuses a replay whose commands have `opened` a file that the finding does not hold.
    pub(super) fn confirm_none_is_missed(&self, opened: &BTreeSet<Ino>) -> Result<(), NoVerdict> {
        let withheld = self.oracles.withheld.iter().map(|name| Path::new(&**name));
        let missed = withheld.filter(|path| {
            self.before
                .exactly(path)
                .is_some_and(|ino| opened.contains(&ino))
        });
        match listed(missed.map(shown_path)) {
            names if names.is_empty() => Ok(()),
            names => Err(NoVerdict::Unjudgeable(format!(
                "a command now opens {names}, which the finding does not hold, since none did at the time; run \
                 the check again"
            ))),
        }
    }

    fn fill(&mut self, ino: Ino, content: &Content) {
        for tree in [&mut self.before, &mut self.after, &mut self.crashed] {
            if let Ok(node) = tree.node_mut(ino) {
                node.body = Body::File(content.clone());
            }
        }
    }
}
