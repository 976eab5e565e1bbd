//! What the report of `crashgate check` says, as a page and as tests.

use crash_replay::check::{Finding, ModelOutcome, Outcome, Source, StoreRuns, Verdict};
use crash_replay::race::Order;
use crashgate_gate::Report;

use super::sentences::{conclusions, containment, coverage_words, model_verdict};
use super::{Checked, ProgramReport, store};
use crate::report::page::{Block, Page, Phrase};
use crate::report::{counted, junit};

impl ProgramReport {
    pub(crate) fn page(&self) -> Page {
        let mut blocks = vec![Block::Paragraph(self.run_sentence())];
        let has_a_claim = self.checks.iter().any(|check| check.claim.is_some());
        if self.checks.len() > 1 || has_a_claim || !self.tests.is_empty() {
            let of_tests = self.tests.iter().map(Report::summary_row);
            let rows = of_tests.chain(self.checks.iter().map(summary_row));
            blocks.push(Block::table(&["Claim", "Verdict", "Tried"], rows));
        }
        blocks.extend(self.tests.iter().flat_map(Report::details));
        for check in &self.checks {
            let is_alone = self.checks.len() + self.tests.len() == 1;
            let of_unnamed = || format!("{}: {}", check.command, check.qualified_verdict());
            let heading = check.heading().or_else(|| (!is_alone).then(of_unnamed));
            blocks.extend(heading.map(Block::Section));
            blocks.push(Block::Code(check.definition()));
            if let Some(error) = &check.error {
                blocks.extend([
                    Block::Paragraph("No verdict:".into()),
                    Block::Code(error.clone()),
                ]);
            }
            blocks.extend(
                check
                    .outcome
                    .iter()
                    .flat_map(|outcome| outcome_blocks(check, outcome)),
            );
        }
        let verdict = self.verdict;
        let project: String = self.project.iter().map(|it| format!("{it}, ")).collect();
        Page {
            title: format!("{project}{}: {}", self.command(), self.headline()),
            verdict,
            blocks,
        }
    }

    fn command(&self) -> &'static str {
        match self.checks.iter().any(|check| check.is_store) || !self.tests.is_empty() {
            true => "crashgate verify",
            false => "crashgate check",
        }
    }

    pub(super) fn junit(&self) -> String {
        let test = |check: &Checked| {
            let findings = check
                .outcome
                .iter()
                .flat_map(|it| &it.findings)
                .map(Finding::to_string);
            let details = findings
                .chain(check.outcome.iter().flat_map(conclusions))
                .chain(check.error.clone());
            junit::Test {
                group: if check.is_store { "store" } else { "check" }.into(),
                name: check.name.as_ref().unwrap_or(&check.command).clone(),
                verdict: check.verdict(),
                details: details.collect::<Vec<_>>().join("\n"),
            }
        };
        let of_tests = self.tests.iter().map(|report| junit::Test {
            group: "test".into(),
            name: report.test().unwrap_or_default(),
            verdict: report.verdict(),
            details: report.to_string(),
        });
        let of_checks = self.checks.iter().map(|check| check.seconds);
        let seconds = of_checks
            .chain(self.tests.iter().map(Report::seconds))
            .sum();
        let tests = of_tests.chain(self.checks.iter().map(test));
        junit::xml(self.command(), seconds, tests)
    }
}

fn summary_row(check: &Checked) -> Vec<Phrase> {
    let name = check.name.as_ref().unwrap_or(&check.command);
    let claim = check
        .claim
        .as_ref()
        .map_or(name.clone(), |claim| format!("{name}: {claim}"));
    let tried = check.outcome.as_ref().map(|outcome| match &outcome.store {
        Some(runs) => store::reach(runs),
        None => format!(
            "{}, {}",
            counted(outcome.states, "crash state"),
            coverage_words(outcome.coverage)
        ),
    });
    let verdict = check.verdict();
    vec![
        Phrase::plain(claim),
        Phrase::alarm_if(verdict != Verdict::Pass, check.qualified_verdict()),
        Phrase::plain(tried.unwrap_or_default()),
    ]
}

fn suite_blocks(outcome: &Outcome, runs: &StoreRuns) -> Vec<Block> {
    let row = |[suite, verdict, tried]: [String; 3]| {
        vec![
            Phrase::plain(suite),
            Phrase::alarm_if(verdict != "ok", verdict),
            Phrase::plain(tried),
        ]
    };
    vec![Block::table(
        &["Suite", "Verdict", "Tried"],
        store::suite_rows(outcome, runs).map(row),
    )]
}

