//! How a run's verdict is reached, and shown.

use crash_replay::Verdict;

/// The verdict, and the reasons for it. A gap never hides a failure, and is never a pass.
pub(crate) fn verdict_of(failures: Vec<String>, gaps: Vec<String>) -> (Verdict, Vec<String>) {
    if !failures.is_empty() {
        (Verdict::Fail, failures)
    } else if !gaps.is_empty() {
        (Verdict::Incomplete, gaps)
    } else {
        (Verdict::Pass, Vec::new())
    }
}

/// A verdict as headlines show it: `PASS`.
pub fn in_capitals(verdict: Verdict) -> String {
    verdict.to_string().to_uppercase()
}
