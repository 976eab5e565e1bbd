//! REPORT.md: the verdict on the first screen, and then what stands behind it.

use super::text::{grouped, markdown_block, markdown_table, markdown_text};
use super::{Check, PlantedBug, Report, Suite};

const PROPERTIES: &str = "\
Each state was held to four properties. **Kept**: all that was acknowledged is there, each record in flight is whole or \
absent, and nothing else appears. **Readable**: a reader sees that with no repair first. **Convergent**: recovering, \
repeating the interrupted operation and settling gives the model's bytes. **Stable**: a second settle changes nothing, and \
a further write is kept.\n";

impl Report {
    pub(crate) fn markdown(&self) -> String {
        let sections = [
            self.verdict_section(),
            self.findings_section(),
            section("Not checked", bullets(&self.not_checked)),
            self.planted_section(),
            self.reached_section(),
            self.checks_section(),
        ];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn verdict_section(&self) -> String {
        let Report { selection, planted, .. } = self;
        let heading: Vec<String> =
            selection.suites.iter().map(|suite| format!("{suite} ({})", suite.unit())).collect();
        let heading: Vec<&str> = ["Layout"].into_iter().chain(heading.iter().map(String::as_str)).collect();
        let row = |layout: &str| {
            let cell = |&suite| {
                self.cell(layout, suite).map_or("not selected".into(), |cell| self.matrix_cell(cell))
            };
            [markdown_text(layout)].into_iter().chain(selection.suites.iter().map(cell)).collect()
        };
        let crash = |figure: fn(&Check) -> u64| grouped(self.total(Suite::Crash, figure));
        let parts = [
            format!("# crashgate verify: {}\n", markdown_text(&self.headline())),
            bullets(&self.reasons),
            format!(
                "Commit `{}`, version {}, profile `{}`, seed {}, {:.0} s. File system models: {}.\n",
                self.commit.replace('`', ""),
                markdown_text(&self.version),
                selection.profile,
                selection.seed,
                self.seconds,
                selection.fs
            ),
            markdown_table(&heading, self.layouts().into_iter().map(row)),
            format!(
                "- **{} violations** in {} distinct crash states, from {} operation sequences. {} byte-tear variants are counted apart.\n\
                 - **{} of {} planted bugs** were caught.\n\
                 - Exhaustive means within the bounds under [Checks](#checks). See also [what was not checked](#not-checked).\n",
                self.checks.iter().map(|check| check.violations).sum::<u64>(),
                crash(|cell| cell.cases),
                crash(|cell| cell.sequences),
                crash(|cell| cell.tears),
                planted.caught,
                planted.total,
            ),
            markdown_block(&selection.command(self.shard)),
            PROPERTIES.into(),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// The count, and how many of the checks behind it had each kind of coverage.
    fn matrix_cell(&self, cell: &Check) -> String {
        let mut coverages = std::collections::BTreeMap::<_, usize>::new();
        for check in
            self.checks.iter().filter(|check| check.layout == cell.layout && check.suite == cell.suite)
        {
            *coverages.entry(check.coverage).or_default() += 1;
        }
        let coverages: Vec<_> =
            coverages.iter().map(|(coverage, checks)| format!("{checks} {coverage}")).collect();
        format!(
            "{}{} ({})",
            if cell.violations > 0 { "**FAILED** after " } else { "" },
            grouped(cell.cases),
            coverages.join(", ")
        )
    }

    fn findings_section(&self) -> String {
        let blocks: Vec<_> = (1..)
            .zip(&self.findings)
            .map(|(number, it)| markdown_block(&format!("{number}. {it}")))
            .collect();
        section("Findings", blocks.join("\n"))
    }

    fn planted_section(&self) -> String {
        let row = |bug: &PlantedBug| {
            let fate = match (&bug.caught_by, &bug.unfinished) {
                (Some(by), _) => markdown_text(by),
                (None, Some(why)) => format!("**not tried in full**: {}", markdown_text(why)),
                (None, None) => "**survived**".into(),
            };
            vec![markdown_text(&bug.layout), markdown_text(&bug.name), markdown_text(&bug.about), fate]
        };
        let mut body = String::new();
        if !self.planted.bugs.is_empty() {
            body += &markdown_table(
                &["Layout", "Bug", "What it does", "Caught by"],
                self.planted.bugs.iter().map(row),
            );
        }
        if !self.planted.redundant.is_empty() {
            let rows = self
                .planted
                .redundant
                .iter()
                .map(|it| [&it.layout, &it.step, &it.reason].map(|cell| markdown_text(cell)).into());
            body += "\nThese syncs stay in the store, but are not dropped as bugs, since no scenario could show their loss.\n\n";
            body += &markdown_table(&["Layout", "Sync", "Why it is redundant"], rows);
        }
        section("Planted bugs", body)
    }

    fn reached_section(&self) -> String {
        let rows = self.reached.iter().map(|(place, count)| vec![markdown_text(place), grouped(*count)]);
        section(
            "Places reached",
            if self.reached.is_empty() { String::new() } else { markdown_table(&["Place", "Times"], rows) },
        )
    }

    fn checks_section(&self) -> String {
        let row = |check: &Check| {
            let note =
                check.note.as_ref().map(|note| format!(": {}", markdown_text(note))).unwrap_or_default();
            vec![
                markdown_text(&check.layout),
                check.suite.to_string(),
                markdown_text(&check.scenario),
                grouped(check.cases),
                grouped(check.tears),
                grouped(check.sequences),
                format!("{}{note}", check.coverage),
                markdown_text(&check.bounds),
                check.violations.to_string(),
            ]
        };
        let heading = [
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
        section("Checks", markdown_table(&heading, self.checks.iter().map(row)))
    }
}

/// Nothing, if the body is empty.
fn section(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("## {title}\n\n{body}") }
}

fn bullets(items: &[String]) -> String {
    items.iter().map(|item| format!("- {}\n", markdown_text(item))).collect()
}
