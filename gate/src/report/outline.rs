//! What the gate's report says: the verdict on the first screen, and then what stands behind it.

use std::collections::{BTreeMap, BTreeSet};

use crash_replay::Verdict;
use serde_json::Value;

use super::evidence::{Evidence, Job, Table};
use super::page::{self, Block, Page, Phrase, section};
use super::text::{counted, grouped};
use super::{Check, Coverage, Finding, Hunt, Report, Selection, Suite, in_capitals};

const CHECKS: &str = "Checks";
const PROPERTIES: &str = "\
Each state was held to four properties. Kept: all that was acknowledged is there, each record in flight is whole or \
absent, and nothing else appears. Readable: a reader sees that with no repair first. Convergent: recovering, \
repeating the interrupted operation and settling gives the model's bytes. Stable: a second settle changes nothing, and \
a further write is kept.";

impl Report {
    /// What `REPORT.md` and `report.html` say.
    pub fn page(&self) -> Page {
        let sections = [
            self.verdict_blocks(),
            section(
                "Findings",
                (1..).zip(&self.findings).flat_map(finding_blocks).collect(),
            ),
            section("Not checked", vec![Block::bullets(&self.not_checked)]),
            section("Since the baseline", self.baseline_blocks()),
            section("Real defects caught", self.defect_blocks()),
            section(
                "Evidence",
                self.evidence
                    .iter()
                    .flat_map(|it| self.evidence_blocks(it))
                    .collect(),
            ),
            section("Planted bugs", self.planted_blocks()),
            section("Places reached", vec![self.reached_table()]),
            section(
                CHECKS,
                vec![self.checks_table(), Block::Paragraph(PROPERTIES.into())],
            ),
        ];
        let title = format!("crashgate verify: {}", self.headline());
        Page {
            title,
            verdict: self.verdict,
            blocks: sections.into_iter().flatten().collect(),
        }
    }

    fn verdict_blocks(&self) -> Vec<Block> {
        let Report {
            selection, planted, ..
        } = self;
        let crash = |figure: fn(&Check) -> u64| grouped(self.total(Suite::Crash, figure));
        let violations = self
            .checks
            .iter()
            .map(|check| check.violations)
            .sum::<u64>();
        let states = format!(
            "{}, in {} distinct crash states from {} operation sequences, {} byte-tear \
             variants that are counted apart, and {} distinct lock schedules.",
            counted(violations, "violation"),
            crash(|cell| cell.cases),
            crash(|cell| cell.sequences),
            crash(|cell| cell.tears),
            grouped(self.total(Suite::Locks, |cell| cell.cases)),
        );
        let caught = format!(
            "{} of {} planted bugs were caught.",
            planted.caught, planted.total
        );
        let facts = [
            Phrase::alarm_if(violations > 0, states),
            Phrase::alarm_if(planted.caught < planted.total, caught),
        ];
        let jobs = Job::ALL
            .into_iter()
            .filter(|_| self.is_of_the_store())
            .map(|job| self.evidence_line(job));
        let libraries: String = self.libraries.iter().map(|it| format!(", {it}")).collect();
        let shards = self
            .merged_shards
            .map(|count| format!(" over {count} shards"))
            .unwrap_or_default();
        vec![
            Block::alarms(&self.reasons),
            Block::Paragraph(format!(
                "Commit {}, version {}{libraries}, profile {}, seed {}, {:.0} s{shards}. File system models: {}.",
                self.commit,
                self.version,
                selection.profile,
                selection.seed,
                self.seconds,
                selection.fs
            )),
            self.matrix_table(),
            Block::Bullets(facts.into_iter().chain(jobs).collect()),
            Block::Paragraph(format!(
                "Exhaustive means within the bounds that the last section, {CHECKS}, gives for each. To reproduce:"
            )),
            Block::Code(selection.command(self.shard)),
        ]
    }

    /// Whether this is a verdict on the store, and not on a part of a run, a planted bug, a user's data or a test's subject.
    fn is_of_the_store(&self) -> bool {
        let Selection {
            plant, from, test, ..
        } = &self.selection;
        self.shard.is_none() && plant.is_none() && from.is_empty() && test.is_none()
    }

