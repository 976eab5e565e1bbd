//! The same harness over copies of the log with one bug each, which `build.rs` makes.

use crashgate_gate::{Report, Suite};

/// A test that `suite` catches the bug, with a finding that says these words.
macro_rules! caught {
    ($bug:ident, $suite:ident, $words:literal) => {
        mod $bug {
            mod log {
                include!(concat!(env!("OUT_DIR"), "/", stringify!($bug)));
            }
            use log::KvLog;

            include!("harness.rs");

            #[test]
            fn is_caught() {
                let gate = Gate::<Kv>::with_strategy(ops);
                let needs_races = super::Suite::$suite == super::Suite::Locks;
                let report = if needs_races { gate.races() } else { gate }.run();
                super::assert_finding(&report, super::Suite::$suite, $words);
            }
        }
    };
}

caught!(
    lock_missing,
    Locks,
    "no order of the operations explains this"
);
caught!(put_not_synced, Crash, "never reaches the disk");
caught!(temporary_file_not_synced, Crash, "write log.new");
caught!(
    folder_not_synced,
    Crash,
    "rename log.new → log: never reaches the disk"
);
caught!(torn_tail_kept, Crash, "not stable");
caught!(failed_sync_retried, Faults, "inject a failed sync");
caught!(short_write_not_rolled_back, Faults, "inject a short write");
caught!(parser_panics, Fuzz, "panic at");
caught!(
    pages_trusted_after_a_failed_sync,
    Faults,
    "inject a failed sync"
);

#[track_caller]
fn assert_finding(report: &Report, suite: Suite, words: &str) {
    let mut of_the_suite = report.findings().iter().filter(|it| it.suite == suite);
    assert!(
        of_the_suite.any(|it| it.to_string().contains(words)),
        "{report}"
    );
}
