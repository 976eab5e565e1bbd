//! A finding on disk: `finding.json`, beside the files before, after and crashed.

use std::path::Path;
use std::{fs, io};

use crash_replay::check::{Case, FINDING_FILE, Finding, SavedOracles};
use serde::{Deserialize, Serialize};

use crate::report::Checked;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFinding {
    schema: u32,
    /// `check`. The gate's findings share the file's name.
    source: String,
    /// The program that was checked.
    command: String,
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(rename = "trial")]
    oracles: SavedOracles,
}

impl SavedFinding {
    /// The states in `folder`, which holds this finding.
    pub(crate) fn case(&self, folder: &Path) -> io::Result<Case> {
        Case::load(folder, self.oracles.clone())
    }
}

/// Saves each finding in the next numbered folder of `dir`, and notes where.
pub(crate) fn save_findings(checks: &mut [Checked], dir: &Path) -> io::Result<()> {
    let mut numbers = 1..;
    for check in checks {
        let Some(outcome) = &check.outcome else {
            continue;
        };
        let mut cases = Vec::new();
        for ((finding, case), number) in outcome
            .findings
            .iter()
            .zip(&outcome.cases)
            .zip(&mut numbers)
        {
            let folder = dir.join(number.to_string());
            let saved = SavedFinding {
                schema: 1,
                source: "check".into(),
                command: check.command.clone(),
                finding: finding.clone(),
                oracles: case.oracles.clone(),
            };
            fs::create_dir_all(&folder)?;
            fs::write(
                folder.join(FINDING_FILE),
                serde_json::to_vec_pretty(&saved)?,
            )?;
            check.folders.push(folder.display().to_string());
            cases.push((case, folder));
        }
        Case::save_all(cases)?;
    }
    Ok(())
}