    fn matrix_table(&self) -> Block {
        let suites = &self.selection.suites;
        let columns = suites
            .iter()
            .map(|suite| format!("{suite} ({})", suite.unit()));
        let row = |layout: &str| {
            let cell = |&suite| {
                self.cell(layout, suite)
                    .map_or(Phrase::plain("not selected"), |cell| self.matrix_cell(cell))
            };
            [Phrase::plain(layout)]
                .into_iter()
                .chain(suites.iter().map(cell))
                .collect()
        };
        let columns: Vec<String> = ["Layout".into()].into_iter().chain(columns).collect();
        Block::table(&columns, self.layouts().into_iter().map(row))
    }

    /// The count, and how many of the checks behind it had each kind of coverage.
    fn matrix_cell(&self, cell: &Check) -> Phrase {
        let checks = self
            .checks
            .iter()
            .filter(|check| check.layout == cell.layout && check.suite == cell.suite);
        let mut coverages = BTreeMap::<_, usize>::new();
        for check in checks.clone() {
            *coverages.entry(check.coverage).or_default() += 1;
        }
        let coverages: Vec<_> = coverages
            .iter()
            .map(|(coverage, count)| format!("{count} {coverage}"))
            .collect();
        let bounds: BTreeSet<&str> = checks.map(|check| check.bounds.as_str()).collect();
        let bounds = match (cell.suite, bounds.first()) {
            (Suite::Locks, Some(only)) if bounds.len() == 1 => format!("; {only}"),
            (Suite::Locks, Some(least)) => format!("; at the least, {least}"),
            _ => String::new(),
        };
        let failed = if cell.violations > 0 {
            "FAILED after "
        } else {
            ""
        };
        let text = format!(
            "{failed}{} ({}{bounds})",
            grouped(cell.cases),
            coverages.join(", ")
        );
        Phrase::alarm_if(cell.coverage >= Coverage::CutShort, text)
    }

    fn evidence_line(&self, job: Job) -> Phrase {
        let Some(it) = self.evidence.iter().find(|it| it.job == job) else {
            return Phrase::plain(format!("{}: absent.", job.title()));
        };
        let stale = if self.is_stale(it) {
            format!("stale, from commit {}. ", it.commit)
        } else {
            String::new()
        };
        let line = format!(
            "{}: {stale}{}. {}",
            job.title(),
            in_capitals(it.verdict),
            it.summary
        );
        Phrase::alarm_if(self.is_stale(it) || it.verdict != Verdict::Pass, line)
    }

    fn evidence_blocks(&self, it: &Evidence) -> Vec<Block> {
        let stale = if self.is_stale(it) { " (stale)" } else { "" };
        let opening = [
            Block::Subsection(format!(
                "{}: {}{stale}",
                it.job.title(),
                in_capitals(it.verdict)
            )),
            Block::alarms(&it.reasons),
            Block::Paragraph(format!(
                "{} Commit {}, {:.0} s.",
                it.summary, it.commit, it.seconds
            )),
            Block::Code(it.command.clone()),
        ];
        let tables = it
            .tables
            .iter()
            .filter(|table| !table.rows.is_empty())
            .flat_map(table_blocks);
        opening.into_iter().chain(tables).collect()
    }

    fn baseline_blocks(&self) -> Vec<Block> {
        let Some(it) = &self.baseline else {
            return Vec::new();
        };
        let outcome = if it.shrunk.is_empty() {
            "did not shrink"
        } else {
            "shrank"
        };
        vec![
            Block::Paragraph(format!(
                "Against the report of commit {}, coverage {outcome}.",
                it.commit
            )),
            Block::alarms(&it.shrunk),
            Block::bullets(&it.changed),
        ]
    }

