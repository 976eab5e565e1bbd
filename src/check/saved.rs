//! A finding on disk, in a form that replays in another checkout.
//!
//! `replay` needs only `finding.json`, `trees.json` and the plain files in `contents`, which survive any upload.
//! The folders `before`, `after` and `crashed` are for people to look at.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::Context;
use crash_replay::check::{Case, FINDING_FILE, Finding, SavedOracles};
use crashgate_gate::report::checkout;
use serde::{Deserialize, Serialize};

use super::Config;
use crate::report::Checked;

const TREES_FILE: &str = "trees.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFinding {
    schema: u32,
    /// `check`. The gate's findings share the file's name.
    source: String,
    /// The program that was checked.
    command: String,
    /// The name of its check, and the command line that ran that. Absent from a store's finding, and from those of 0.2.0 and before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Invocation>,
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(rename = "trial")]
    oracles: SavedOracles,
    /// Absent from a finding whose trees are only the three folders.
    saved: Option<Place>,
}

/// How a check was run, so that it can be run again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub arguments: Vec<String>,
    /// Absent for a check that was given on the command line.
    pub name: Option<String>,
}

/// Where a finding was made.
#[derive(Serialize, Deserialize)]
struct Place {
    /// Its own folder, to tell whether it has been moved.
    folder: String,
    /// Whether the root is the folder of a `crashgate.toml`.
    has_config: bool,
    /// Where the root lies in its git checkout.
    root_in_checkout: Option<String>,
}

impl SavedFinding {
    /// Whether replaying it runs the program, and not just its oracles.
    pub(crate) fn runs_the_program(&self) -> bool {
        !self.finding.path.is_empty() || self.finding.order.is_some()
    }

    /// The folder that commands knew as `$CRASHGATE_ROOT`.
    pub(crate) fn root(&self) -> Option<&Path> {
        self.oracles.root()
    }

    /// The root that takes its place, if this finding has been brought to `folder` and we are run in `here`.
    pub(crate) fn root_here(&self, folder: &Path, here: &Path) -> Option<PathBuf> {
        let is_root_gone = !self.root()?.is_dir();
        let Some(place) = &self.saved else {
            return is_root_gone.then(|| here.into());
        };
        let is_moved = folder.canonicalize().ok()? != Path::new(&place.folder);
        if !is_moved && !is_root_gone {
            return None;
        }
        let in_checkout = checkout::top(here).zip(place.root_in_checkout.as_ref());
        let in_checkout = in_checkout.map(|(top, within)| top.join(within));
        let of_config = Config::folder(here).filter(|_| place.has_config);
        let root = in_checkout.filter(|root| root.is_dir());
        let root = root.as_deref().or(of_config).unwrap_or(here);
        Some(root.components().collect())
    }

    /// The states in `folder`, which holds this finding, with their commands moved to `root`.
    pub(crate) fn case(&self, folder: &Path, root: Option<&Path>) -> anyhow::Result<Case> {
        let mut oracles = self.oracles.clone();
        if let Some((from, to)) = self.root().zip(root) {
            let (from, to) = self.widest_move(from, to);
            oracles.relocate(from, to);
        }
        if self.saved.is_none() {
            return Ok(Case::load(folder, oracles)?);
        }
        let file = folder.join(TREES_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
        let trees = read().with_context(|| format!("cannot read {}", file.display()))?;
        Ok(Case::unpack(folder, &trees, oracles)?)
    }

    /// If both roots lie alike in their checkouts, the whole checkout has moved, with any `../data` in it.
    fn widest_move<'a>(&self, from: &'a Path, to: &'a Path) -> (&'a Path, &'a Path) {
        let tops = || {
            let within = Path::new(self.saved.as_ref()?.root_in_checkout.as_ref()?);
            let depth = within.components().count();
            let top_of = |root: &'a Path| {
                root.ancestors()
                    .nth(depth)
                    .filter(|_| root.ends_with(within))
            };
            top_of(from).zip(top_of(to))
        };
        tops().unwrap_or((from, to))
    }
}

/// Saves each finding in the next numbered folder of `dir`, and notes where.
pub(crate) fn save_findings(checks: &mut [Checked], dir: &Path) -> io::Result<()> {
    let mut numbers = 1..;
    let arguments: Option<Vec<_>> = env::args_os().map(|it| it.into_string().ok()).collect();
    for check in checks {
        let Some(outcome) = &check.outcome else {
            continue;
        };
        let mut cases = Vec::new();
        let findings = outcome.findings.iter().zip(&outcome.cases);
        for ((finding, case), number) in findings.zip(&mut numbers) {
            let folder = dir.join(number.to_string());
            fs::create_dir_all(&folder)?;
            let root_in_checkout = case.oracles.root().and_then(checkout::place_of);
            let saved = SavedFinding {
                schema: 1,
                source: "check".into(),
                command: check.command.clone(),
                invocation: (arguments.clone().filter(|_| !check.is_store)).map(|mut arguments| {
                    // Where crashgate is installed is of no use elsewhere.
                    arguments[0] = "crashgate".into();
                    let name = check.name.clone();
                    Invocation { arguments, name }
                }),
                finding: finding.clone(),
                oracles: case.oracles.clone(),
                saved: Some(Place {
                    folder: folder.canonicalize()?.display().to_string(),
                    has_config: check.name.is_some(),
                    root_in_checkout: root_in_checkout.map(|path| path.display().to_string()),
                }),
            };
            fs::write(
                folder.join(FINDING_FILE),
                serde_json::to_vec_pretty(&saved)?,
            )?;
            check.folders.push(folder.display().to_string());
            cases.push((case, folder));
        }
        for (trees, (_, folder)) in Case::pack_all(cases.clone())?.iter().zip(&cases) {
            fs::write(folder.join(TREES_FILE), serde_json::to_vec(trees)?)?;
        }
        Case::save_all(cases)?;
    }
    Ok(())
}
