//! What the gate's report says: after its first screen, all that stands behind the verdict.

use std::collections::BTreeSet;

use serde_json::Value;

use super::evidence::{Evidence, Table};
use super::page::{self, Block, Page, Phrase, section};
use super::text::{counted, grouped};
use super::{Check, Coverage, Explored, Finding, Hunt, Report, Selection, Suite, in_capitals};

const CHECKS: &str = "Checks";
const PROPERTIES: &str = "\
Each state was held to four properties. Kept: all that was acknowledged is there, each record in flight is whole or \
absent, and nothing else appears. Readable: a reader sees that with no repair first. Convergent: recovering, \
repeating the interrupted operation and settling gives the model's bytes. Stable: a second settle changes nothing, and \
a further write is kept.";

const CLOSED_MEANS: &str = "\
Each search makes every move from every state, the shortest paths first. It is closed when no move leads to a new state. \
The properties then hold for any number of operations and failures within its bounds. In a search that is not closed, \
they hold for every path up to its depth. Leases, the bytes of a torn line and what a handle remembers make no new state.";

impl Report {
    /// What `REPORT.md` and `report.html` say.
    pub fn page(&self) -> Page {
        let sections = [
            self.first_screen(),
            section(
                "Findings",
                (1..).zip(&self.findings).flat_map(finding_blocks).collect(),
            ),
            section("Known findings", vec![self.known_table()]),
            section("Not checked", vec![Block::bullets(&self.not_checked)]),
            section("What was checked", self.coverage_blocks()),
            section("Every reachable state", self.explored_blocks()),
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

    fn explored_blocks(&self) -> Vec<Block> {
        if self.explored.is_empty() {
            return Vec::new();
        }
        let row = |it: &Explored| {
            vec![
                Phrase::plain(&it.store),
                Phrase::plain(&it.scenario),
                Phrase::Count(it.states),
                Phrase::Count(it.transitions),
                Phrase::Count(it.depth as u64),
                Phrase::plain(if it.closed { "yes" } else { "no" }),
                Phrase::plain(&it.bounds),
            ]
        };
        let columns = [
            "Store",
            "Search",
            "States",
            "Transitions",
            "Depth",
            "Closed",
            "Bounds",
        ];
        vec![
            Block::Paragraph(CLOSED_MEANS.into()),
            Block::table(&columns, self.explored.iter().map(row)),
        ]
    }

    fn coverage_blocks(&self) -> Vec<Block> {
        let all_seconds: f64 = self.layout_seconds.values().sum();
        let shares = self.layouts().into_iter().filter_map(|layout| {
            let share = self.layout_seconds.get(layout)? / all_seconds;
            Some(format!("{layout} {:.0}%", 100.0 * share))
        });
        let shares = match shares.collect::<Vec<_>>() {
            shares if shares.len() > 1 => format!(" Shares of the time: {}.", shares.join(", ")),
            _ => String::new(),
        };
        vec![
            self.matrix_table(),
            Block::Paragraph(format!(
                "Exhaustive means every case within the bounds that the last section, {CHECKS}, gives for each check. \
                 Fixed cases count among the sampled ones. \
                 The crash states come from {} operation sequences; {} more differ from them only by a write that is cut \
                 inside a page.{shares} To reproduce:",
                grouped(self.total(Suite::Crash, |cell| cell.sequences)),
                grouped(self.total(Suite::Crash, |cell| cell.tears)),
            )),
            Block::Code(self.selection.command(self.shard)),
        ]
    }

    /// Whether this is a verdict on the store, and not on a part of a run, a planted bug, a user's data or a test's subject.
    pub(super) fn is_of_the_store(&self) -> bool {
        let Selection {
            plant, from, test, ..
        } = &self.selection;
        self.shard.is_none() && plant.is_none() && from.is_empty() && test.is_none()
    }

    pub(super) fn matrix_table(&self) -> Block {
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

    /// The cases of exhaustive checks and those of sampled ones, apart.
    fn matrix_cell(&self, cell: &Check) -> Phrase {
        let counts = match cell.exhaustive_cases {
            None => format!("{} ({})", grouped(cell.cases), cell.coverage),
            Some(exhaustive) => {
                let sampled = cell.cases.saturating_sub(exhaustive);
                format!(
                    "{} exhaustive, {} sampled",
                    grouped(exhaustive),
                    grouped(sampled)
                )
            }
        };
        let is_unfinished = cell.coverage >= Coverage::CutShort;
        let text = match (cell.violations, is_unfinished) {
            (1.., _) => format!("FAILED after {}", grouped(cell.cases)),
            (0, true) => format!("{} after {}", cell.coverage, grouped(cell.cases)),
            (0, false) => counts,
        };
        Phrase::alarm_if(is_unfinished, text)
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
                "Against the report of commit {}, coverage {outcome}. `baseline.changed` in report.json lists {}.",
                it.commit,
                counted(it.changed.len(), "other change"),
            )),
            Block::alarms(&it.shrunk),
        ]
    }

    fn defect_blocks(&self) -> Vec<Block> {
        let rows = self
            .defects
            .iter()
            .filter(|_| self.is_of_the_store())
            .map(|it| {
                let words =
                    [&it.place, &it.summary, &it.caught_by, &it.fixed_in].map(Phrase::plain);
                words
                    .into_iter()
                    .chain([&it.test, &it.file].map(|name| Phrase::Name(name.clone())))
                    .collect()
            });
        vec![Block::table(
            &[
                "Where",
                "Defect",
                "Caught by",
                "Fixed in",
                "Regression test",
                "In",
            ],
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

pub(super) fn finding_blocks((number, it): (usize, &Finding)) -> Vec<Block> {
    let mut blocks = vec![
        Block::Subsection(format!(
            "{number}. {}, {} suite, {}",
            it.layout, it.suite, it.scenario
        )),
        Block::alarms([format!("{}: {}", it.property, it.summary)]),
        Block::bullets(it.remarks()),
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
