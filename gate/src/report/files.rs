//! A report's files: four renderings of one result, and a folder for each finding.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crash_replay::FINDING_FILE;
use serde::Serialize;

use super::Report;
use super::page::Page;
use crate::saved::SavedFinding;

const FINDINGS_FOLDER: &str = "findings";
const TEST_FILE: &str = "test.rs";

/// Makes `out`, and fails now, not after an hour's run, if it cannot be written.
pub fn prepare_folder(out: &Path) -> io::Result<()> {
    fs::create_dir_all(out)?;
    tempfile::tempfile_in(out).map(drop)
}

/// Returns the folder for findings in `out`, cleared of an earlier run's and of nothing else.
pub fn prepare_findings(out: &Path) -> io::Result<PathBuf> {
    let findings = out.join(FINDINGS_FOLDER);
    prepare_folder(out)?;
    prepare_folder(&findings)?;
    let numbered = (1..).map(|number| findings.join(number.to_string()));
    for folder in numbered.take_while(|folder| folder.join(FINDING_FILE).is_file()) {
        remove_tree(&folder)?;
    }
    Ok(findings)
}

/// Saved trees keep the modes of their folders, and nothing can be removed from one that is read-only.
fn remove_tree(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    fs::remove_dir_all(top)
}

/// Writes `report.json`, `REPORT.md`, `report.html` and `junit.xml` into `dir`.
pub fn write_renderings(
    dir: &Path,
    data: &impl Serialize,
    page: &Page,
    junit: &str,
) -> io::Result<()> {
    let json = serde_json::to_string_pretty(data)? + "\n";
    fs::create_dir_all(dir)?;
    fs::write(dir.join("report.json"), json)?;
    fs::write(dir.join("REPORT.md"), page.markdown())?;
    fs::write(dir.join("report.html"), page.html())?;
    fs::write(dir.join("junit.xml"), junit)
}

impl Report {
    /// Saves the findings and every rendering into `out`.
    ///
    /// The digests behind a shard's counts go only into that `report.json`, and are then forgotten.
    pub fn write(&mut self, out: &Path) -> io::Result<()> {
        let dir = prepare_findings(out)?;
        let mut number = 0;
        for finding in &mut self.findings {
            finding.folder = None;
            let Some(saved) = &finding.saved else {
                continue;
            };
            number += 1;
            let folder = dir.join(number.to_string());
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(FINDING_FILE), saved)?;
            let parsed = serde_json::from_slice::<SavedFinding>(saved).ok();
            if let Some(test) = parsed.and_then(|it| it.as_rust_test()) {
                fs::write(folder.join(TEST_FILE), test)?;
            }
            finding.folder = Some(folder.display().to_string());
        }
        write_renderings(out, self, &self.page(), &self.junit())?;
        if self.selection.test.is_some() {
            self.write_baseline(out)?;
        }
        self.forget_digests();
        Ok(())
    }

    /// Reads the findings that were saved with this report. It may have come from another machine, so
    /// they are looked for beside its `file`.
    pub(super) fn load_findings_beside(&mut self, file: &Path) {
        let dir = file.with_file_name(FINDINGS_FOLDER);
        for finding in &mut self.findings {
            let number = finding
                .folder
                .as_ref()
                .and_then(|it| Path::new(it).file_name());
            let saved = number.map(|number| dir.join(number).join(FINDING_FILE));
            finding.saved = saved.and_then(|saved| fs::read(saved).ok());
        }
    }
}
