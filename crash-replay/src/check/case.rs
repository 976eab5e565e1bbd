//! A failing state with all that it takes to judge it again.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::commands::Commands;
use super::oracle::{self, ReadOracle, Records, References, SavedResult};
use super::panel::Panel;
use super::promise::Promise;
use super::race::SavedRace;
use super::sensitivity::Sensitivity;
use super::spec::OracleSpec;
use super::store::SavedPath;
use crate::sandbox::{Sandboxes, Settings};
use crate::{Failure, Fault, Harm, Image, Name, NoVerdict};

const FOLDERS: [&str; 3] = ["before", "after", "crashed"];

/// A failing state, beside the states before and after a whole run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Case {
    /// The starting files.
    pub before: Image,
    /// The files after a whole run.
    pub after: Image,
    /// The files that fail.
    pub crashed: Image,
    /// How they were judged.
    pub oracles: SavedOracles,
}

/// The oracles, and what the program had promised by the crash. Its serialized form only ever gains members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedOracles {
    #[serde(rename = "oracles")]
    pub(super) spec: OracleSpec,
    pub(super) promise: Promise,
    /// The legal results that the saved files do not give.
    #[serde(default)]
    pub(super) results: Vec<SavedResult>,
    /// What the clean run showed, if acknowledgements name their items.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) records: Option<Records>,
    #[serde(default)]
    pub(super) objection: Objection,
    #[serde(default)]
    pub(super) sensitivity: Sensitivity,
    /// The starting files whose bytes were left out, since no command had opened them.
    #[serde(default)]
    pub(super) withheld: Vec<Name>,
    /// The path at which commands saw the files.
    pub(super) dir: Option<String>,
    pub(super) namespace: bool,
}

/// What is wrong in a case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Objection {
    /// An oracle rejects its state.
    #[default]
    Rejected,
    /// The whole run changes what the read shows, under `--unchanged`.
    ChangedRead,
    /// The read fails after the whole run, and not before it.
    BrokenRead,
    /// Its state lacks the commit that had just been acknowledged.
    EarlyAcknowledgement,
    /// The program never ended after this fault. Its files do not show that.
    Hung(Fault),
    /// This order of calls gives a result that no serial order does. The commands are run again.
    Race(Box<SavedRace>),
    /// This sequence of a store's operations breaks a rule. It is run again.
    Path(Box<SavedPath>),
}

impl Case {
    /// Writes each case's three trees into the folders `before`, `after` and `crashed` of its directory. A file
    /// that several trees have in common is written once and hard-linked, so they are for looking at, not changing.
    pub fn save_all<'a>(cases: impl IntoIterator<Item = (&'a Self, PathBuf)>) -> io::Result<()> {
        let mut written = Default::default();
        for (case, dir) in cases {
            let trees = [&case.before, &case.after, &case.crashed];
            for (tree, folder) in trees.into_iter().zip(FOLDERS) {
                tree.write_sharing(&dir.join(folder), &mut written)?;
            }
        }
        Ok(())
    }

    /// Reads what [`save_all`](Self::save_all) wrote into `dir`.
    pub fn load(dir: &Path, oracles: SavedOracles) -> io::Result<Self> {
        // Archives and version control drop empty folders.
        let load = |folder| match dir.join(folder) {
            path if folder == "before" && !path.exists() => Ok(Image::default()),
            path => Image::load(path),
        };
        let [before, after, crashed] = FOLDERS.map(load);
        Ok(Self {
            before: before?,
            after: after?,
            crashed: crashed?,
            oracles,
        })
    }

    /// Runs the oracles again, on copies. `None` if they now accept the state.
    pub fn judge(&self) -> Result<Option<Failure>, NoVerdict> {
        let saved = &self.oracles;
        if let Objection::Hung(fault) = saved.objection {
            return Err(NoVerdict::Unjudgeable(format!(
                "the program hung after {}, which its files do not show; run the check again",
                fault.kind
            )));
        }
        let settings = Settings {
            original: saved
                .dir
                .as_ref()
                .map(PathBuf::from)
                .filter(|dir| dir.is_dir()),
            count: 1,
            namespaces: saved.namespace,
            own_network: saved.spec.serve.is_some() && !saved.spec.serves_on_host(),
            allow_write: saved.spec.allow_write.clone(),
            ..Settings::default()
        };
        let case = self.restored();
        let sandboxes = Sandboxes::new(settings, &case.after)?;
        let judged = case.judge_in(&sandboxes);
        case.confirm_none_is_missed(&sandboxes.opened().unwrap_or_default())?;
        judged
    }

    fn judge_in(&self, sandboxes: &Sandboxes) -> Result<Option<Failure>, NoVerdict> {
        let saved = &self.oracles;
        let commands = Commands::new(&saved.spec, sandboxes, &self.before);
        commands.adapt_to(saved.sensitivity.clone());
        match &saved.objection {
            Objection::Race(race) => return race.replay(&commands, &self.before),
            Objection::Path(path) => return path.replay(&commands, &self.before),
            _ => {}
        }
        let references = References {
            before: &self.before,
            after: &self.after,
            promise: None,
            live_read: None,
        };
        let learn = |line| ReadOracle::new(&commands, line, &references);
        let mut read = saved.spec.read.as_deref().map(learn).transpose()?;
        if let Some(read) = &mut read {
            read.confirm_repeatable(&references)?;
            if let Some(breakage) = read.breakage() {
                return Ok(Some(broken_read(breakage)));
            }
            match saved.objection {
                Objection::BrokenRead => return Ok(None),
                Objection::ChangedRead => return Ok(read.change().map(changed_read)),
                _ => read.restore(&saved.results, saved.records.clone()),
            }
        }
        let panel = Panel::new(oracle::build(&commands, &references, read.as_ref())?);
        Ok(panel.rule_afresh(&self.crashed, &saved.promise)?.failure)
    }
}

/// The failure of a whole run under `--unchanged`, given how the read differs.
pub(super) fn changed_read(difference: String) -> Failure {
    Failure::new(
        Harm::Corrupt,
        format!("after the program, read {difference}"),
    )
}

/// The failure of a whole run after which the read fails, given how it does.
pub(super) fn broken_read(breakage: String) -> Failure {
    Failure::new(Harm::Corrupt, format!("after the program, {breakage}"))
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Case")
            .field("oracles", &self.oracles)
            .finish_non_exhaustive()
    }
}