fn model_blocks(check: &Checked, outcome: &Outcome) -> Vec<Block> {
    let row = |model: &ModelOutcome| {
        let has_failed = model.corrupt + model.undone > 0 || model.finding.is_some();
        let verdict = Phrase::alarm_if(has_failed, model_verdict(model));
        let counts =
            [model.states, model.corrupt, model.undone].map(|count| Phrase::Count(count as u64));
        [
            [
                Phrase::plain(model.fs),
                verdict,
                Phrase::plain(coverage_words(model.coverage)),
            ],
            counts,
        ]
        .concat()
    };
    let columns = ["Model", "Verdict", "Search", "States", "Corrupt", "Undone"];
    vec![
        Block::Paragraph(check.recorded_sentence(outcome)),
        Block::table(&columns, outcome.models.iter().map(row)),
    ]
}

fn outcome_blocks(check: &Checked, outcome: &Outcome) -> Vec<Block> {
    let mut blocks = match &outcome.store {
        Some(runs) => suite_blocks(outcome, runs),
        None => model_blocks(check, outcome),
    };
    let of_run = containment(outcome)
        .into_iter()
        .chain(outcome.effects.clone());
    let sentences = of_run.chain(conclusions(outcome));
    blocks.extend(sentences.map(Block::Paragraph));
    blocks.push(Block::alarms(
        outcome
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    ));
    for (number, (finding, folder)) in (1..).zip(outcome.findings.iter().zip(&check.folders)) {
        blocks.extend(finding_blocks(number, finding));
        blocks.push(Block::Code(format!(
            "crashgate replay {} --into broken/",
            shell_words::quote(folder)
        )));
    }
    blocks.push(Block::Subsection("Not checked".into()));
    blocks.push(Block::bullets(&check.not_checked));
    blocks
}

fn finding_blocks(number: usize, finding: &Finding) -> impl Iterator<Item = Block> {
    let narrow = if finding.narrow_on_ext4 {
        " (narrow window on ext4)"
    } else {
        ""
    };
    let mut facts = Vec::new();
    if !finding.fs.is_empty() {
        facts.push(format!("On: {}{narrow}", finding.fs));
    }
    let struck = Source::in_words(&finding.fault_sources);
    facts.extend(struck.map(|place| format!("The fault strikes a call made {place}")));
    facts.extend(finding.order.iter().flat_map(Order::places_in_words));
    facts.push(format!("Seen: {}", finding.symptom));
    let label = if finding.suggestion {
        "Suggested fix"
    } else {
        "Fix"
    };
    facts.extend(finding.fix.iter().map(|fix| format!("{label}: {fix}")));
    let known = if finding.known { " (known)" } else { "" };
    let heading = format!("{number}. {}: {}{known}", finding.kind, finding.summary);
    let mut blocks = vec![Block::Subsection(heading)];
    for (lead, path) in [
        ("Run", &finding.path),
        ("And, from the same start", &finding.other_path),
    ] {
        let steps = (1..)
            .zip(path)
            .map(|(number, step)| vec![Phrase::Count(number), Phrase::plain(step)]);
        blocks.extend((!path.is_empty()).then(|| Block::table(&["Step", lead], steps)));
    }
    blocks.extend([
        Block::bullets(facts),
        Block::Timeline(finding.steps.iter().map(Into::into).collect()),
    ]);
    let listings = finding.listings.iter();
    blocks
        .into_iter()
        .chain(finding.order.iter().flat_map(order_blocks))
        .chain(listings.map(|listing| Block::Code(listing.to_string())))
        .chain(finding.file.clone().map(Block::File))
}

/// The commands, their calls in one column each, and the result beside the legal ones.
fn order_blocks(order: &Order) -> [Block; 3] {
    let headings = order
        .columns
        .iter()
        .map(String::as_str)
        .chain(["Part in the race"]);
    let call_row = |cells: Vec<&str>| {
        let phrase = |(column, cell): (usize, &&str)| match cell.is_empty() {
            true => Phrase::plain(""),
            false if column == order.columns.len() => Phrase::Alarm(cell.to_string()),
            false => Phrase::Name(cell.to_string()),
        };
        cells.iter().enumerate().map(phrase).collect()
    };
    let result_row = |(position, (name, result)): (usize, (&str, &str))| {
        vec![Phrase::plain(name), Phrase::alarm_if(position == 0, result)]
    };
    [
        Block::Code(order.commands.join("\n")),
        Block::table(&Vec::from_iter(headings), order.cells().map(call_row)),
        Block::table(
            &["Order", "Result"],
            order.results().enumerate().map(result_row),
        ),
    ]
}
