//! Results as JUnit XML, which CI systems show as tests.

use std::time::Duration;

use crash_replay::Verdict;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::text::{grouped, visible};
use super::{Check, Coverage, Hunt, Report};

/// One result. No verdict is an error, since a skipped test would leave the run green.
pub struct Test {
    /// The suite that a CI system files it under.
    pub group: String,
    /// Its name in that suite.
    pub name: String,
    /// How it ended.
    pub verdict: Verdict,
    /// Its output. The first line is also the message of a failure.
    pub details: String,
}

/// The XML for a run with this `name`, which took `seconds`.
pub fn xml(name: &str, seconds: f64, tests: impl IntoIterator<Item = Test>) -> String {
    let mut suites = indexmap::IndexMap::new();
    for test in tests {
        let [group, name, details] =
            [test.group, test.name, test.details].map(|text| visible(&text));
        let mut status = match test.verdict {
            Verdict::Pass => TestCaseStatus::success(),
            Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Verdict::Incomplete => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        status
            .set_message(details.lines().next().unwrap_or_default())
            .set_description(details.as_str());
        let mut case = TestCase::new(name, status);
        case.set_classname(group.as_str()).set_system_out(details);
        suites
            .entry(group.clone())
            .or_insert_with(|| TestSuite::new(group))
            .add_test_case(case);
    }
    let mut report = quick_junit::Report::new(name);
    report.set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    report
        .add_test_suites(suites.into_values())
        .to_string()
        .expect("a string takes any report")
}

impl Report {
    pub(super) fn junit(&self) -> String {
        let whole = Test {
            group: "gate".into(),
            name: "verdict".into(),
            verdict: self.verdict,
            details: self.reasons.join("\n"),
        };
        let checks = self
            .checks
            .iter()
            .filter_map(|check| self.check_test(check));
        let bugs = self.planted.bugs.iter().map(bug_test);
        let evidence = self.evidence.iter().map(|it| Test {
            group: "evidence".into(),
            name: format!(
                "{}{}",
                it.job,
                if self.is_stale(it) { " (stale)" } else { "" }
            ),
            verdict: it.verdict,
            details: it.to_string(),
        });
        xml(
            "crashgate verify",
            self.seconds,
            [whole]
                .into_iter()
                .chain(checks)
                .chain(bugs)
                .chain(evidence),
        )
    }

    fn check_test(&self, check: &Check) -> Option<Test> {
        let verdict = match check.coverage {
            Coverage::NotRun => return None,
            _ if check.violations > 0 => Verdict::Fail,
            Coverage::CutShort | Coverage::Skipped => Verdict::Incomplete,
            Coverage::Exhaustive | Coverage::Fixed | Coverage::Sampled => Verdict::Pass,
        };
        let finding = self
            .findings
            .iter()
            .find(|it| it.suite == check.suite && it.layout == check.layout);
        let finding = finding
            .filter(|_| verdict == Verdict::Fail)
            .map(|it| format!("\n{it}"));
        let cases = grouped(check.cases);
        let unit = check.suite.unit();
        let coverage = check.coverage_in_words();
        Some(Test {
            group: format!("{}.{}", check.layout, check.suite),
            name: check.scenario.clone(),
            verdict,
            details: format!("{cases} {unit}, {coverage}{}", finding.unwrap_or_default()),
        })
    }
}

fn bug_test(bug: &Hunt) -> Test {
    let verdict = match (&bug.caught_by, &bug.unfinished) {
        (Some(_), _) => Verdict::Pass,
        (None, Some(_)) => Verdict::Incomplete,
        (None, None) => Verdict::Fail,
    };
    let group = format!("{}.planted", bug.layout);
    Test {
        group,
        name: format!("{} is caught", bug.name),
        verdict,
        details: bug.fate(),
    }
}
