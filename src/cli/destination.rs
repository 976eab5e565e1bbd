//! The folder that a run writes its reports and findings to.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use crashgate_gate::report::{self, Report};

use super::Exit;
use super::output::Output;
use crate::report::ProgramReport;

pub(super) const OUT_DEFAULT: &str = "crashgate-out";
/// What the folder holds besides the findings.
const REPORT_FILES: [&str; 5] = [
    "report.json",
    "REPORT.md",
    "report.html",
    "junit.xml",
    "findings.sarif",
];

#[derive(clap::Args)]
pub(super) struct Destination {
    /// The folder for the reports and findings
    #[arg(long, value_name = "DIR", default_value = OUT_DEFAULT)]
    pub out: PathBuf,
    /// Also write the Markdown report to this file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

/// The right to write to the folder. No other run gets it until this is dropped.
pub(super) struct Claim {
    pub findings: PathBuf,
    _locked: File,
}

pub(super) fn cannot_write_to(folder: &Path) -> String {
    format!("cannot write to {}", folder.display())
}

impl Destination {
    /// Takes the folder for one run, and clears it of an earlier run's results. A run that is killed then leaves no
    /// report at all, and not an old one that says PASS.
    pub(super) fn claim(&self) -> anyhow::Result<Claim> {
        let cannot_write = || cannot_write_to(&self.out);
        report::prepare_folder(&self.out).with_context(cannot_write)?;
        let locked = File::open(&self.out).with_context(cannot_write)?;
        // Some network file systems cannot lock a folder at all, which is no reason to refuse it.
        if let Err(TryLockError::WouldBlock) = locked.try_lock() {
            bail!("{} is in use by another run", self.out.display());
        }
        let reports = REPORT_FILES.iter().map(|name| self.out.join(name));
        for file in reports.chain(self.report.clone()).filter(|it| it.is_file()) {
            // The file that `--report` names may be a link, or lie in a folder that is not ours.
            let cleared = match file.starts_with(&self.out) {
                true => fs::remove_file(&file),
                false => File::create(&file).map(drop),
            };
            cleared.with_context(|| cannot_write_to(&file))?;
        }
        Ok(Claim {
            findings: report::prepare_findings(&self.out).with_context(cannot_write)?,
            _locked: locked,
        })
    }

    pub(super) fn publish_checks(
        &self,
        report: &ProgramReport,
        output: Output,
    ) -> anyhow::Result<Exit> {
        let written = report::prepare_folder(&self.out).and_then(|()| report.write(&self.out));
        written.with_context(|| cannot_write_to(&self.out))?;
        if let Some(file) = &self.report {
            fs::write(file, report.page().markdown()).with_context(|| cannot_write_to(file))?;
        }
        output.result(report, report)?;
        Ok(report.verdict.into())
    }

    pub(super) fn publish(&self, mut report: Report, output: Output) -> anyhow::Result<Exit> {
        report
            .write(&self.out)
            .with_context(|| cannot_write_to(&self.out))?;
        if let Some(file) = &self.report {
            fs::write(file, report.page().markdown())
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let markdown = self.out.join("REPORT.md");
        output.result(
            &report,
            format_args!("{report}Report: {}", markdown.display()),
        )?;
        Ok(report.verdict().into())
    }
}
