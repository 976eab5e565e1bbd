//! The findings of `crashgate check` as SARIF 2.1.0, which code hosts show beside the lines that they name.

use std::path::Path;

use crash_replay::check::{Finding, Source};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Checked, ProgramReport};
use crate::check::FILE_NAME;

pub(super) const FILE: &str = "findings.sarif";

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
/// One for each kind of finding.
const RULES: [(&str, &str); 3] = [
    ("corrupt", "A crash or a fault can leave damaged data"),
    ("undone", "A crash or a fault can undo what was promised"),
    ("race", "Running at once can give a wrong result"),
];

impl ProgramReport {
    pub(super) fn sarif(&self) -> Value {
        let rule = |(id, text)| json!({"id": id, "shortDescription": {"text": text}});
        let mut results = Vec::new();
        for check in &self.checks {
            let findings = check.outcome.iter().flat_map(|it| &it.findings);
            results.extend(findings.map(|finding| result(check, finding)));
        }
        // An empty list of results must not pass for a clean bill when a check reached no verdict.
        let errors = self.checks.iter().filter_map(|check| check.error.as_ref());
        let notifications: Vec<Value> = errors
            .map(|error| json!({"level": "error", "message": message(error)}))
            .collect();
        let is_judged = |check: &Checked| check.verdict() != crash_replay::Verdict::Incomplete;
        json!({
            "$schema": SCHEMA,
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {
                    "name": "crashgate",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": RULES.map(rule),
                }},
                "invocations": [{
                    "executionSuccessful": self.checks.iter().all(is_judged),
                    "toolExecutionNotifications": notifications,
                }],
                "results": results,
            }],
        })
    }
}

/// It lies at the first line of the user's that the finding shows. The others are related.
fn result(check: &Checked, finding: &Finding) -> Value {
    let mut locations: Vec<Value> = finding
        .places()
        .filter_map(|(text, sources)| line_of_source(check, sources.first()?, &text))
        .collect();
    let related = locations.split_off(locations.len().min(1));
    // GitHub refuses the whole file if one result has no location.
    if locations.is_empty() {
        let file = if check.name.is_some() { FILE_NAME } else { "." };
        locations.push(json!({"physicalLocation": physical_location(check, file, 1)}));
    }
    let lead = check.name.as_ref().map(|name| format!("{name}: "));
    json!({
        "ruleId": finding.kind,
        "level": if finding.known { "note" } else { "error" },
        "message": message(&format!("{}{finding}", lead.unwrap_or_default())),
        "locations": locations,
        "relatedLocations": related,
    })
}

fn line_of_source(check: &Checked, source: &Source, text: &str) -> Option<Value> {
    let line = source.line.filter(|line| *line > 0)?;
    Some(json!({
        "physicalLocation": physical_location(check, &source.file, line),
        "message": message(text),
    }))
}

/// A finding names files from the project's folder, and a code host from the top of the repository.
fn physical_location(check: &Checked, file: &str, line: u32) -> Value {
    let path = Path::new(check.project_folder.as_deref().unwrap_or_default()).join(file);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    let path = path.to_string_lossy();
    json!({
        "artifactLocation": {"uri": format!("{scheme}{}", utf8_percent_encode(&path, ESCAPED_IN_PATHS))},
        "region": {"startLine": line},
    })
}

/// In a message `[text](target)` is a link. A program's output must stay text.
fn message(text: &str) -> Value {
    json!({"text": text.replace("](", "] (")})
}
