//! The result of `crashgate check` as REPORT.md.

use crash_replay::Fate;
use crash_replay::check::{Excerpt, FileView, Finding, ModelOutcome, Outcome, Step};

use super::{Checked, ProgramReport, conclusions, counted, coverage_words, model_verdict};
use crate::report::text::{grouped, markdown_block, markdown_table, markdown_text, shell_word};

impl ProgramReport {
    pub(crate) fn markdown(&self) -> String {
        let mut parts = vec![format!("# crashgate check: {}\n", self.verdict.to_string().to_uppercase())];
        for check in &self.checks {
            parts.extend(
                check.name.iter().map(|name| format!("## {}: {}\n", markdown_text(name), check.verdict())),
            );
            parts.push(markdown_block(&check.command));
            parts.extend(check.error.iter().map(|error| format!("No verdict:\n\n{}", markdown_block(error))));
            parts.extend(check.outcome.iter().flat_map(|outcome| outcome_parts(check, outcome)));
        }
        parts.join("\n")
    }
}

fn paragraph(text: &str) -> String {
    markdown_text(text) + "\n"
}

fn outcome_parts(check: &Checked, outcome: &Outcome) -> Vec<String> {
    let row = |model: &ModelOutcome| {
        let counts = [model.states, model.corrupt, model.undone].map(|count| grouped(count as u64));
        let words = [model.fs.name(), model_verdict(model), coverage_words(model.coverage)].map(String::from);
        [words, counts].concat()
    };
    let heading = ["Model", "Verdict", "Search", "States", "Corrupt", "Undone"];
    let mut parts = vec![
        paragraph(&check.recorded_sentence(outcome)),
        markdown_table(&heading, outcome.models.iter().map(row)),
    ];
    parts.extend(conclusions(outcome).iter().map(|sentence| paragraph(sentence)));
    parts.extend(outcome.warnings.iter().map(|warning| format!("**Warning:** {}", paragraph(warning))));
    for (number, (finding, folder)) in (1..).zip(outcome.findings.iter().zip(&check.folders)) {
        parts.extend(finding_parts(number, finding));
        parts.push(markdown_block(&format!("crashgate replay {} --into broken/", shell_word(folder))));
    }
    parts
}

fn finding_parts(number: usize, finding: &Finding) -> Vec<String> {
    let narrow = if finding.narrow_on_ext4 { " (narrow window on ext4)" } else { "" };
    let facts = [format!("On: {}{narrow}", finding.fs), format!("Seen: {}", finding.symptom)];
    let facts = facts.into_iter().chain(finding.fix.iter().map(|fix| format!("Fix: {fix}")));
    let row = |step: &Step| {
        let fate = match step.fate {
            None => "not begun",
            Some(Fate::Kept) => "yes",
            Some(Fate::Lost) => "**no**",
            Some(Fate::Partly) => "**in part**",
            Some(Fate::Moot) => "its file is gone",
        };
        vec![
            markdown_text(&step.label()),
            fate.into(),
            markdown_text(step.note.as_deref().unwrap_or_default()),
        ]
    };
    let mut parts = vec![
        format!("### {number}. {}: {}", finding.kind, paragraph(&finding.summary)),
        facts.map(|fact| format!("- {}", paragraph(&fact))).collect(),
        markdown_table(&["Operation", "Took effect", "Note"], finding.steps.iter().map(row)),
    ];
    parts.extend(finding.file.iter().flat_map(file_parts));
    parts
}

fn file_parts(file: &FileView) -> Vec<String> {
    let side = |(when, excerpt): (&str, &Option<Excerpt>)| {
        let title = format!("{} {when}", markdown_text(&file.path));
        let Some(Excerpt { len, offset, bytes, .. }) = excerpt else { return format!("{title}: missing.\n") };
        let part = if bytes.len() < *len {
            format!(", {} shown from byte {offset}", bytes.len())
        } else {
            String::new()
        };
        let escaped =
            |c: char| if c.is_control() && c != '\n' { c.escape_debug().to_string() } else { c.into() };
        let text: String = String::from_utf8_lossy(bytes).chars().map(escaped).collect();
        format!("{title}: {}{part}.\n\n{}", counted(*len, "byte"), markdown_block(&text))
    };
    [("before", &file.before), ("after a whole run", &file.after), ("in this state", &file.crashed)]
        .map(side)
        .into()
}