    fn defect_blocks(&self) -> Vec<Block> {
        let rows = self
            .defects
            .iter()
            .filter(|_| self.is_of_the_store())
            .map(|it| {
                let words = [&it.place, &it.summary, &it.caught_by].map(Phrase::plain);
                words
                    .into_iter()
                    .chain([&it.test, &it.file].map(|name| Phrase::Name(name.clone())))
                    .collect()
            });
        vec![Block::table(
            &["Where", "Defect", "Caught by", "Regression test", "In"],
            rows,
        )]
    }

    fn planted_blocks(&self) -> Vec<Block> {
        let row = |bug: &Hunt| {
            let fate = Phrase::alarm_if(bug.caught_by.is_none(), bug.fate());
            vec![
                Phrase::plain(&bug.layout),
                Phrase::Name(bug.name.clone()),
                Phrase::plain(&bug.about),
                fate,
            ]
        };
        let columns = ["Layout", "Bug", "What it does", "Caught by"];
        let mut blocks = vec![Block::table(&columns, self.planted.bugs.iter().map(row))];
        let redundant = &self.planted.redundant;
        if !redundant.is_empty() {
            let about = "No check needs these. That does not show that they can go: the case that needs one may be one that the gate does not try.";
            let rows = redundant
                .iter()
                .map(|it| [&it.layout, &it.step, &it.reason].map(Phrase::plain).into());
            blocks.push(Block::Paragraph(about.into()));
            blocks.push(Block::table(&["Layout", "Sync or lock", "Why"], rows));
        }
        blocks
    }

    fn reached_table(&self) -> Block {
        let rows = self
            .reached
            .iter()
            .map(|(place, count)| vec![Phrase::plain(place), Phrase::Count(*count)]);
        Block::table(&["Place", "Times"], rows)
    }

    fn checks_table(&self) -> Block {
        let row = |check: &Check| {
            vec![
                Phrase::plain(&check.layout),
                Phrase::plain(check.suite),
                Phrase::plain(&check.scenario),
                Phrase::Count(check.cases),
                Phrase::Count(check.tears),
                Phrase::Count(check.sequences),
                Phrase::alarm_if(
                    check.coverage >= Coverage::CutShort,
                    check.coverage_in_words(),
                ),
                Phrase::plain(&check.bounds),
                Phrase::Count(check.violations),
            ]
        };
        let columns = [
            "Layout",
            "Suite",
            "Scenario",
            "Cases",
            "Tears",
            "Sequences",
            "Coverage",
            "Bounds",
            "Violations",
        ];
        Block::table(&columns, self.checks.iter().map(row))
    }
}

/// The checks that a REPORT.md lists.
pub(crate) fn checks_listed_in(markdown: &str) -> BTreeSet<String> {
    page::table_rows(markdown, CHECKS)
        .iter()
        .filter_map(|cells| Some(cells.get(..3)?.join(" / ")))
        .collect()
}

fn finding_blocks((number, it): (usize, &Finding)) -> Vec<Block> {
    let mut blocks = vec![
        Block::Subsection(format!(
            "{number}. {}, {} suite, {}",
            it.layout, it.suite, it.scenario
        )),
        Block::alarms([format!("{}: {}", it.property, it.summary)]),
        Block::bullets(it.causes_and_fixes()),
        Block::Code(it.account.join("\n")),
    ];
    if let Some(crash) = &it.crash {
        blocks.push(Block::Paragraph(format!(
            "What reached the disk, as on {}:",
            crash.fs
        )));
        blocks.push(Block::Timeline(crash.operations.clone()));
        blocks.extend(crash.file.clone().map(Block::File));
    }
    blocks.extend(it.replay_command().map(Block::Code));
    blocks
}

fn table_blocks(table: &Table) -> [Block; 2] {
    let cell = |value: &Value| match value {
        Value::String(text) => Phrase::plain(text),
        _ => value
            .as_u64()
            .map_or_else(|| Phrase::plain(value), Phrase::Count),
    };
    let rows = table.rows.iter().map(|row| row.iter().map(cell).collect());
    [
        Block::Paragraph(table.about.clone()),
        Block::table(&table.columns, rows),
    ]
}
