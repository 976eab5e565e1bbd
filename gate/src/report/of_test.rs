//! The report of one [`Gate`](crate::Gate) test, as a part of a project's release report.

use crash_replay::Verdict;
use itertools::Itertools;

use super::outline::finding_blocks;
use super::page::{Block, Phrase};
use super::text::grouped;
use super::{Profile, Report};

/// The commit of a test that ran outside any checkout.
pub(crate) const UNKNOWN: &str = "unknown";

impl Report {
    /// The package, the test and its subject. `None` unless a test wrote this report.
    pub fn test(&self) -> Option<String> {
        let test = self.selection.test.as_deref().filter(|it| !it.is_empty());
        let path = self.package.as_deref().into_iter().chain(test).join("::");
        let subject = self.selection.layouts.join(", ");
        (self.selection.test.is_some()).then(|| format!("{path} ({subject})"))
    }

    /// The name and the version of the package whose test this is.
    pub fn package(&self) -> Option<String> {
        Some(format!("{} {}", self.package.as_ref()?, self.version))
    }

    /// The commit that was checked, if that is known.
    pub fn commit(&self) -> Option<&str> {
        Some(self.commit.as_str()).filter(|commit| *commit != UNKNOWN)
    }

    /// How much the run was asked to do.
    pub fn profile(&self) -> Profile {
        self.selection.profile
    }

    /// How long it took.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Whether it says that it passed, and its counts bear that out.
    pub fn is_a_true_pass(&self) -> bool {
        let mut judged = self.clone();
        judged.judge();
        [self.verdict, judged.verdict] == [Verdict::Pass; 2]
    }

    /// Its claim, its verdict and how much it tried.
    pub fn summary_row(&self) -> Vec<Phrase> {
        let claim = self.test().into_iter().chain(self.claim.clone()).join(": ");
        let cells = self.matrix.iter();
        let mut tried = cells.map(|cell| format!("{} {}", grouped(cell.cases), cell.suite.unit()));
        let verdict = self.headline().to_lowercase();
        vec![
            Phrase::plain(claim),
            Phrase::alarm_if(self.verdict != Verdict::Pass, verdict),
            Phrase::plain(format!("{}, sampled", tried.join(", "))),
        ]
    }

    /// What stands behind that row. Its own report has the rest.
    pub fn details(&self) -> Vec<Block> {
        let (caught, planted) = (self.planted.caught, self.planted.total);
        let mut blocks = vec![
            Block::Section(format!(
                "{}: {}",
                self.test().unwrap_or_default(),
                self.headline().to_lowercase()
            )),
            Block::Code(self.selection.command(None)),
            Block::alarms(&self.reasons),
            self.matrix_table(),
            Block::Paragraph(format!(
                "{caught} of {planted} bugs that were planted to test the checks were caught."
            )),
        ];
        blocks.extend(self.known_in_words().map(Block::Paragraph));
        blocks.push(self.known_table());
        blocks.extend((1..).zip(&self.findings).flat_map(finding_blocks));
        blocks.push(Block::Subsection("Not checked".into()));
        blocks.push(Block::bullets(&self.not_checked));
        blocks
    }
}
