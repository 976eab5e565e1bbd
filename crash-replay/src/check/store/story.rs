//! A violation in words: the commands that lead to it, what went wrong between them, and what to do.

use super::model::{Rule, Violation};
use super::node::Trail;
use super::runner::Runner;
use crate::diagnose::TraceLabels;
use crate::explore::Ending;
use crate::text::printable;
use crate::{Finding, ModelSet, Source};

/// A longer run of one operation is told by its first and its last command.
const REPEATS_TOLD_MAX: usize = 3;

/// One line for each move.
pub(super) fn story(runner: &Runner, trail: &Trail) -> Vec<String> {
    let moves = trail.moves();
    let operation = |it: &Trail| runner.calls[it.request.call].number;
    let is_repeat = |a: &&Trail, b: &&Trail| {
        let is_same = a.request.call == b.request.call && operation(a) == operation(b);
        is_same && !a.is_mishap() && !b.is_mishap()
    };
    let mut lines = Vec::new();
    for run in moves.chunk_by(is_repeat) {
        match run {
            [first, .., last] if run.len() > REPEATS_TOLD_MAX => {
                let [first, last] = [first, last].map(|it| line(runner, it));
                let until = if first == last {
                    String::new()
                } else {
                    format!(", up to {last}")
                };
                lines.push(format!("{first}, {} times{until}", run.len()));
            }
            _ => lines.extend(run.iter().map(|it| line(runner, it))),
        }
    }
    lines
}

fn line(runner: &Runner, trail: &Trail) -> String {
    let Trail {
        step, request, run, ..
    } = trail;
    let mut line = format!("`{}`", runner.calls[request.call].typed(request.count));
    if let Some(fault) = &step.fault {
        line += &format!(", with {}", printable(&fault.to_string()));
    }
    match step.ending {
        Ending::Completed if run.exit.success() => {}
        Ending::Completed => line += &format!(", which {}", run.exit),
        Ending::Killed { after } => {
            let labels = TraceLabels::new(&run.trace);
            line += &format!(", killed after its call `{}`", labels.operation(after - 1));
            let mut sources = run.trace.ops[after - 1].caller.origin().sources;
            sources.truncate(1);
            sources.retain_mut(|source| {
                source.file = source.file.rsplit('/').next().unwrap_or_default().into();
                source.line.is_some()
            });
            line.extend(Source::in_words(&sources).map(|place| format!(" {place}")));
        }
        Ending::PowerCut { marks: 1.., .. } => {
            line += &format!(", which {}; then the power fails", run.exit)
        }
        _ => line += ", during which the power fails",
    }
    line
}

/// A finding that says which rule is broken, for a violation whose cause no experiment has shown.
pub(super) fn plain_finding(
    runner: &Runner,
    violation: &Violation,
    trail: &Trail,
    fs: ModelSet,
) -> Finding {
    let call = &runner.calls[trail.request.call];
    let name = printable(&call.name);
    let moves = trail.moves();
    let maintenance = moves
        .iter()
        .map(|it| &runner.calls[it.request.call])
        .rfind(|it| !it.is_modelled());
    let has_mishap = moves.iter().any(|it| it.is_mishap());
    let (summary, fix) = match violation.rule {
        Rule::Keeps => {
            let pattern = call.pattern_for(violation.lost_line.as_deref().unwrap_or_default());
            let quoted = serde_json::Value::from(pattern);
            (
                format!("{name} takes a line away from the read, with no crash"),
                vec![
                    "keep every record that the read showed before".into(),
                    format!("or, if it is meant to, allow that: ops.{name}.removes = {}", printable(&quoted.to_string())),
                ],
            )
        }
        Rule::Expected => (
            format!("{name} does not give the read that its `expect` does, with no crash"),
            vec!["mend the operation, or the model if that is wrong".into()],
        ),
        Rule::KeepsValue => (
            "the read does not show what was stored, with no crash".into(),
            vec!["escape the value as it is written, and undo just that as it is read; or refuse it, and exit with an error".into()],
        ),
        Rule::Readable => (
            format!("{name} leaves files that cannot be read, with no crash"),
            vec!["leave the files in a form that the reader knows".into()],
        ),
        Rule::FailsCleanly => (
            format!("{name} fails with no fault, and yet changes the read"),
            vec!["find out that it will fail before the first write, or take that write back".into()],
        ),
        Rule::Settles => (
            "a second settle is not the same as the first".into(),
            vec![
                "have a settle leave files alone that are settled".into(),
                "or, if that file is no data, name it in ignore-path".into(),
            ],
        ),
        Rule::Canonical => (
            "the canonical files depend on the history, and not only on what the read shows".into(),
            vec!["have the settle write each record once, in an order that the records alone decide".into()],
        ),
        Rule::AnyOrder => (
            "the order or the repetition of the same operations changes the read".into(),
            vec!["merge by a rule that looks only at the records, such as the greatest, and never at which came last".into()],
        ),
        Rule::SameRead | Rule::Works => {
            let harm = match violation.rule {
                Rule::Works => format!("{name} fails where it would not have"),
                _ => "the read is not that of the same operations".into(),
            };
            match maintenance.filter(|_| !has_mishap) {
                Some(maintenance) => {
                    let culprit = printable(&maintenance.name);
                    let fix = format!("have {culprit} carry over all that later reads and writes depend on, deletions included");
                    (format!("after {culprit}, {harm} without it"), vec![fix])
                }
                None if has_mishap => (
                    format!("after a failure, {harm} with none"),
                    vec![
                        "have each command finish or take back what an interrupted one has left, before it builds on it".into(),
                        "or, if what it left is a lock that expires by its age, say when with restart-after".into(),
                    ],
                ),
                None => (format!("{name} does not end"), vec!["have it end, or raise `timeout`".into()]),
            }
        }
    };
    let summary = match trail.oddity(runner) {
        Some(oddity) => format!("given {}, {summary}", oddity.in_words()),
        None => summary,
    };
    let mut finding = Finding::new(violation.failure.clone(), fs, summary);
    finding.fix = fix;
    finding
}
